"""The primitives that reshape a stage's loops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.te.axis import IterVar
from tenloom.te.plan import Fuse, Plan, Split
from tenloom.te.primitive import Refusal, primitive
from tenloom.te.scan import ScanOp
from tenloom.te.stage_base import StageBase, names, positive_size


class LoopPrimitives(StageBase):
    """Split, tile, fuse and reorder."""

    def _replacing(self, plan: Plan, old: Sequence[IterVar], new: Sequence[IterVar], how: Split | Fuse) -> Plan:
        for axis in old:
            if axis in plan.marks:
                raise Refusal(
                    f"{axis.name} was marked at {plan.marks[axis].origin}.", "Reshape loops before marking them."
                )
        start = next((at for at, leaf in enumerate(plan.leaves) if old and leaf is old[0]), 0)
        leaves = (*plan.leaves[:start], *new, *plan.leaves[start + len(old) :])
        return replace(plan, leaves=leaves, relations=(*plan.relations, how))

    def _reshape(self, plan: Plan) -> None:
        """Take new loops. What was attached to an old one moves to its inner half, or to the fused loop."""
        moves: dict[IterVar, IterVar] = {}
        for how in plan.relations[len(self._plan.relations) :]:
            moves |= {how.parent: how.inner} if isinstance(how, Split) else dict.fromkeys(how.parts, how.fused)
        self._plan = plan
        for stage in (*self._schedule.stages, *self._schedule.groups):
            if (at := stage._plan.attachment) is not None and at.stage is self and at.axis in moves:
                stage._plan = replace(stage._plan, attachment=replace(at, axis=moves[at.axis]))

    def _split(
        self, plan: Plan, parent: IterVar, factor: Any, nparts: Any, exact: bool = False, divides: bool = False
    ) -> tuple[Plan, IterVar, IterVar]:
        self._position(parent)
        if (factor is None) == (nparts is None):
            raise Refusal("Give either factor or nparts.")
        factor = None if factor is None else positive_size(factor, "factor")
        nparts = None if nparts is None else positive_size(nparts, "number of parts")
        outer, inner = (IterVar(f"{parent.name}.{side}", None, reduces=parent.reduces) for side in ("outer", "inner"))
        return (
            self._replacing(
                plan, [parent], [outer, inner], Split(parent, outer, inner, factor, nparts, exact, divides)
            ),
            outer,
            inner,
        )

    @primitive
    def split(
        self,
        parent: IterVar,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
        *,
        exact: bool = False,
    ) -> tuple[IterVar, IterVar]:
        """Split a loop into (outer, inner), fixing the inner extent or the outer. It need not divide.

        A factor longer than the loop is cut down to it, unless it is `exact`, as a number of threads may have to be.
        With `disable_predication` it must divide, which is checked on entry, so that there is no tail.
        """
        plan, outer, inner = self._split(self._plan, parent, factor, nparts, bool(exact), bool(disable_predication))
        self._reshape(plan)
        return outer, inner

    @primitive
    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split two loops and order them as (x_outer, y_outer, x_inner, y_inner)."""
        if x_parent is y_parent:
            raise Refusal("A tile needs two different loops.")
        plan, x_outer, x_inner = self._split(self._plan, x_parent, x_factor, None)
        plan, y_outer, y_inner = self._split(plan, y_parent, y_factor, None)
        order = x_outer, y_outer, x_inner, y_inner
        self._reshape(_reordered(plan, order))
        return order

    @primitive
    def fuse(self, *args: IterVar) -> IterVar:
        """Merge neighbouring loops into one. With no loops, add an outermost loop that runs once."""
        self._has_loops()
        positions = [self._position(axis) for axis in args]
        if len(args) == 1:
            return args[0]
        if len(args) == 2:
            positions.sort()
        if positions != list(range(min(positions, default=0), max(positions, default=-1) + 1)):
            loops = f"The order is now: {names(self._plan.leaves)}."
            raise Refusal("Only neighbouring loops can be fused, each once.", loops, "Reorder them first.")
        parts = tuple(self._plan.leaves[position] for position in positions)
        if len({part.reduces for part in parts}) > 1:
            raise Refusal("A spatial loop cannot be fused with a reduction loop.", "Use rfactor to make both spatial.")
        name = ".".join([*(part.name for part in parts), "fused"]) if parts else "singleton"
        fused = IterVar(name, None, reduces=any(part.reduces for part in parts))
        if not parts and any(leaf.thread_tag for leaf in self._plan.leaves):
            raise Refusal("The threads of env_threads must stay outermost.")
        self._reshape(self._replacing(self._plan, parts, [fused], Fuse(parts, fused)))
        return fused

    @primitive
    def reorder(self, *args: IterVar) -> None:
        """Permute the given loops among the positions that they hold."""
        if len({self._position(axis) for axis in args}) < len(args):
            raise Refusal("A loop is named twice.")
        self._plan = _reordered(self._plan, args)


def _reordered(plan: Plan, order: Sequence[IterVar]) -> Plan:
    moved, following = set(order), iter(order)
    leaves = tuple(next(following) if leaf in moved else leaf for leaf in plan.leaves)
    if isinstance(plan.op, ScanOp) and any(new is not old for new, old in zip(leaves, plan.leaves, strict=True)):
        raise Refusal("The steps of a scan must run in order.")
    return replace(plan, leaves=leaves)
