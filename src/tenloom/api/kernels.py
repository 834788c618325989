"""`kernel`: scheduling and building in one call."""

from collections.abc import Sequence
from typing import Any

from tenloom.driver import build
from tenloom.runtime import Module
from tenloom.search.accelerators import space_for
from tenloom.search.library import Records
from tenloom.target.target import resolve
from tenloom.te.schedule import Schedule


def _schedule(args: Sequence[Any], target: Any, records: Any, name: str) -> Schedule:
    records, target = Records._given_or_entered(records), resolve(target)
    space = space_for(args if isinstance(args, Sequence) else [args], target)
    return space.schedule(space.choose(records, name))


def auto_schedule(args: Sequence[Any], target: Any = None, *, records: Any = None) -> Schedule:
    """Return a fast schedule for the computed tensors among `args`: from tuning `records`, or from their structure.

    It is an ordinary schedule: lower it to read it, change it, and build it with the same `args`.
    """
    return _schedule(args, target, records, "schedule")


def kernel(args: Sequence[Any], target: Any = None, *, name: str = "kernel", records: Any = None) -> Module:
    """Compile the computed tensors among `args`, with the schedule from tuning `records` or an automatic one.

    The result takes one array for each tensor and one number for each variable, in order.
    """
    return build(_schedule(args, target, records, name), args, target, name=name)
