"""Functions written as Python source, which is parsed and never run."""

from tenloom.script import ir, tir
from tenloom.script.decorators import ir_module
from tenloom.script.source import ScriptError
from tenloom.script.text import from_source

__all__ = ["ScriptError", "from_source", "ir", "ir_module", "tir"]
