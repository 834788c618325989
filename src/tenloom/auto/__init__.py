"""Automatic schedules. A rule matches a compute's structure and uses only the public primitives."""

from tenloom.auto.cpu import auto_schedule

__all__ = ["auto_schedule"]
