"""The two canonical operators for all reshapes and transposes: a view and a permutation."""

import itertools
from collections.abc import Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO
from tenloom.ir.expr import Expr as Size
from tenloom.relay.expr import Call, Expr
from tenloom.relay.operator import Operator
from tenloom.relay.types import TensorType, normal_size
from tenloom.te.define import compute
from tenloom.te.tensor import Tensor


def _runs(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[int, int]]:
    """Return the pairs of positions before which two shapes hold the same number of elements."""
    leading = [normal_size(ops.product(old[:count])) for count in range(len(old))]
    before = {id(size): count for count, size in enumerate(leading)}
    cuts = [(0, 0)]
    for position in range(1, len(new)):
        size = normal_size(ops.product(new[:position]))
        if size is not ZERO and before.get(id(size), 0) > cuts[-1][0]:
            cuts.append((before[id(size)], position))
    return [*cuts, (len(old), len(new))]


def _view(data: Tensor, shape: Sequence[Any]) -> Tensor:
    sizes = ops.convert_shape(shape, "a view")
    cuts = _runs(data.shape, sizes)

    def element(*at: Size) -> Size:
        indices: list[Size] = []
        for (old_start, new_start), (old_end, new_end) in itertools.pairwise(cuts):
            rest, run = ops.row_major(at[new_start:new_end], sizes[new_start:new_end]), list[Size]()
            # The first dimension that moves needs no remainder, which would hide that a read follows an axis.
            first = next((at for at in range(old_start, old_end - 1) if data.shape[at] is not ONE), old_end - 1)
            for size in reversed(data.shape[first + 1 : old_end]):
                divisor = ONE if size is ZERO else size
                run.insert(0, ZERO if divisor is ONE else rest % divisor)
                rest = rest // divisor
            indices += [*[ZERO] * (first - old_start), rest, *run][: old_end - old_start]
        return data(*indices)

    result: Tensor = compute(sizes, element, "view")
    return result


def _permute(data: Tensor, axes: Sequence[int]) -> Tensor:
    shape = [data.shape[axis] for axis in axes]
    result: Tensor = compute(shape, lambda *at: data(*(at[place] for place in inverse(axes))), "permute")
    return result


def _prefix(data: Tensor, shape: Sequence[Any]) -> Tensor:
    result: Tensor = compute(shape, lambda *at: data(*at), "prefix")
    return result


VIEW, PERMUTE = Operator("view", _view), Operator("permute", _permute)
# The part of a buffer with spare capacity that is in use.
PREFIX = Operator("prefix", _prefix)


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes another."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def is_call(node: Expr, op: Operator) -> bool:
    """Tell whether a node is a call of an operator."""
    return isinstance(node, Call) and node.op is op


def view(value: Expr, shape: Sequence[Any]) -> Expr:
    """Return a value under another shape with as many elements."""
    if is_call(value, VIEW):
        value = value._operands[0]
    wanted = TensorType(shape, value.checked_type.dtype)
    return value if value.checked_type == wanted else VIEW(value, wanted.shape)


def _stored_runs(moved: Expr, shape: Sequence[Size]) -> list[tuple[list[int], range]]:
    """For each run of a view of a transposition, return the stored dimensions and the new ones, in stored order."""
    assert isinstance(moved, Call)
    axes, stored = list(moved.attrs.axes), moved.args[0].checked_type.shape
    cuts = itertools.pairwise(_runs(moved.checked_type.shape, shape))
    runs = [(axes[old:old_end], range(new, new_end)) for (old, new), (old_end, new_end) in cuts]
    return sorted(runs, key=lambda run: min([at for at in run[0] if stored[at] is not ONE] or run[0], default=0))


def order_of_view(moved: Expr, shape: Sequence[Size]) -> tuple[tuple[int, ...], bool]:
    """Return the order that keeps a view of a transposition nearest to what is stored, and whether elements move."""
    runs, stored = _stored_runs(moved, shape), moved._operands[0].checked_type.shape
    sources = [at for axes, _ in runs for at in axes if stored[at] is not ONE]
    return tuple(at for _, dimensions in runs for at in dimensions), sources != sorted(sources)


def view_in_order(moved: Expr, shape: Sequence[Size]) -> Expr:
    """Write a view of a transposition as a transposition of a view, in the order that `order_of_view` gives."""
    (order, moves), stored = order_of_view(moved, shape), moved._operands[0]
    if moves:
        stored = PERMUTE(stored, [at for axes, _ in _stored_runs(moved, shape) for at in axes])
    viewed = view(stored, [shape[at] for at in order])
    return viewed if list(order) == sorted(order) else PERMUTE(viewed, inverse(order))


def _viewed_first(value: Expr) -> Expr:
    if not is_call(value, VIEW) or not is_call(moved := value._operands[0], PERMUTE):
        return value
    shape = value.checked_type.shape
    return value if order_of_view(moved, shape)[1] else view_in_order(moved, shape)


def permute(value: Expr, axes: Sequence[int]) -> Expr:
    """Return a value with its dimensions in another order."""
    value = _viewed_first(value)
    if isinstance(value, Call) and value.op is PERMUTE:
        axes = [value.attrs.axes[axis] for axis in axes]
        value = value.args[0]
    return value if list(axes) == sorted(axes) else PERMUTE(value, axes)
