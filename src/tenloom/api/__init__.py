"""The top-level functions: `kernel`, `auto_schedule`, `check`, `compile` and `tune`."""

from tenloom.api.checking import CheckReport, check
from tenloom.api.kernels import auto_schedule, kernel

__all__ = ["CheckReport", "auto_schedule", "check", "kernel"]
