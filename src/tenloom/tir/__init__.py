"""Functions of loops and blocks: building them, and scheduling them."""

import importlib
from typing import TYPE_CHECKING, Any

from tenloom.base.errors import ScheduleError
from tenloom.ir import functions as _functions
from tenloom.ir import ops as _ops
from tenloom.ir.calls import address_of, call_extern, call_intrin, call_packed, call_pure_extern, ret
from tenloom.ir.expr import Expr as _Expr
from tenloom.ir.expr import SizeVar, Var
from tenloom.ir.fixed_point import q_multiply_shift, q_multiply_shift_per_axis
from tenloom.ir.functions import *  # noqa: F403
from tenloom.ir.functions import vscale
from tenloom.ir.stmt import Buffer, PrimFunc, Stmt
from tenloom.ir.vectors import const, reinterpret
from tenloom.tir import ir_builder
from tenloom.tir.buffers import decl_buffer

if TYPE_CHECKING:
    from tenloom.tir import schedule
    from tenloom.tir.schedule import IndexMap, Schedule, TensorIntrin


def __getattr__(name: str) -> Any:
    """Import block schedules on first use: `te` needs this package, but not them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.schedule")
    return module if name == "schedule" else getattr(module, name)


def select(condition: Any, true_value: Any, false_value: Any) -> _Expr:
    """Choose between two values, both of which may be evaluated."""
    return _ops.conditional("select", condition, true_value, false_value)


__all__ = [
    "Buffer",
    "IndexMap",
    "PrimFunc",
    "Schedule",
    "ScheduleError",
    "SizeVar",
    "Stmt",
    "TensorIntrin",
    "Var",
    "address_of",
    "call_extern",
    "call_intrin",
    "call_packed",
    "call_pure_extern",
    "const",
    "decl_buffer",
    "ir_builder",
    "q_multiply_shift",
    "q_multiply_shift_per_axis",
    "reinterpret",
    "ret",
    "schedule",
    "select",
    "vscale",
]
__all__ += _functions.__all__
