"""Operators that read or write at positions held in a tensor. A position out of range is an error."""

from typing import Any

from tenloom import relay
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import rank_of, replaced, shape_of
from tenloom.frontend.tensors import filled, part, reshaped, transposed

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "mean"}


@converter("Gather")
def gather(node: Node, x: relay.Expr, indices: relay.Expr, *, axis: int = 0) -> relay.Expr:
    axis, known = node.axis(axis, x), node.known(indices)
    shape = shape_of(x)
    if known is not None and known.size:
        for index in (int(known.min()), int(known.max())):
            node.sizes.require(shape[axis] > max(index, ~index), f"to take index {index} of a size of {shape[axis]}")
        if known.size == 1:
            taken = part(x, axis, node.sizes.simplify(index if index >= 0 else shape[axis] + index), 1)
            return reshaped(taken, (*shape[:axis], *known.shape, *shape[axis + 1 :]))
    return relay.take(x, indices, axis, mode="raise")


@converter("GatherElements")
def gather_elements(node: Node, x: relay.Expr, indices: relay.Expr, *, axis: int = 0) -> relay.Expr:
    return relay.gather(x, node.axis(axis, x), indices)


def _coordinates_first(node: Node, indices: relay.Expr) -> relay.Expr:
    last = rank_of(indices) - 1
    node.fixed(shape_of(indices)[last], "number of coordinates")
    return transposed(indices, [last, *range(last)])


@converter("GatherND")
def gather_nd(node: Node, x: relay.Expr, indices: relay.Expr, *, batch_dims: int = 0) -> relay.Expr:
    indices = node.sizes.conform(indices, shape_of(x)[:batch_dims] + shape_of(indices)[batch_dims:], "indices")
    return relay.gather_nd(x, _coordinates_first(node, indices), batch_dims)


@converter("ScatterElements", "Scatter")
def scatter_elements(
    node: Node, x: relay.Expr, indices: relay.Expr, updates: relay.Expr, *, axis: int = 0, reduction: str = "none"
) -> relay.Expr:
    node.choice("reduction", reduction, *_REDUCTIONS)
    updates = node.sizes.conform(updates, shape_of(indices), "updates")
    return relay.scatter_elements(x, indices, updates, node.axis(axis, x), _REDUCTIONS[reduction])


@converter("ScatterND")
def scatter_nd(
    node: Node, x: relay.Expr, indices: relay.Expr, updates: relay.Expr, *, reduction: str = "none"
) -> relay.Expr:
    node.choice("reduction", reduction, *_REDUCTIONS)
    *places, depth = shape_of(indices)
    updates = node.sizes.conform(updates, [*places, *shape_of(x)[node.fixed(depth, "depth") :]], "updates")
    return relay.scatter_nd(x, _coordinates_first(node, indices), updates, _REDUCTIONS[reduction])


@converter("TensorScatter")
def tensor_scatter(
    node: Node, cache: relay.Expr, update: relay.Expr, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> relay.Expr:
    node.choice("mode", mode, "linear", "circular")
    axis, shape = node.axis(axis, cache), shape_of(cache)
    count = shape_of(update)[axis]
    node.sizes.require(count <= shape[axis], "for the update to fit the cache")
    update = node.sizes.conform(update, replaced(shape, axis, count), "the update")
    starts = filled(shape[:1], "int64", 0) if starts is None else node.sizes.conform(starts, shape[:1], "the indices")
    return relay.nn.update_cache(cache, update, starts, axis, mode == "circular")


@converter("ReverseSequence")
def reverse_sequence(
    node: Node, x: relay.Expr, lengths: relay.Expr, *, batch_axis: int = 1, time_axis: int = 0
) -> relay.Expr:
    lengths = node.sizes.conform(lengths, [shape_of(x)[batch_axis]], "the lengths")
    return relay.reverse_sequence(x, lengths, time_axis, batch_axis)


@converter("TopK")
def top_k(
    node: Node, x: relay.Expr, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[relay.Expr, ...]:
    """The results are always in order, which `sorted=0` allows."""
    axis, (count,) = node.axis(axis, x), extents(node, k, "count")
    size = shape_of(x)[axis]
    node.sizes.require(size >= count, f"to take {count} of {size} elements")
    both = relay.topk(x, count, axis, "both", not largest, "int64")
    return part(both[0], axis, 0, count), part(both[1], axis, 0, count)
