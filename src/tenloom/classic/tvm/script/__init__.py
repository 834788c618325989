"""`tvm.script`."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from tenloom import script
from tenloom.classic import absent
from tenloom.classic.paths import add_submodules, make_importable
from tenloom.classic.tvm.script import ir, tir
from tenloom.classic.tvm.script.ir import ir_module

__all__ = ["from_source", "ir", "ir_module", "parse", "tir"]

_PACKAGE = SimpleNamespace(script=SimpleNamespace(tir=tir, ir=script.ir, ir_module=script.ir_module))


def from_source(program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True) -> Any:
    """Parse text, and return the last function or module in it."""
    return script.from_source(program, {"T": tir, "tir": tir, "tvm": _PACKAGE, **(extra_vars or {})}, check_well_formed)


parse = from_source

add_submodules(__name__, "parser")
for _module in (ir, tir):
    make_importable(_module.__name__.replace(".script.", ".script.parser."), _module)

__getattr__ = absent.attributes(__name__)
