"""Lays out the gradients of a convolution with channels last, where a contraction's vectors want them.

In the forward layout the last axes are a few taps, or a small image. The weights change at every call, so no operand
is packed while compiling, and each is transposed once here instead of once for each task.
"""

from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir.expr import ONE, TRUE, Expr, Load, constant_value
from tenloom.ir.visit import loads, rewrite_loads
from tenloom.te.axis import IterVar
from tenloom.te.gradients.boxes import box_of, tabulate
from tenloom.te.tensor import STORED, ComputeOp, Tensor

_FEWEST_CHANNELS, _MOST_TAPS = 16, 11


def _uses(expr: Expr, axes: Sequence[IterVar]) -> bool:
    return any(axis.var in expr.free for axis in axes)


def _size(axis: IterVar) -> int:
    assert axis.dom is not None
    return constant_value(axis.dom.extent) or _FEWEST_CHANNELS


def _last(items: Sequence[IterVar], chosen: Sequence[IterVar]) -> list[IterVar]:
    return [*(axis for axis in items if axis not in set(chosen)), *chosen]


def stored_in_order(load: Load, inner: Sequence[Expr]) -> Load:
    """Return the same read of a copy, in which the dimensions that have some indices come last."""
    moved = [at for var in inner for at, index in enumerate(load.indices) if index is var]
    order = [*(at for at in range(len(load.indices)) if at not in moved), *moved]
    if order == sorted(order):
        return load
    box = box_of([f"i{at}" for at in order], [load.source.shape[at] for at in order])
    position = [var for _, var in sorted(zip(order, box, strict=True))]
    (copy,) = tabulate(f"{load.source.name}.transposed", box, [load.source(*position)])
    copy.op.attrs[STORED] = True
    return Load(copy, [load.indices[at] for at in order])


def with_channels_last(tensor: Tensor) -> Tensor:
    """Return a tensor's value. If it is a convolution, it is computed with channels last and then transposed."""
    op = tensor.op
    if not isinstance(op, ComputeOp) or op.formula.where is not TRUE or len(reads := loads(*op.formula.values)) != 2:
        return tensor
    axes, sums = [axis for axis, size in zip(op.axis, op.shape, strict=True) if size is not ONE], op.reduce_axis
    windows = [(load, index) for load in reads for index in load.indices if _uses(index, sums) and _uses(index, axes)]
    others = [axis for axis in axes if not any(_uses(index, [axis]) for _, index in windows)]
    if not others or others[-1] is axes[-1] or len({load for load, _ in windows}) != 1:
        return tensor
    window, channel = windows[0][0], others[-1]
    holders = [load for load in reads if _uses(load, [channel])]
    is_contraction = not any(all(_uses(load, [axis]) for axis in axes) for load in reads)
    if not is_contraction or len(holders) != 1 or not any(index is channel.var for index in holders[0].indices):
        return tensor
    if holders[0] is window:  # The gradient for a kernel. Its last taps and the channels are one run of memory.
        if _size(axes[-1]) > _MOST_TAPS:
            return tensor
        copies = {window: stored_in_order(window, [channel.var])}
    elif _size(channel) >= _FEWEST_CHANNELS:  # The gradient for an image.
        filters = [axis for axis in sums if any(index is axis.var for index in window.indices)]
        sums, inner = _last(sums, filters), [axis.var for axis in filters]
        copies = {
            window: stored_in_order(window, inner),
            holders[0]: stored_in_order(holders[0], [*inner, channel.var]),
        }
    else:
        return tensor
    formula = op.formula.map(lambda expr: rewrite_loads(expr, lambda load: copies.get(load, load)))
    formula = replace(formula, spans={axis: formula.spans[axis] for axis in sums})
    order = _last(op.axis, [channel])
    result = ComputeOp(f"{op.name}.sums", order, formula, [tensor.dtype], attrs={STORED: True}).output(0)
    box = box_of([axis.name for axis in op.axis], op.shape)
    own = dict(zip(op.axis, box, strict=True))
    return tabulate(op.name, box, [result(*(own[axis] for axis in order))])[0]
