"""The rule for data movement that does not read along its last axis: transposes, shuffles and upsampling.

A transpose moves square tiles of vectors. A stage that alternates between a few sources along its last axis computes a
vector of each, which are interleaved as they are stored.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.auto.graph import Graph
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import (
    DENSE_STRIDE,
    ceildiv,
    collapses,
    extent_of,
    is_fixed,
    moving,
    size_of,
    stride_of,
    uses,
    uses_position,
)
from tenloom.ir.expr import ZERO, Expr, Load, constant_value
from tenloom.ir.visit import loads, subexpressions
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_MOST_PHASES = 8
# A block of a transpose, in square tiles along each side.
_SQUARES = 4
# Vectors along the last axis, in a block whose reads stay in the level-1 cache.
_LINE_VECTORS = 16


class Move(NamedTuple):
    """How a stage uses vectors."""

    along: IterVar  # The axis of the vectors.
    across: IterVar | None = None  # The axis along which the source lies, if that is another.
    phases: int = 1  # How many vectors are interleaved.
    in_squares: bool = False


def _period(terms: Sequence[Expr], axis: IterVar) -> int:
    """Return after how many steps along an axis all its quotients and remainders have moved evenly."""
    period = 1
    for part in subexpressions(*terms):
        if part.op in ("floordiv", "floormod") and part.is_index and (divisor := constant_value(part.args[1])):
            step = form_of(part.args[0]).terms.get(axis.var, 0)
            period = math.lcm(period, abs(divisor) // math.gcd(step, divisor))
    return period if period <= _MOST_PHASES and Analyzer().simplify(extent_of(axis) % period) is ZERO else 1


def _is_run(terms: Sequence[Expr], axes: Sequence[IterVar]) -> bool:
    return all(collapses(load, axes) for load in loads(*terms)) and not any(uses_position(term, axes) for term in terms)


def _is_against(load: Load, axis: IterVar) -> bool:
    """Tell whether steps along an axis move a read by whole rows."""
    rows = [at for at, size in zip(load.indices, load.source.shape, strict=True) if constant_value(size) != 1][:-1]
    return any(uses(index, [axis]) for index in rows) and stride_of(load, axis) not in (-1, 0, 1, 2)


def match_move(graph: Graph, machine: Machine, stage: Stage, cut: Collection[IterVar] = ()) -> Move | None:
    """Match a stage with no reduction, which along some axes may be `cut` to a part that begins anywhere."""
    axes, terms = graph.spread(stage), graph.terms(stage)
    lanes = machine.lanes(stage.op.output(0).dtype)
    if not axes or lanes < DENSE_STRIDE or stage.op.num_outputs > 1:
        return None
    *outer, along = axes
    phases = 1
    if along not in set(cut) and outer and size_of(along) <= min(DENSE_STRIDE, lanes // 2) < size_of(outer[-1]):
        phases, along = (1, along) if _is_run(terms, axes[-2:]) else (size_of(along), outer.pop())
    elif along not in set(cut) and size_of(along) >= lanes:
        phases = _period(terms, along)
    against = [load for load in loads(*terms) if _is_against(load, along)]
    pairs = [(axis, load) for load in against for axis in reversed(outer) if uses(load.indices[-1], [axis])]
    pairs += [(axis, load) for load in against for axis in outer if stride_of(load, axis) == 1]
    if not pairs:
        return Move(along, None, phases) if phases > 1 else None
    straight = next((axis for axis, load in pairs if stride_of(load, axis) == 1), None)
    in_squares = straight is not None and phases == 1 and size_of(straight) > DENSE_STRIDE
    return Move(along, pairs[0][0] if straight is None else straight, phases, in_squares)


def _block_of(machine: Machine, stage: Stage, move: Move) -> dict[IterVar, int]:
    """Return how much of its axes a move wants to have at a time."""
    lanes = machine.lanes(stage.op.output(0).dtype)
    if move.across is None:
        return {}
    line = lanes * (_SQUARES if move.in_squares else _LINE_VECTORS * move.phases)
    return {move.across: lanes * _SQUARES, move.along: line}


def widened(machine: Machine, stage: Stage, move: Move, block: Mapping[IterVar, int]) -> dict[IterVar, int]:
    """Return the blocks of a stage that has others inside it, enlarged to whole transposed tiles and interleavings."""
    lanes, last = machine.lanes(stage.op.output(0).dtype), moving(stage.op.axis)[-1]
    units = {move.along: lanes * (move.phases if last is move.along else 1)}
    if move.across is not None and move.in_squares:
        units = {move.along: lanes, move.across: lanes * _SQUARES}
    kept = {axis: size for axis, size in block.items() if axis is not last or last is move.along}
    return {axis: ceildiv(size, units.get(axis, 1)) * units.get(axis, 1) for axis, size in kept.items()}


def vectorize(machine: Machine, stage: Stage, move: Move, loops: Mapping[IterVar, IterVar]) -> None:
    """Lay out a stage's innermost loops, given the one for each axis."""
    along, lanes = loops[move.along], machine.lanes(stage.op.output(0).dtype)
    across = [loops[move.across]] if move.across is not None and move.across in loops else []
    inner = [along]
    if move.in_squares and across:
        (rows, row), (columns, column) = (stage.split(loop, lanes) for loop in (*across, along))
        stage.unroll(row)
        across, inner = [rows, columns, row], [column]
    elif move.phases > 1:
        last = moving(stage.op.axis)[-1]
        inner = list(stage.split(along, move.phases)) if last is move.along else [along, loops[last]]
        stage.unroll(inner[1])
    chosen = {*across, *inner}
    reorder(stage, *(loop for loop in stage.leaf_iter_vars if loop not in chosen), *across, *inner)
    stage.vectorize(inner[0])


def _longest_run(terms: Sequence[Expr], axes: Sequence[IterVar], last: IterVar, stop: IterVar | None) -> list[IterVar]:
    run = [last]
    for axis in reversed(axes[: [each is last for each in axes].index(True)]):
        if axis is stop or not _is_run(terms, [axis, *run]):
            break
        run.insert(0, axis)
    return run


def lay_out_move(graph: Graph, machine: Machine, stage: Stage, move: Move, parallel: bool) -> None:
    """Lay out a stage that has nothing inside it."""
    axes, terms = graph.spread(stage), graph.terms(stage)
    loops = {axis: axis for axis in stage.op.axis}
    block = _block_of(machine, stage, move) or {move.along: _LINE_VECTORS**2 * move.phases * DENSE_STRIDE}
    reorder(stage, *(axis for axis in stage.op.axis if axis not in set(axes)), *axes)
    for axis, size in block.items():
        run = _longest_run(terms, axes, axis, move.across)
        loops[axis] = fuse(stage, *run)
        if not is_fixed(run) or size_of(*run) > size:
            _, loops[axis] = stage.split(loops[axis], size)
    inside = [loops[axis] for axis in dict.fromkeys([*block, axes[-1]])]
    kept = set(inside)
    outside = [loop for loop in stage.leaf_iter_vars if loop not in kept]
    reorder(stage, *outside, *inside)
    vectorize(machine, stage, move, loops)
    if parallel and outside:
        stage.parallel(fuse(stage, *outside))
