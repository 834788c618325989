"""Tenloom, a tensor compiler. Say what to compute with `te`, and `kernel` makes fast native code."""

from tenloom import te
from tenloom.api import check, kernel
from tenloom.auto import auto_schedule
from tenloom.base.context import PassContext
from tenloom.base.errors import (
    ArgumentError,
    BoundsError,
    FormatError,
    MismatchError,
    ProgramError,
    ScheduleError,
    TargetError,
    TenloomError,
)
from tenloom.driver import build, lower
from tenloom.runtime import cpu, device, load_module, nd
from tenloom.target import Target

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BoundsError",
    "FormatError",
    "MismatchError",
    "PassContext",
    "ProgramError",
    "ScheduleError",
    "Target",
    "TargetError",
    "TenloomError",
    "auto_schedule",
    "build",
    "check",
    "cpu",
    "device",
    "kernel",
    "load_module",
    "lower",
    "nd",
    "te",
]
