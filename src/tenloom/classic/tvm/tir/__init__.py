"""`tvm.tir`."""

import importlib

from tenloom import tir as _tir
from tenloom.classic import absent as _absent
from tenloom.tir import *  # noqa: F403

# isort: split
# These come second, since some replace a name above with its classic form.
from tenloom.classic.tvm.tir import buffer, expr, function, op, stmt, stmt_functor
from tenloom.classic.tvm.tir.data_layout import BijectiveLayout, Layout, bijective_layout, layout
from tenloom.classic.tvm.tir.expr import *  # noqa: F403
from tenloom.classic.tvm.tir.op import *  # noqa: F403
from tenloom.classic.tvm.tir.schedule.state import ScheduleState
from tenloom.classic.tvm.tir.stmt import *  # noqa: F403
from tenloom.tir.schedule import BlockScope, ScheduleDebugMask, StmtSRef

globals()["decl_buffer"] = buffer.decl_buffer
globals()["PrimFunc"] = function.PrimFunc
globals()["ir_builder"] = importlib.import_module(f"{__name__}.ir_builder")
globals()["schedule"] = importlib.import_module(f"{__name__}.schedule")

__all__ = ["ScheduleDebugMask", "buffer", "expr", "function", "op", "stmt", "stmt_functor"]
__all__ += ["BijectiveLayout", "Layout", "bijective_layout", "layout"]
__all__ += op.__all__
__all__ += stmt.__all__
__all__ += expr.__all__
__all__ += _tir.__all__
__all__ += ["BlockScope", "ScheduleState", "StmtSRef"]


def __getattr__(name: str) -> object:
    """`Any` belongs to graphs, which are imported on first use."""
    return (
        importlib.import_module("tenloom.classic.tvm.relay").Any
        if name == "Any"
        else _absent.attributes(__name__)(name)
    )
