"""`tvm.autotvm.tophub`. Nothing is downloaded: the default schedules need no records."""

from typing import Any

from tenloom.classic.tvm.autotvm.task.dispatcher import ApplyHistoryBest

__all__ = ["context"]


def context(target: Any, extra_files: Any = None) -> ApplyHistoryBest:
    """Return a context that applies just the logs in `extra_files`, to whichever target asks."""
    return ApplyHistoryBest(extra_files)
