"""Operators that give the same elements another shape or order."""

import math
from typing import Any

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import Shape, Size, rank_of, replaced, shape_of
from tenloom.frontend.tensors import cast, joined, reshaped, transposed
from tenloom.ir import ops
from tenloom.ir.expr import Expr, constant_value
from tenloom.topi.sizes import lowest_terms

_BLOCKS = {"DepthToSpace": relay.nn.depth_to_space, "SpaceToDepth": relay.nn.space_to_depth}


@converter("Identity", any_value=True)
def identity(node: Node, x: Any) -> Any:
    return x


@relay.operator("onnx.resolve_shape")
def _resolved(shape: te.Tensor, old: Shape, allowzero: bool) -> Any:
    """Replace each 0 and -1 in a shape by the size that it stands for."""
    sizes = [shape(axis) for axis in range(constant_value(shape.shape[0]) or 0)]
    for axis, size in enumerate([] if allowzero else old[: len(sizes)]):
        sizes[axis] = ops.conditional("select", sizes[axis].equal(0), ops.cast("int64", size), sizes[axis])
    others = math.prod(ops.conditional("select", size.equal(-1), 1, size) for size in sizes)
    rest = ops.cast("int64", math.prod(old)) // te.max(others, 1)

    def element(at: Expr) -> Expr:
        size = sizes[0]
        for axis, other in list(enumerate(sizes))[1:]:
            size = ops.conditional("select", at.equal(axis), other, size)
        return ops.conditional("select", size.equal(-1), rest, size)

    return te.compute(shape.shape, element, "resolve_shape")


def _target(node: Node, old: Shape, shape: Any, allowzero: bool) -> list[Size]:
    if not node.is_read(shape):
        return node.shape(shape, "shape")
    known, read = node.reader.partial(shape), node.reader.read(_resolved(cast(shape, "int64"), old, allowzero))
    is_plain = [(isinstance(size, int) and size >= 0) or (isinstance(size, Expr) and size.is_index) for size in known]
    return [size if plain else other for size, plain, other in zip(known, is_plain, read, strict=True)]


@converter("Reshape")
def reshape(node: Node, x: relay.Expr, shape: Any, *, allowzero: int = 0) -> relay.Expr:
    old, given = shape_of(x), _target(node, shape_of(x), shape, bool(allowzero))
    purpose = f"to reshape {list(old)} to {given}"
    new = [old[axis] if size == 0 and not allowzero else size for axis, size in enumerate(given)]
    if -1 in new:
        free = new.index(-1)
        others = replaced(new, free, 1)
        node.sizes.require(0 not in others, purpose)
        dividend, divisor = lowest_terms(old, others)
        new[free] = node.sizes.simplify(dividend // divisor)
    for size in new:
        node.sizes.require(size >= 0, purpose)
    node.sizes.common(node.sizes.product(old), node.sizes.product(new), purpose)
    return reshaped(x, new)


@converter("Flatten")
def flatten(node: Node, x: relay.Expr, *, axis: int = 1) -> relay.Expr:
    shape = shape_of(x)
    cut = axis if axis == len(shape) else node.axis(axis, x)
    return reshaped(x, [node.sizes.product(shape[:cut]), node.sizes.product(shape[cut:])])


@converter("Squeeze")
def squeeze(node: Node, x: relay.Expr, axes: Any = None) -> relay.Expr:
    shape = shape_of(x)
    if axes is None:
        guesses = [node.sizes.guess(size == 1, "to keep the rank of its result") for size in shape]
        ones = [
            node.fixed(size, "size, which may be 1,") == 1 if is_one is None else is_one
            for size, is_one in zip(shape, guesses, strict=True)
        ]
        dropped = [axis for axis, is_one in enumerate(ones) if is_one]
    else:
        dropped = node.axes(axes, len(shape))
    x = node.sizes.conform(x, [1 if axis in dropped else size for axis, size in enumerate(shape)], "its input")
    return reshaped(x, [size for axis, size in enumerate(shape) if axis not in dropped])


@converter("Unsqueeze")
def unsqueeze(node: Node, x: relay.Expr, axes: Any) -> relay.Expr:
    shape, given = list(shape_of(x)), node.numbers(axes, "list of axes")
    for axis in sorted(node.axes(given, len(shape) + len(given))):
        shape.insert(axis, 1)
    return reshaped(x, shape)


@converter("Transpose")
def transpose(node: Node, x: relay.Expr, *, perm: tuple[int, ...] | None = None) -> relay.Expr:
    return transposed(x, range(rank_of(x))[::-1] if perm is None else node.axes(perm, rank_of(x)))


@converter("Concat")
def concat(node: Node, *values: relay.Expr, axis: int = 1) -> relay.Expr:
    return joined(node.sizes, values, node.axis(axis, max(values, key=rank_of)))


@converter("Expand")
def expand(node: Node, x: relay.Expr, shape: relay.Expr) -> relay.Expr:
    target = node.sizes.broadcast_shape(shape_of(x), extents(node, shape, "shape"))
    x = node.sizes.fitted(x, target)
    return x if shape_of(x) == target else relay.broadcast_to(x, target)


@converter("Tile")
def tile(node: Node, x: relay.Expr, repeats: relay.Expr) -> relay.Expr:
    counts = extents(node, repeats, "repeats")
    if len(counts) != rank_of(x):
        raise ProgramError(f"it repeats {len(counts)} axes of a tensor that has {rank_of(x)}")
    return x if all(count == 1 for count in counts) else relay.tile(x, counts)


@converter(*_BLOCKS)
def blocks(node: Node, x: relay.Expr, *, blocksize: int, mode: str = "DCR") -> relay.Expr:
    batch, channels, *space = shape_of(x)
    if node.op_type == "SpaceToDepth":
        x = node.sizes.conform(x, [batch, channels, *(size // blocksize * blocksize for size in space)], "its input")
    else:
        node.fixed(channels, "number of channels")
    return _BLOCKS[node.op_type](x, blocksize, "NCHW", mode)
