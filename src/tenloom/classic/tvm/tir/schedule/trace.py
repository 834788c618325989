"""`tvm.tir.schedule.trace`."""

from tenloom.tir.schedule import Trace

__all__ = ["Trace"]
