"""A schedule's steps as data: recorded, stored as JSON, printed as Python and applied again."""

from tenloom.te.trace.trace import Trace

__all__ = ["Trace"]
