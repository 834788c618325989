"""The rule for stages with no reduction: a vector for each thread, or squares through shared memory to transpose."""

from tenloom.auto.choices import Choices
from tenloom.auto.gpu.threads import USUAL_THREADS, Block, bind, even_run, fetch_together, powers_of_two, vector_width
from tenloom.auto.graph import Graph
from tenloom.auto.steps import fuse, reorder
from tenloom.auto.structure import collapses, moving, size_of, stride_of, uses
from tenloom.ir.expr import Expr, Load
from tenloom.ir.visit import loads
from tenloom.target.gpu import Gpu
from tenloom.te.axis import IterVar
from tenloom.te.stage import Stage

_SQUARE, _SQUARE_LINES = 32, 8
_SMALLEST_SIDE = 16


def _transposed_read(graph: Graph, stage: Stage) -> tuple[Expr, IterVar] | None:
    """Find an operand that is contiguous along another axis than the result is, and that axis."""
    axes = moving(stage.op.axis)
    if not axes or size_of(axes[-1]) < _SMALLEST_SIDE:
        return None
    *outer, last = axes
    for operand in stage.operands:
        reads = loads(graph.expand(operand))
        if isinstance(operand, Load) and len(reads) == 1 and stride_of(reads[0], last) not in (-1, 0, 1, 2):
            for axis in outer:
                if size_of(axis) >= _SMALLEST_SIDE and stride_of(reads[0], axis) == 1 and uses(operand, [last]):
                    return operand, axis
    return None


def _transpose(graph: Graph, stage: Stage, operand: Expr, across: IterVar) -> None:
    last = moving(stage.op.axis)[-1]
    others = [axis for axis in stage.op.axis if axis is not across and axis is not last]
    square = graph.schedule[graph.schedule.cache_operand(stage, operand, [*others, last, across], "shared")]
    reorder(stage, *others, across, last)
    (down, line), (along, x) = (stage.split(axis, _SQUARE, exact=True) for axis in (across, last))
    rest, y = stage.split(line, _SQUARE_LINES)
    reorder(stage, down, along, y, x, rest)
    block = fuse(stage, *others, down, along)
    for loop, tag in ((block, "blockIdx.x"), (y, "threadIdx.y"), (x, "threadIdx.x")):
        bind(stage, loop, tag)
    square.compute_at(stage, x)
    # An odd stride puts a column's elements in different banks.
    square.storage_align(square.op.axis[-2], 2, 1)
    fetch_together(square, square.op.axis, Block(_SQUARE_LINES, _SQUARE), 1)


def schedule_elementwise(graph: Graph, gpu: Gpu, stage: Stage, choices: Choices) -> None:
    """Schedule a stage that has no reduction and nothing inside it."""
    transposed = _transposed_read(graph, stage) if gpu.max_threads >= _SQUARE * _SQUARE_LINES else None
    if transposed is not None and choices.flag("through_shared", True):
        _transpose(graph, stage, *transposed)
        return
    axes, reads = moving(stage.op.axis), loads(*graph.terms(stage))
    dtype, count = stage.op.output(0).dtype, size_of(*axes)
    flat = all(collapses(load, axes) for load in reads)
    widest = vector_width(dtype, 1 << count.bit_length() - 1 if flat else even_run(axes[-1])) if axes else 1
    # Vectors would leave a small tensor too few threads to fill the device.
    fills = count >= widest * USUAL_THREADS * gpu.multiprocessors
    width = choices.pick("vector", widest if fills else 1, powers_of_two(1, widest))
    usual = min(USUAL_THREADS if fills else USUAL_THREADS // 2, gpu.max_threads)
    threads = choices.pick("threads", usual, powers_of_two(64, min(512, gpu.max_threads)))

    vector: IterVar | None
    if width > 1 and not flat:
        reorder(stage, *(axis for axis in stage.op.axis if not moving([axis])), *axes)
        outer, vector = stage.split(axes[-1], width)
        rest = fuse(stage, *stage.leaf_iter_vars[:-2], outer)
    else:
        rest = fuse(stage, *stage.op.axis)
        rest, vector = stage.split(rest, width) if width > 1 else (rest, None)
    block, thread = stage.split(rest, threads)
    bind(stage, block, "blockIdx.x")
    bind(stage, thread, "threadIdx.x")
    if vector is not None:
        stage.vectorize(vector)
