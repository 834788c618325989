"""Operators that give the same elements another shape or order."""

from collections.abc import Sequence
from typing import Any

import torch

from tenloom import relay, te
from tenloom.frontend.pytorch.aten.node import Call, Node, axis_of, converter
from tenloom.frontend.pytorch.aten.tensors import dtype_name
from tenloom.frontend.sizes import Shape, Size, rank_of, shape_of
from tenloom.frontend.tensors import cast, joined, reshaped, stacked, transposed
from tenloom.topi.stages import define


@converter("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "resolve_conj", "resolve_neg")
def identity(node: Node, x: relay.Expr) -> relay.Expr:
    return x


@converter(
    "view.default", "_unsafe_view", "reshape", "_reshape_alias", "view_as", "reshape_as", "flatten.using_ints",
    "unflatten.int", "unsqueeze", "squeeze",
)  # fmt: skip
def reshape(node: Node, x: relay.Expr, *arguments: Any) -> relay.Expr:
    old, new = shape_of(x), node.shape
    node.sizes.common(node.sizes.product(old), node.sizes.product(new), f"to reshape {list(old)} to {list(new)}")
    if node.name == "squeeze":
        dims = range(len(old)) if not arguments else [arguments[0]] if isinstance(arguments[0], int) else arguments[0]
        for size in (old[dim] for dim in dims if old and not isinstance(old[dim], int)):
            node.sizes.require(size != 1, "to keep the rank of its result")
    return reshaped(x, new)


def _changes_width(call: Call) -> str | None:
    is_plain = call["self"].element_size() == call.result.element_size() and torch.bool not in (
        call["self"].dtype,
        call.result.dtype,
    )
    return (
        None
        if is_plain
        else f"viewing {dtype_name(call['self'].dtype)} as {dtype_name(call.result.dtype)} is not supported"
    )


@converter("view.dtype", refuses=_changes_width)
def reinterpret(node: Node, x: relay.Expr) -> relay.Expr:
    return relay.reinterpret(x, node.dtype)


@converter("permute")
def permute(node: Node, x: relay.Expr, dims: Sequence[int]) -> relay.Expr:
    return transposed(x, [axis_of(dim, x) for dim in dims])


@converter("transpose.int", "t")
def transpose(node: Node, x: relay.Expr, first: int = 0, second: int = -1) -> relay.Expr:
    a, b = axis_of(first, x), axis_of(second, x)
    return transposed(x, [b if axis == a else a if axis == b else axis for axis in range(rank_of(x))])


@converter("expand", "expand_as")
def expand(node: Node, x: relay.Expr, *_: Any, **__: Any) -> relay.Expr:
    return node.expanded(x, node.shape)


@converter("repeat")
def repeat(node: Node, x: relay.Expr, counts: Sequence[Size]) -> relay.Expr:
    x = reshaped(x, [*[1] * (len(counts) - rank_of(x)), *shape_of(x)])
    if all(count == 1 or size == 1 for count, size in zip(counts, shape_of(x), strict=True)):
        return node.expanded(x, node.shape)
    return relay.tile(x, counts)


@converter("cat")
def concatenate(node: Node, values: Sequence[relay.Expr], dim: int) -> relay.Expr:
    return joined(node.sizes, [cast(x, node.dtype) for x in values], dim % node.result.ndim)


@converter("stack")
def stack(node: Node, values: Sequence[relay.Expr], dim: int) -> relay.Expr:
    return stacked(node.sizes, [cast(x, node.dtype) for x in values], dim % node.result.ndim)


@converter("flip")
def flip(node: Node, x: relay.Expr, dims: Sequence[int]) -> relay.Expr:
    for dim in dims if rank_of(x) else ():
        x = relay.reverse(x, axis_of(dim, x))
    return x


@converter("pixel_shuffle")
def pixel_shuffle(node: Node, x: relay.Expr, factor: int) -> relay.Expr:
    *batch, channels, height, width = shape_of(x)
    images = reshaped(x, [node.sizes.product(batch), channels, height, width])
    return reshaped(relay.nn.depth_to_space(images, factor, "NCHW", "CRD"), node.shape)


@relay.operator("strided")
def _strided(data: te.Tensor, shape: Shape, strides: Shape, offset: Size) -> te.Tensor:
    return define(
        shape, lambda at: data(sum((i * step for i, step in zip(at, strides, strict=True)), offset)), "strided"
    )


def _memory_order(example: torch.Tensor) -> list[int] | None:
    """Return the axes from the outermost in memory, if the tensor fills its storage from the start."""
    known = torch.fx.experimental.symbolic_shapes.statically_known_true
    left, order, stride = [axis for axis in range(example.ndim) if not known(example.shape[axis] == 1)], list[int](), 1
    while left:
        axis = next((axis for axis in left if known(example.stride(axis) == stride)), None)
        if axis is None:
            return None
        left.remove(axis)
        order.insert(0, axis)
        stride = stride * example.shape[axis]
    fills = known(example.untyped_storage().nbytes() == stride * example.element_size())
    return [*(axis for axis in range(example.ndim) if axis not in order), *order] if fills else None


def _is_of_a_part(call: Call) -> str | None:
    return (
        None if _memory_order(call["self"]) is not None else "a view of part of a tensor is not supported as its input"
    )


@converter("as_strided", refuses=_is_of_a_part)
def as_strided(node: Node, x: relay.Expr, shape: Shape, strides: Shape, offset: Size | None) -> relay.Expr:
    memory = reshaped(transposed(x, _memory_order(node["self"]) or ()), [node.sizes.product(shape_of(x))])
    return _strided(memory, shape, strides, 0 if offset is None else offset)


@relay.operator("diagonal")
def _diagonal(data: te.Tensor, offset: int, shape: Shape) -> te.Tensor:
    return define(shape, lambda at: data(*at[:-1], at[-1] + max(-offset, 0), at[-1] + max(offset, 0)), "diagonal")


@converter("diagonal")
def diagonal(node: Node, x: relay.Expr, offset: Any, *dims: int) -> relay.Expr:
    axes = [axis_of(dim, x) for dim in dims]
    matrices = transposed(x, [*(axis for axis in range(rank_of(x)) if axis not in axes), *axes])
    return _diagonal(matrices, node.fixed(offset, "offset"), node.shape)
