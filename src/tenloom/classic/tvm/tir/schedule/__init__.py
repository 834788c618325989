"""`tvm.tir.schedule`."""

from tenloom.classic.tvm.tir.schedule import (
    analysis,
    block_scope,
    instruction,
    schedule,
    state,
    testing,
    trace,
    transform,
)
from tenloom.tir import schedule as _schedule
from tenloom.tir.schedule import *  # noqa: F403

globals()["ScheduleState"] = state.ScheduleState

__all__ = ["analysis", "block_scope", "instruction", "schedule", "state", "testing", "trace", "transform"]
__all__ += _schedule.__all__
