"""`tvm.te.schedule`."""

from tenloom.te import IterVar, Schedule, Stage, create_schedule
from tenloom.te.plan import Fuse, Split

__all__ = ["Fuse", "IterVar", "Schedule", "Split", "Stage", "create_schedule"]
