"""`tvm.script`."""

from tenloom.classic.paths import add_submodules, make_importable
from tenloom.classic.tvm.script import ir, tir
from tenloom.script import from_source, ir_module

parse = from_source

__all__ = ["from_source", "ir", "ir_module", "parse", "tir"]

add_submodules(__name__, "parser")
for _module in (ir, tir):
    make_importable(_module.__name__.replace(".script.", ".script.parser."), _module)
