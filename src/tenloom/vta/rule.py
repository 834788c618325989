"""The automatic schedule: each product that suits the GEMM unit runs there in tiles, and the CPU does the rest."""

from collections.abc import Sequence

from tenloom import te
from tenloom.auto.choices import Choices
from tenloom.auto.steps import fuse, reorder
from tenloom.base.errors import BoundsError, ScheduleError
from tenloom.ir.expr import Expr, IntImm, Load
from tenloom.ir.visit import rewrite_loads
from tenloom.te import IterVar, Schedule, Stage, Tensor
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, post_order
from tenloom.vta.environment import Environment
from tenloom.vta.layers import Layer, find_layers
from tenloom.vta.packing import Packed, pack
from tenloom.vta.tiles import choose_tiling
from tenloom.vta.work import refusal


def _check(op: Operation) -> None:
    if not isinstance(op, ComputeOp | PlaceholderOp):
        raise refusal(op.name, "the automatic rule takes only computes", "Schedule a scan or an extern by hand.")
    for extent in (extent for tensor in op._outputs for extent in tensor.shape if not isinstance(extent, IntImm)):
        raise refusal(op.name, f"its size {extent} is not a constant", "The stream is fixed when it is built.")
    for fault in op._checked.faults if isinstance(op, ComputeOp) else ():
        raise BoundsError(fault)


def _nothing_suits(operations: Sequence[Operation], env: Environment) -> ScheduleError:
    sums = [op for op in operations if isinstance(op, ComputeOp) and op.reduce_axis]
    op = (sums or operations)[-1]
    reads = " and ".join(f"{each.name} ({each.dtype})" for each in op.input_tensors)
    return refusal(
        op.name,
        "the automatic rule finds no product for the GEMM unit",
        f"That is a sum in {env.acc_dtype} of {env.inp_dtype} data times {env.wgt_dtype} weights, such as dense.",
        "Its columns must all read the same data, which those of a depthwise or grouped convolution do not.",
        f"{op.name} is {op.output(0).dtype}, and reads {reads or 'nothing'}.",
    )


def _reading(op: ComputeOp, replaced: dict[Tensor, Tensor]) -> ComputeOp:
    def redirect(load: Load) -> Expr:
        return Load(replaced.get(load.source, load.source), load.indices)

    formula = op.formula.map(lambda expr: rewrite_loads(expr, redirect))
    return ComputeOp(op.name, op.axis, formula, [each.dtype for each in op._outputs], op.tag, op.attrs)


def _block_loops(stage: Stage, layer: Layer, packed: Packed, env: Environment) -> tuple[list[IterVar], list[IterVar]]:
    """Return the storing stage's loops over blocks, one for each of the sum's, and its loop over planes if any."""
    axes = stage.op.axis
    if packed.stored is not packed.unpacked:
        return axes[-len(layer.spatial) - 2 : -2], axes[: -len(layer.spatial) - 2]
    lanes = {layer.row: env.BATCH, layer.column: env.BLOCK_OUT}
    return [
        stage.split(axis, lanes[var])[0] if var in lanes else axis
        for axis, var in zip(axes, layer.spatial, strict=True)
    ], []


def _place(stage: Stage, scope: str, parent: Stage, loop: IterVar) -> None:
    stage.set_scope(scope)
    stage.compute_at(parent, loop)


def _schedule_layer(s: Schedule, layer: Layer, packed: Packed, env: Environment, choices: Choices) -> None:
    threads, sizes = choose_tiling(packed, env, choices)
    for view in packed.views:
        s[view].compute_inline()

    store, total = s[packed.stored], s[packed.total]
    blocks, planes = _block_loops(store, layer, packed, env)
    tiles = [store.split(loop, sizes[axis])[0] for loop, axis in zip(blocks, total.op.axis, strict=False)]
    inner = [loop for loop in store.leaf_iter_vars if loop not in {*tiles, *planes}]
    reorder(store, *tiles, *planes, *inner)
    tile = fuse(store, *tiles) if tiles else store.fuse()
    if threads > 1:
        tile = store.split(tile, threads)[1]
        store.bind(tile, te.thread_axis("cthread"))
    store.pragma(inner[0], env.dma_copy)

    # Readers come before what they read, so that each step leaves a schedule that can be drawn.
    if packed.ending is not None:
        _place(s[packed.ending], env.acc_scope, store, [tile, *planes][-1])
        s[packed.ending].pragma(s[packed.ending].op.axis[len(planes)], env.alu)
    _place(total, env.acc_scope, store, tile)
    *reducing, lane = total.op.reduce_axis
    steps, terms = zip(*(total.split(axis, sizes[axis]) for axis in reducing), strict=True)
    reorder(total, *steps, *total.op.axis[:-2], *terms, *total.op.axis[-2:], lane)

    loads = [(packed.data, env.inp_scope, total, steps[-1]), (packed.weights, env.wgt_scope, total, steps[-1])]
    for tensor, scope, parent, loop in [*loads, *((each, env.acc_scope, store, tile) for each in packed.operands)]:
        _place(s[tensor], scope, parent, loop)
        s[tensor].pragma(s[tensor].op.axis[0], env.dma_copy)
    total.tensorize(total.op.axis[-2], env.gemm)


def schedule_layers(outputs: Sequence[Tensor], env: Environment, choices: Choices) -> Schedule:
    """Return a schedule that computes the outputs by way of packed tensors."""
    operations = post_order(tensor.op for tensor in outputs)
    for op in operations:
        _check(op)
    layers = {layer.result.op: layer for layer in find_layers(operations, outputs, env)}
    if not layers:
        raise _nothing_suits(operations, env)
    replaced: dict[Tensor, Tensor] = {}
    stages: dict[Layer, Packed] = {}
    for op in operations:
        if (layer := layers.get(op)) is not None:
            stages[layer] = pack(layer, env, replaced)
            replaced[layer.result] = stages[layer].unpacked
        elif isinstance(op, ComputeOp) and any(each in replaced for each in op.input_tensors):
            replaced.update(zip(op._outputs, _reading(op, replaced)._outputs, strict=True))
    # As an output, a packed result is computed in whole blocks, even if the CPU reads only some of their lanes.
    s = te.create_schedule(
        [*(each.stored for each in stages.values()), *(replaced.get(each, each) for each in outputs)]
    )
    for number, (layer, packed) in enumerate(stages.items()):
        _schedule_layer(s, layer, packed, env, choices.about(str(number)))
    for tensor in outputs:
        s._stand_in(replaced.get(tensor, tensor), tensor)
    return s
