"""The record that `te.keep_schedule_record` asks for: a schedule as it stood after each primitive.

Plans are immutable, so an entry only notes which plan each stage had. It becomes a schedule when it is read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tenloom.te.axis import IterVar
from tenloom.te.plan import Fuse, Plan, Split
from tenloom.te.primitive import AppliedPrimitive

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule
    from tenloom.te.stage import Stage

# Classic TVM's names for steps, where they are not the primitive's own.
_RECORDED_AS = {
    "cache_read": ["set_scope"],
    "cache_write": ["set_scope"],
    "create_group": [],
    "expand_inlined": [],
    "rfactor": [],
    "tile": ["reorder"],
    "transform_layout": ["transform_layout", "set_axis_separators"],
}


class State(NamedTuple):
    """All that changes in a schedule. It had taken its first `taken` steps, and then those in `partial`."""

    stages: dict[Stage, Plan]
    groups: dict[Stage, Plan]
    taken: int
    partial: tuple[AppliedPrimitive, ...] = ()

    @staticmethod
    def of(schedule: Schedule) -> State:
        """Return the present state."""
        stages, groups = ({each: each._plan for each in part} for part in (schedule.stages, schedule.groups))
        return State(stages, groups, len(schedule._steps))


class Entry(NamedTuple):
    """A primitive's recorded name, and the state that it left."""

    name: str
    state: State


def _halfway(step: AppliedPrimitive, before: Plan, after: State) -> Iterator[Entry]:
    """Yield the states that `tile` and a `fuse` of many loops pass through, when taken two loops at a time."""
    stage, made = step.owner, step.owner._plan.relations[len(before.relations) :]
    plan, partial = before, tuple[AppliedPrimitive, ...]()

    def entry(name: str) -> Entry:
        return Entry(name, State({**after.stages, stage: plan}, after.groups, after.taken - 1, partial))

    for relation in made:
        if isinstance(relation, Split):
            halves = relation.outer, relation.inner
            plan = stage._replacing(plan, [relation.parent], halves, relation)
            partial += (replace(step, name="split", args=(relation.parent, relation.factor), kwargs={}, result=halves),)
            yield entry("split")
            continue
        for count in range(2, len(relation.parts)):
            parts = relation.parts[:count]
            fused = IterVar(".".join([*(part.name for part in parts), "fused"]), None, reduces=parts[0].reduces)
            plan = stage._replacing(before, parts, [fused], Fuse(parts, fused))
            partial = (replace(step, args=parts, result=fused),)
            yield entry("fuse")


def _names(step: AppliedPrimitive) -> list[str]:
    if step.name == "split" and step.owner._plan.relations[-1].nparts is not None:
        return ["split_by_nparts"]
    if step.name == "fuse" and len(step.args) > 1:
        return ["fuse", "fuse"]
    if step.name == "pragma":
        kind = step.kwargs["pragma_type"] if "pragma_type" in step.kwargs else step.args[1]
        return [kind if kind in ("unroll", "vectorize") else "pragma"]
    return _RECORDED_AS.get(step.name, [step.name])


def entries(schedule: Schedule, step: AppliedPrimitive, before: Plan | None) -> list[Entry]:
    """Return what the step that was just taken adds to the record. Its stage, if any, had the plan `before`."""
    state = State.of(schedule)
    passed = _halfway(step, before, state) if before is not None and step.name in ("tile", "fuse") else ()
    return [*passed, *(Entry(name, state) for name in _names(step))]


class Snapshots(Sequence["Schedule"]):
    """A schedule's past states. Each is a new copy whenever it is read, so nothing can change the record."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._states = schedule, [entry.state for entry in schedule._record]

    def __len__(self) -> int:
        return len(self._states)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        snapshot = self._schedule._copy(self._states[index])
        snapshot._record = []
        return snapshot

    def __repr__(self) -> str:
        return f"<{len(self)} snapshots of a schedule>"
