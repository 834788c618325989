"""`kernel`: scheduling and building in one call."""

from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.base.precision import Precision
from tenloom.driver import build
from tenloom.ir.stmt import PrimFunc
from tenloom.runtime import Module
from tenloom.search.accelerators import space_for
from tenloom.search.by_hand import HandSpace, Scheduler
from tenloom.search.library import Records
from tenloom.target.target import resolve
from tenloom.te.schedule import Schedule


def _schedule(args: Sequence[Any], target: Any, records: Any, name: str, precision: str | None) -> Schedule:
    records, target = Records._given_or_entered(records), resolve(target)
    args = args if isinstance(args, Sequence) else [args]
    space = space_for(args, target, Precision.checked(precision).level)
    schedule = space.schedule(space.choose(records, name))
    for rewritten, original in zip(space.args, args, strict=True):
        if rewritten is not original:
            schedule._stand_in(rewritten, original)
    return schedule


def auto_schedule(
    args: Sequence[Any], target: Any = None, *, records: Any = None, precision: str | None = None
) -> Schedule:
    """Return a fast `te.Schedule` for the computed tensors among `args`.

    It comes from the tuning `records` if they have one, and otherwise from the automatic rules. It is an ordinary
    schedule: you can lower it to read the loops, change it, and build it with the same `args`. A `precision` of "high"
    or "medium" allows int16, TF32 or bfloat16 in float32 matmuls and convolutions.
    """
    return _schedule(args, target, records, "schedule", precision)


def kernel(
    args: Sequence[Any] | PrimFunc,
    target: Any = None,
    *,
    name: str = "kernel",
    records: Any = None,
    precision: str | None = None,
    schedule: Scheduler | None = None,
) -> Module:
    """Schedule and compile the computed tensors among `args`, and return a callable `Module`.

    Call it with one array for each tensor and one number for each variable, in the order of `args`. Outputs are written
    in place. `records` and `precision` are as for `auto_schedule`, and `schedule` is as for `tune`.
    """
    if schedule is not None:
        if precision is not None:
            raise ArgumentError.here("precision= is for automatic schedules, and schedule= is given")
        best = HandSpace(args, resolve(target), schedule).best(Records._given_or_entered(records), name)
        return build(best, None if isinstance(args, PrimFunc) else args, target, name=name)
    if isinstance(args, PrimFunc):
        raise ArgumentError.here("a PrimFunc has no automatic schedule", "Give schedule=, or call tenloom.build.")
    return build(_schedule(args, target, records, name, precision), args, target, name=name)
