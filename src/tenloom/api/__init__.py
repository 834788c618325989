"""The front door: from tensors to a fast, checked kernel."""

from tenloom.api.checking import CheckReport, check
from tenloom.api.kernels import auto_schedule, kernel

__all__ = ["CheckReport", "auto_schedule", "check", "kernel"]
