"""Primitives that are skipped when they would change nothing, so that a schedule's history reads well."""

from collections.abc import Sequence

from tenloom.ir.expr import Expr
from tenloom.ir.visit import unchecked
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import Tensor


def reorder(stage: Stage, *axes: IterVar) -> None:
    """Reorder some loops, unless they are in that order already."""
    places = {axis: place for place, axis in enumerate(stage.leaf_iter_vars)}
    wanted = [places[axis] for axis in axes]
    if wanted != sorted(wanted):
        stage.reorder(*axes)


def fuse(stage: Stage, *axes: IterVar) -> IterVar:
    """Return one loop in the place of some neighbours."""
    return axes[0] if len(axes) == 1 else stage.fuse(*axes)


def prefetch(stage: Stage, tensor: Tensor, loop: IterVar, position: Sequence[Expr]) -> None:
    """Prefetch a position, unless it depends on data: that would fetch a whole dimension at each step."""
    if not any(index.reads for index in map(unchecked, position)):
        stage.prefetch(tensor, loop, list(map(unchecked, position)))
