"""Helpers that tests of several packages share."""

from support.needs import needs_package, needs_program
from support.processes import run_python

__all__ = ["needs_package", "needs_program", "run_python"]
