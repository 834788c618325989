"""`tvm.tir.schedule.schedule`."""

from tenloom.tir.schedule import BlockRV, ExprRV, LoopRV, Schedule, ScheduleError

__all__ = ["BlockRV", "ExprRV", "LoopRV", "Schedule", "ScheduleError"]
