"""`tvm.tir`."""

import importlib

from tenloom import tir as _tir
from tenloom.tir import *  # noqa: F403

# isort: split
# These come second, since some replace a name above with its classic form.
from tenloom.classic.tvm.tir import buffer, expr
from tenloom.classic.tvm.tir.expr import *  # noqa: F403
from tenloom.ir.stmt import Block, For
from tenloom.tir.schedule import ScheduleDebugMask

globals()["decl_buffer"] = buffer.decl_buffer
globals()["schedule"] = importlib.import_module(f"{__name__}.schedule")

__all__ = ["Block", "For", "ScheduleDebugMask", "buffer", "expr"]
__all__ += expr.__all__
__all__ += _tir.__all__
