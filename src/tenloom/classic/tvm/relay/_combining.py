"""The `CombineParallel` passes: layers that read the same data become one layer, whose result is cut apart again."""

import collections
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tenloom.relay import op
from tenloom.relay.expr import Call, Expr, Function
from tenloom.relay.operator import Operator, attribute_key
from tenloom.relay.visit import post_order, rewrite


class Layer(NamedTuple):
    """`axes` gives the axis along which a call's weight is joined with others and that of its result, if any."""

    op: Operator
    axes: Callable[[Call], tuple[int, int] | None]
    join: Callable[[Expr, Sequence[Call], tuple[int, int]], list[Expr]]


_SIZES = ("channels", "units")


def _concatenated(data: Expr, calls: Sequence[Call], axes: tuple[int, int]) -> list[Expr]:
    (along, cut), first = axes, calls[0]
    sizes = [call.args[1].checked_type.concrete_shape[along] for call in calls]
    attrs = {name: sum(sizes) if name in _SIZES else value for name, value in first.attrs.items()}
    whole = Call(first.op, [data, op.concatenate([call.args[1] for call in calls], along)], attrs)
    return [
        op.strided_slice(whole, [*[0] * cut, end - size], [*[-1] * cut, size], [1] * (cut + 1), slice_mode="size")
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]


def _batched(data: Expr, calls: Sequence[Call], axes: tuple[int, int]) -> list[Expr]:
    weights = op.stack([call.args[1] for call in calls], 0)
    whole = op.nn.batch_matmul(op.stack([data] * len(calls), 0), weights, calls[0].attrs.out_dtype)
    return [op.squeeze(part, [0]) for part in op.split(whole, len(calls))]


def _channel_axes(call: Call) -> tuple[int, int] | None:
    kernel, result = call.attrs.kernel_layout, call.attrs.out_layout or call.attrs.data_layout
    return (kernel.index("O"), result.index("C")) if call.attrs.groups == 1 and (kernel + result).isupper() else None


def _rank(call: Call) -> int:
    return len(call.checked_type.shape)


CONV2D = Layer(op.nn.conv2d, _channel_axes, _concatenated)
DENSE = Layer(op.nn.dense, lambda call: (0, _rank(call) - 1), _concatenated)
DENSE_AS_BATCH = Layer(op.nn.dense, lambda call: (0, 1) if _rank(call) == 2 else None, _batched)
BATCH_MATMUL = Layer(op.nn.batch_matmul, lambda call: (1 if call.attrs.transpose_b else 2, 2), _concatenated)


def _likeness(call: Call, layer: Layer, along: int) -> Hashable:
    """Return what is equal for calls that can be joined."""
    weight = call.args[1].checked_type
    shape = [size for at, size in enumerate(weight.concrete_shape) if at != along or layer is DENSE_AS_BATCH]
    attrs = tuple(value for name, value in call.attrs.items() if name not in _SIZES)
    return call.args[0], weight.dtype, tuple(shape), attribute_key(attrs)


def combined(function: Function, layer: Layer, min_num_branches: int) -> Any:
    """Join each set of at least `min_num_branches` calls."""
    groups, late = collections.defaultdict[Hashable, list[Call]](list), set[Expr]()
    for node in post_order(function):
        axes = layer.axes(node) if isinstance(node, Call) and node.op is layer.op else None
        if axes or not late.isdisjoint(node._operands):
            late.add(node)
        # A weight that another such layer computes could depend on the joined result.
        if axes and isinstance(node, Call) and node.args[1] not in late and node.args[1].checked_type.is_static:
            groups[_likeness(node, layer, axes[0])].append(node)
    firsts = {calls[0]: calls for calls in groups.values() if len(calls) >= max(min_num_branches, 2)}
    parts: dict[Expr, Expr] = {}

    def rule(node: Any, original: Any) -> Any:
        if original in firsts and (axes := layer.axes(original)):
            parts.update(zip(firsts[original], layer.join(node.args[0], firsts[original], axes), strict=True))
        return parts.get(original, node)

    return rewrite(function, rule)
