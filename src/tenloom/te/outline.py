"""A schedule's plan as indented text. It infers no bounds, so it serves for a plan that cannot be lowered yet."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tenloom.ir.printer import identifier
from tenloom.ir.stmt import LoopKind
from tenloom.te.axis import IterVar
from tenloom.te.plan import Marks, Split, Tiling
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule
    from tenloom.te.stage import Stage

INDENT = "    "


def marks_text(marks: Marks) -> str:
    """Say in a word how a loop runs. A plain loop needs none."""
    if marks.intrinsic is not None:
        return "tensorized"
    if marks.thread is not None:
        return marks.thread.thread_tag
    return "" if marks.kind is LoopKind.SERIAL else marks.kind.value


def formula_text(op: Operation) -> str:
    """Return what an operation computes, as an assignment."""
    name = identifier(op.name)
    if not isinstance(op, ComputeOp):
        return f"{name} = {type(op).__name__.removesuffix('Op').lower()}(...)"
    return f"{name}[{', '.join(repr(axis.var) for axis in op.axis) or '()'}] = {', '.join(map(repr, op.body))}"


def _extents(stage: Stage) -> dict[IterVar, str]:
    """Return the extents that are known without bound inference: all at the root, and elsewhere the factors."""
    if isinstance(stage.op, ComputeOp) and stage.attach_stage is None and stage.group is None:
        roots = {axis: span.extent for axis, span in stage.op._ranges().items()}
        return {axis: repr(size) for axis, size in Tiling(stage.relations, roots, lambda size: size).extents.items()}
    splits = [each for each in stage.relations if isinstance(each, Split)]
    sizes = [(each.inner, each.factor) if each.nparts is None else (each.outer, each.nparts) for each in splits]
    sizes += [(axis, axis.dom.extent) for axis in stage.leaf_iter_vars if axis.reduces and axis.dom is not None]
    return {axis: repr(size) for axis, size in sizes}


class _Outline:
    def __init__(self, schedule: Schedule) -> None:
        self._waiting = dict.fromkeys(each for each in schedule.stages if not isinstance(each.op, PlaceholderOp))
        self._inside: dict[tuple[Stage, int], list[Stage]] = {}
        self._attached: set[Stage] = set()
        for stage in self._waiting:
            at = stage._placed_at()
            if at is not None and at.axis in set(at.stage.leaf_iter_vars) and not at.stage._plan.inlined:
                self._inside.setdefault((at.stage, id(at.axis)), []).append(stage)
                self._attached.add(stage)

    def lines(self) -> Iterator[str]:
        # What is left after those at the root is attached in a cycle.
        for stage in sorted(self._waiting, key=self._attached.__contains__):
            yield from self._stage(stage, "")

    def _stage(self, stage: Stage, indent: str) -> Iterator[str]:
        if stage not in self._waiting:
            return
        del self._waiting[stage]
        if stage._plan.inlined:
            yield f"{indent}{formula_text(stage.op)}  # inlined"
            return
        extents = _extents(stage)
        for leaf in stage.leaf_iter_vars:
            how = marks_text(stage._plan.marks.get(leaf, Marks()))
            yield f"{indent}for {leaf.var!r} in {how or 'range'}({extents.get(leaf, '...')}):"
            indent += INDENT
            for inner in self._inside.get((stage, id(leaf)), ()):
                yield from self._stage(inner, indent)
        yield f"{indent}{formula_text(stage.op)}{stage.scope and f'  # {stage.scope}'}"


def outline(schedule: Schedule) -> list[str]:
    """Return the lines of a schedule's plan."""
    return list(_Outline(schedule).lines())
