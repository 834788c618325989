"""Groups: sets of stages that are placed together. They nest, and never partly overlap."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import replace
from typing import TYPE_CHECKING

from tenloom.te.primitive import Refusal
from tenloom.te.scan import ScanOp
from tenloom.te.stage import GroupOp, Stage

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule


def between(schedule: Schedule, first: Set[Stage], last: Set[Stage], *, include_first: bool) -> set[Stage]:
    """Return the stages on some path from `first` to `last`."""
    sources = {stage: {schedule[tensor] for tensor in stage.op.input_tensors} for stage in schedule.stages}
    after, before = set(first), set(last)
    for stage in schedule.stages:
        if not after.isdisjoint(sources[stage]):
            after.add(stage)
    for stage in reversed(schedule.stages):
        if stage in before and stage not in first:
            before |= sources[stage]
    members = (after & before & sources.keys()) - (set() if include_first else first)
    if not members:
        raise Refusal("No stage lies between those inputs and those outputs.")
    return members


def gather(schedule: Schedule, members: Set[Stage], scan: ScanOp | None = None) -> Stage:
    """Add the group of these stages."""
    around: list[tuple[int, Stage]] = []
    for other in schedule.groups:
        held = {stage for stage in schedule.stages if other in stage._groups()}
        if members <= held:
            around.append((len(list(other._groups())), other))
        elif held & members and not held <= members and scan is None:
            names = ", ".join(stage.name for stage in schedule.stages if stage in held)
            raise Refusal(f"It would partly overlap the group of {names}.", "Groups must nest.")
    parent = max(around, key=lambda pair: pair[0])[1] if around else None
    group = Stage(GroupOp(scan), schedule)
    group._plan = replace(group._plan, group=parent)
    outermost = {next(each for each in (stage, *stage._groups()) if each.group is parent) for stage in members}
    for stage in outermost:
        stage._plan = replace(stage._plan, group=group)
    schedule.groups.append(group)
    schedule._stage_of[group.origin_op] = group
    return group


def of_copies(schedule: Schedule, source: Stage) -> Stage | None:
    """Return the group for a copy of a stage. A copy of a scan's state belongs in that scan's body."""
    for group in schedule.groups:
        if group.op.scan is not None and any(state.op is source.origin_op for state in group.op.scan.state_placeholder):
            return group
    return source.group


def of_table(schedule: Schedule, reader: Stage, sources: Iterable[Stage]) -> Stage | None:
    """Return the group for a table that a stage reads. One that is the same in every step leaves a scan's body."""
    homes = [group for source in sources if (group := of_copies(schedule, source)) is not None]
    needed = {each for home in homes for each in (home, *home._groups())}
    return next((group for group in reader._groups() if group.op.scan is None or group in needed), None)
