"""Operators that give the same elements another shape or order."""

from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import shaping
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import joined, reshaped, transposed

_BLOCKS = {"DepthToSpace": relay.nn.depth_to_space, "SpaceToDepth": relay.nn.space_to_depth}


@converter("Identity", any_value=True)
def identity(node: Node, x: Any) -> Any:
    return x


@converter("Reshape")
def reshape(node: Node, x: relay.Expr, shape: Any, *, allowzero: int = 0) -> relay.Expr:
    old = shape_of(x)
    if node.is_read(shape):
        given = shaping.read_shape(node.reader, old, shape, allowzero=bool(allowzero))
    else:
        given = node.shape(shape, "shape")
    new = [old[axis] if size == 0 and not allowzero else size for axis, size in enumerate(given)]
    return shaping.reshape(node.sizes, x, new)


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
