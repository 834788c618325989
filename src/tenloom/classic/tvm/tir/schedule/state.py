"""`tvm.tir.schedule.state`."""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.tir import schedule
from tenloom.tir.schedule import ScheduleDebugMask

__all__ = ["ScheduleDebugMask", "ScheduleState"]


def _state(mod: Any, *, debug_mask: str | int = "none") -> schedule.ScheduleState:
    return schedule.Schedule(mod, debug_mask=debug_mask).state


ScheduleState = node_kind("ScheduleState", lambda _: True, _state, schedule.ScheduleState)


__getattr__ = absent.attributes(__name__)
