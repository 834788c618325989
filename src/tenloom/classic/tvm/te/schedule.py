"""`tvm.te.schedule`."""

from tenloom.te import AXIS_SEPARATOR, IterVar, Schedule, Stage, create_schedule
from tenloom.te import inline_elementwise as AutoInlineElemWise
from tenloom.te import inline_injective as AutoInlineInjective
from tenloom.te.plan import Fuse, Split
from tenloom.tir import Buffer

__all__ = [
    "AXIS_SEPARATOR", "AutoInlineElemWise", "AutoInlineInjective", "Buffer", "Fuse", "IterVar", "Schedule", "Split",
    "Stage", "create_schedule",
]  # fmt: skip
