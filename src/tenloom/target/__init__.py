"""Targets, and the description of the machine behind each."""

from tenloom.target.machine import Machine
from tenloom.target.target import Target

__all__ = ["Machine", "Target"]
