"""The rule for convolutions with too few filters to fill a vector, as a head or a last layer has.

All the filters share each vector of pixels that is loaded. Those vectors lie along the channels if those are innermost,
and else along the image's lines. Nothing is packed but the weights.
"""

from tenloom.auto import packing
from tenloom.auto.choices import Choices
from tenloom.auto.graph import Graph, formula_of
from tenloom.auto.reduction import Direction, Strategy, can_reorder
from tenloom.auto.structure import (
    FEW_FILTERS,
    ceildiv,
    collapses,
    even_block,
    is_fixed,
    moving,
    size_of,
    slides,
    stride_of,
    uses,
)
from tenloom.base import dtypes
from tenloom.ir.expr import TRUE, Load
from tenloom.ir.visit import loads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_MOST_PIXELS = 8
# Along the lines, taps are unrolled too, so more accumulators would only slow compiling.
_MOST_ACCUMULATORS = 12


def _operands(graph: Graph, stage: Stage) -> tuple[Load, Load, list[IterVar]] | None:
    """Return the reads of the pixels and of the weights, and the axis of the filters if there are several."""
    axes, reducing = graph.spread(stage), moving(stage.op.reduce_axis)
    if not can_reorder(stage) or formula_of(stage).where is not TRUE or not is_fixed(reducing):
        return None
    reads = [load for load in loads(*graph.terms(stage)) if uses(load, reducing)]
    if len(reads) != 2 or any(each.dtype not in dtypes.FLOATS for each in reads):
        return None
    for data, weights in (reads, reads[::-1]):
        filters = [axis for axis in axes if uses(weights, [axis])]
        if len(filters) > 1 or size_of(*filters) >= FEW_FILTERS or uses(data, filters) or graph.is_constant(data):
            continue
        pixels = [axis for axis in axes if axis not in set(filters)]
        is_image = slides(data, stage.op) or (filters and graph.is_constant(weights) and len(stage.op.axis) > 2)
        if is_image and size_of(*pixels) >= _MOST_PIXELS and all(uses(data, [axis]) for axis in pixels):
            return data, weights, filters
    return None


def _pack_weights(graph: Graph, stage: Stage, weights: Load) -> None:
    for operand in formula_of(stage).loads():
        if graph.expand(operand) is weights:
            packing.pack_constant(graph, stage, operand, [*stage.op.axis, *stage.op.reduce_axis])


def few_filters_strategy(graph: Graph, machine: Machine, stage: Stage, choices: Choices) -> Strategy | None:
    """If a stage is such a convolution, pack its weights and return how it uses vectors."""
    if (found := _operands(graph, stage)) is None:
        return None
    (data, weights, filters), axes, reducing = found, graph.spread(stage), moving(stage.op.reduce_axis)
    *outer, line = (axis for axis in axes if axis not in set(filters))
    lanes, count = machine.lanes(stage.op.output(0).dtype), size_of(*filters)
    tile, room = dict.fromkeys(filters, count), max(1, (machine.vector_registers - count - 1) // count)
    if line is not axes[-1] and count >= lanes:
        return None

    is_constant = graph.is_constant(weights)
    run, reads = reducing[-1:], [data] if is_constant else [data, weights]
    while len(run) < len(reducing) and all(collapses(load, reducing[-len(run) - 1 :]) for load in reads):
        run = reducing[-len(run) - 1 :]
    if size_of(*run) >= lanes // 2 and all(stride_of(load, run[-1]) == 1 for load in reads):
        # Summing the lanes of each result costs more than a short sum does in a half-empty vector.
        if line is not axes[-1] and size_of(*reducing) * (lanes - count) < count * lanes * _MOST_PIXELS:
            return None
        if is_constant:
            _pack_weights(graph, stage, weights)
        pixels = choices.pick("tile_rows", even_block(size_of(line), min(room, _MOST_PIXELS)), (2, 4))
        return Strategy(Direction.ALONG, tile | {line: pixels}, tile | {line: pixels}, lanes, run)

    if line is not axes[-1] or stride_of(data, line) not in (1, 2):
        return None
    room = min(room, max(2, _MOST_ACCUMULATORS // count))
    vectors = even_block(ceildiv(size_of(line), lanes), min(room, 4 if is_fixed([line]) or not outer else 2))
    tile[line] = lanes * choices.pick("tile_vectors", vectors, (1, 2, 4))
    if outer and (rows := min(4, room * lanes // tile[line])) > 1 and (is_fixed(outer[-1:]) or count < 3):
        tile[outer[-1]] = even_block(size_of(outer[-1]), rows)
    return Strategy(Direction.ACROSS, tile, tile)
