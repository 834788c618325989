"""`kernel`: scheduling and building in one call."""

from collections.abc import Sequence
from typing import Any

from tenloom.auto import auto_schedule
from tenloom.driver import build
from tenloom.runtime import Module


def kernel(args: Sequence[Any], target: Any = None, *, name: str = "kernel") -> Module:
    """Compile the computed tensors among `args` with an automatic schedule.

    The result takes one array for each tensor and one number for each variable, in order.
    """
    return build(auto_schedule(args, target), args, target, name=name)
