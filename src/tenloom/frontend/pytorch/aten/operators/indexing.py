"""Operators that read or write at positions held in a tensor. Only `x[i]` counts a negative one from the end."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay, te
from tenloom.frontend import selections
from tenloom.frontend.pytorch.aten.node import Call, Node, axis_of, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import Shape, Size, dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import cast, filled, item, reshaped, scalar_like, stacked, transposed, window
from tenloom.ir import ops
from tenloom.relay.passes.movement import inverse
from tenloom.topi.stages import checked_index, mapped

_REDUCTIONS = {
    None: "update", "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min",
    "mean": "mean",
}  # fmt: skip


@relay.operator("checked_indices")
def _checked(indices: te.Tensor, size: Size) -> te.Tensor:
    fault = "an index is negative, or past the end of its dimension"
    return mapped(indices, lambda index: ops.as_data(checked_index(index, size, fault), "int64"), "checked_indices")


def _at_least_vector(x: relay.Expr) -> relay.Expr:
    return reshaped(x, shape_of(x) or [1])


def _flat(node: Node, x: relay.Expr) -> relay.Expr:
    return reshaped(x, [node.sizes.product(shape_of(x))])


@converter("embedding")
def embedding(node: Node, table: relay.Expr, indices: relay.Expr, *_: Any) -> relay.Expr:
    return relay.take(table, indices, 0, mode="fast")


@converter("index_select")
def index_select(node: Node, x: relay.Expr, dim: int, indices: relay.Expr) -> relay.Expr:
    return reshaped(
        relay.take(_at_least_vector(x), _at_least_vector(indices), axis_of(dim, x), mode="fast"), node.shape
    )


@converter("gather")
def gather(node: Node, x: relay.Expr, dim: int, indices: relay.Expr, *, sparse_grad: bool) -> relay.Expr:
    x, axis = _at_least_vector(x), axis_of(dim, x)
    return reshaped(relay.gather(x, axis, _checked(_at_least_vector(indices), shape_of(x)[axis])), shape_of(indices))


def _excludes_self(call: Call) -> str | None:
    is_mean = call["reduce"] == "mean" and call["include_self"] is False
    return "a mean with include_self=False is not supported" if is_mean else None


@converter("scatter", "scatter_add", "scatter_reduce", refuses=_excludes_self)
def scatter(
    node: Node,
    x: relay.Expr,
    dim: int,
    indices: relay.Expr,
    source: Any,
    reduce: Any = None,
    *,
    include_self: bool = True,
) -> relay.Expr:
    if 0 in shape_of(indices):
        return x
    reduction = "add" if node.name == "scatter_add" else _REDUCTIONS[reduce]
    data, axis, source = _at_least_vector(x), axis_of(dim, x), as_tensor(source, node.dtype)
    indices = _checked(_at_least_vector(indices), shape_of(data)[axis])
    shape = shape_of(indices)
    if rank_of(source) and shape_of(source) != shape:
        source = window(source, [0] * len(shape), [1] * len(shape), shape)
    source = node.expanded(source, shape)
    if not include_self:  # Any of the terms will do to start a maximum or a minimum.
        first = source if reduction in ("max", "min") else filled(shape, node.dtype, int(reduction == "mul"))
        data = relay.scatter_elements(data, indices, first, axis, "update")
    return reshaped(relay.scatter_elements(data, indices, source, axis, reduction), shape_of(x))


class _Subscript:
    """The tensors in `x[...]`, with each mask as the positions that it selects."""

    def __init__(self, node: Node, x: relay.Expr, indices: Sequence[Any]) -> None:
        found: list[relay.Expr | None] = []
        for each in indices:
            if each is not None and dtype_of(each) in ("bool", "uint8"):
                mask = node.sizes.conform(each, shape_of(x)[len(found) :][: rank_of(each)], "its mask")
                positions = selections.nonzero(node.reader, mask)
                found += [item(positions, 0, axis) for axis in range(rank_of(each))]
            else:
                found.append(each)
        self.axes = [axis for axis, each in enumerate(found) if each is not None]
        self.indices = node.sizes.aligned(*(each for each in found if each is not None))
        self.shape: Shape = node.sizes.broadcast_shape(*map(shape_of, self.indices))
        self.order = [*self.axes, *(axis for axis in range(rank_of(x)) if axis not in self.axes)]
        # The new axes come first, unless the indexed ones are neighbours, whose place they then take.
        count, rank = len(self.shape), len(self.shape) + rank_of(x) - len(self.axes)
        before = self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0
        self.result_order = [*range(count, count + before), *range(count), *range(count + before, rank)]


@converter("index.Tensor", "_unsafe_index")
def index(node: Node, x: relay.Expr, indices: Sequence[Any]) -> relay.Expr:
    at = _Subscript(node, x, indices)
    if len(at.axes) == 1:
        return relay.take(x, at.indices[0], at.axes[0], mode="raise")
    return transposed(relay.adv_index([transposed(x, at.order), *at.indices]), at.result_order)


@converter("index_put", "_unsafe_index_put")
def index_put(node: Node, x: relay.Expr, indices: Sequence[Any], values: relay.Expr, accumulate: bool) -> relay.Expr:
    values, given = cast(values, node.dtype), [each for each in indices if each is not None]
    if len(given) == 1 and dtype_of(given[0]) == "bool" and all(size == 1 for size in shape_of(values)):
        after = rank_of(x) - indices.index(given[0]) - rank_of(given[0])
        mask, value = reshaped(given[0], [*shape_of(given[0]), *[1] * after]), reshaped(values, ())
        return relay.where(*node.sizes.aligned(mask, x + value if accumulate else value, x))
    at = _Subscript(node, x, indices)
    data = transposed(x, at.order)
    shape = [*at.shape, *shape_of(data)[len(at.axes) :]]
    values = reshaped(values, shape_of(values)[max(rank_of(values) - len(shape), 0) :])
    updates = transposed(node.expanded(values, [shape[axis] for axis in at.result_order]), inverse(at.result_order))
    places = stacked(node.sizes, [node.expanded(cast(each, "int64"), at.shape) for each in at.indices], 0)
    return transposed(relay.scatter_nd(data, places, updates, "add" if accumulate else "update"), inverse(at.order))


@converter("nonzero")
def nonzero(node: Node, x: relay.Expr) -> relay.Expr:
    positions = transposed(selections.nonzero(node.reader, x), [1, 0])
    return positions if rank_of(x) else filled([shape_of(positions)[0], 0], "int64", 0)


@converter("masked_select")
def masked_select(node: Node, x: relay.Expr, mask: relay.Expr) -> relay.Expr:
    shape = node.sizes.broadcast_shape(shape_of(x), shape_of(mask))
    x, mask = (_flat(node, node.expanded(each, shape)) for each in (x, mask))
    return relay.take(x, item(selections.nonzero(node.reader, mask), 0, 0), 0, mode="fast")


@converter("masked_scatter")
def masked_scatter(node: Node, x: relay.Expr, mask: relay.Expr, source: relay.Expr) -> relay.Expr:
    if 0 in shape_of(source):
        return node.expanded(x, node.shape)
    x, mask = (_flat(node, node.expanded(each, node.shape)) for each in (x, mask))
    counts = relay.cumsum(cast(mask, "int64"), 0, exclusive=True)
    taken = relay.take(_flat(node, source), relay.where(mask, counts, scalar_like(counts, 0)), 0, mode="fast")
    return reshaped(relay.where(mask, taken, x), node.shape)
