"""Primitives that are skipped when they would change nothing, so that a schedule's history reads well."""

from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage


def reorder(stage: Stage, *axes: IterVar) -> None:
    """Put some loops in an order."""
    places = {axis: place for place, axis in enumerate(stage.leaf_iter_vars)}
    wanted = [places[axis] for axis in axes]
    if wanted != sorted(wanted):
        stage.reorder(*axes)


def fuse(stage: Stage, *axes: IterVar) -> IterVar:
    """Return one loop in the place of some neighbours."""
    return axes[0] if len(axes) == 1 else stage.fuse(*axes)
