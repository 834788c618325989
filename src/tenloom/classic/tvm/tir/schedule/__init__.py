"""`tvm.tir.schedule`."""

from tenloom.classic.tvm.tir.schedule import testing
from tenloom.tir import schedule as _schedule
from tenloom.tir.schedule import *  # noqa: F403

__all__ = ["testing"]
__all__ += _schedule.__all__
