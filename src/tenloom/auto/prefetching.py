"""Fetches a window's pixels ahead of it. A tile's loads lie a pixel apart, which hardware does not foresee."""

from collections.abc import Mapping

from tenloom.arith.linear import form_of
from tenloom.auto.choices import Choices
from tenloom.auto.graph import Graph
from tenloom.auto.steps import prefetch
from tenloom.auto.structure import is_fixed, moving, size_of, slides, stride_of, uses
from tenloom.base import dtypes
from tenloom.ir.expr import ZERO, Expr, Load, Var, index_const
from tenloom.ir.visit import loads, substitute
from tenloom.target.machine import CACHE_LINE_BYTES
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage
from tenloom.te.tensor import PlaceholderOp

_TILES_AHEAD = 2
# With more taps, arithmetic hides the wait.
_MOST_TAPS = 27


def _new_lines(window: Stage, load: Load, pixel: IterVar) -> list[dict[Var, Expr]]:
    """Return the first tap of each line of pixels that the line of results before did not read."""
    op = window.op
    found: list[dict[Var, Expr]] = [{axis.var: ZERO for axis in op.reduce_axis}]
    for index in load.indices:
        taps = [axis for axis in moving(op.reduce_axis) if uses(index, [axis])]
        steps = [form_of(index).terms.get(axis.var, 0) for axis in moving(op.axis) if uses(index, [axis])]
        if len(taps) == len(steps) == 1 and not uses(index, [pixel]):
            last = range(size_of(*taps))[-max(1, steps[0]) :]
            found = [each | {taps[0].var: index_const(tap)} for each in found for tap in last]
    return found


def prefetch_pixels(
    graph: Graph,
    window: Stage,
    stage: Stage,
    own: Mapping[IterVar, IterVar],
    tile: Mapping[IterVar, int],
    loop: IterVar,
    choices: Choices,
) -> None:
    """`stage` is the window or its epilogue. Its `loop` takes a tile of pixels through the channels."""
    axes, taps = moving(window.op.axis), window.op.reduce_axis
    if len(axes) < 2 or axes[-2] not in tile or not is_fixed(taps) or size_of(*taps) > _MOST_TAPS:
        return
    *_, pixel, channel = axes
    ahead: dict[Var, Expr] = {axis.var: own[axis].var if axis in own else ZERO for axis in window.op.axis}
    ahead[pixel.var] += _TILES_AHEAD * tile[pixel]
    for load in loads(*graph.terms(window)):
        source, element = load.source, dtypes.size_of(load.dtype)
        if not isinstance(source.op, PlaceholderOp) or not slides(load, window.op) or stride_of(load, channel) != 1:
            continue
        lines = _new_lines(window, load, pixel)
        leaves_cache = size_of(*axes) * len(lines) ** 2 * element > 2 * graph.machine.l2_bytes
        if size_of(channel) * element > CACHE_LINE_BYTES and choices.flag("prefetch", leaves_cache):
            for first in lines:
                prefetch(stage, source, loop, [substitute(index, ahead | first) for index in load.indices])
