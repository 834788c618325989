"""`tvm.script`."""

from tenloom.classic.tvm.script import ir, tir
from tenloom.script import from_source, ir_module

parse = from_source

__all__ = ["from_source", "ir", "ir_module", "parse", "tir"]
