"""Operators that only move or make elements."""

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import is_fixed, shape_of
from tenloom.frontend.tensors import filled, item, part, reshaped, transposed
from tenloom.frontend.tflite import tables
from tenloom.frontend.tflite.node import Node, Value, converter
from tenloom.topi.sizes import as_size


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ProgramError(f"there is no axis {axis} among {rank}")
    return axis % rank


def _pairs(x: Value, role: str) -> list[list[int]]:
    numbers = x.vector(role)
    if len(numbers) % 2 or min(numbers, default=0) < 0:
        raise ProgramError(f"it has {role} of {numbers}, which are not pairs of counts")
    return [numbers[at : at + 2] for at in range(0, len(numbers), 2)]


@converter("RESHAPE", "Reshape")
def reshape(node: Node, x: Value, shape: Value | None = None) -> Any:
    sizes = shape.vector("a shape") if shape is not None and len(shape.shape) == 1 else list(node.options.new_shape)
    if sizes == [0] and all(size == 1 for size in x.shape):
        sizes = []  # How old converters wrote a scalar.
    if min(sizes, default=1) < -1 or (0 in sizes) != (0 in x.shape):
        raise ProgramError(f"it reshapes {list(x.shape)} to {sizes}")
    return reshaped(x.expr, sizes)


@converter("SQUEEZE", "Squeeze")
def squeeze(node: Node, x: Value) -> Any:
    return relay.squeeze(x.expr, sorted({_axis(axis, len(x.shape)) for axis in node.options.squeeze_dims}) or None)


@converter("EXPAND_DIMS")
def expand_dims(node: Node, x: Value, axis: Value) -> Any:
    return relay.expand_dims(x.expr, *axis.vector("an axis", 1))


@converter("TRANSPOSE")
def transpose(node: Node, x: Value, order: Value) -> Any:
    return transposed(x.expr, [_axis(axis, len(x.shape)) for axis in order.vector("an order", len(x.shape))])


@converter("CONCATENATION", "Concatenation")
def concatenation(node: Node, first: Value, *rest: Value) -> Any:
    def stored(x: Value) -> relay.Expr:
        same = not x.is_quantized or (x.scale, x.zero_point) == (node.scale, node.zero_point)
        return x.expr if same else tables.rescaled(node, x).values

    if node.clamp()[0] != -np.inf:
        raise UnsupportedError("with a fused activation")
    return relay.concatenate([stored(each) for each in (first, *rest)], node.options.axis)


@converter("PACK", "Pack")
def pack(node: Node, first: Value, *rest: Value) -> Any:
    return relay.stack([each.expr for each in (first, *rest)], node.options.axis)


@converter("UNPACK", "Unpack")
def unpack(node: Node, x: Value) -> Any:
    axis = _axis(node.options.axis, len(x.shape))
    if x.shape[axis] != len(node.outputs):
        raise ProgramError(f"it unpacks axis {axis} of {list(x.shape)} into {len(node.outputs)} tensors")
    return [item(x.expr, axis, index) for index in range(len(node.outputs))]


def _cut(x: Value, axis: int, sizes: list[Any]) -> list[relay.Expr]:
    if as_size(sum(sizes) - x.shape[axis]) != 0 or any(is_fixed(size) and size < 0 for size in sizes):
        raise ProgramError(f"it cuts axis {axis} of {list(x.shape)} into {sizes}")
    return [part(x.expr, axis, as_size(sum(sizes[:at])), size) for at, size in enumerate(sizes)]


@converter("SPLIT")
def split(node: Node, axis: Value, x: Value) -> Any:
    along, count = _axis(axis.vector("an axis", 1)[0], len(x.shape)), len(node.outputs)
    return _cut(x, along, [as_size(x.shape[along] // count)] * count)


@converter("SPLIT_V")
def split_v(node: Node, x: Value, sizes: Value, axis: Value) -> Any:
    along, given = _axis(axis.vector("an axis", 1)[0], len(x.shape)), sizes.vector("sizes", len(node.outputs))
    return _cut(x, along, [as_size(x.shape[along] - sum(given) - 1) if size == -1 else size for size in given])


@converter("SLICE")
def sliced(node: Node, x: Value, begin: Value, size: Value) -> Any:
    starts, counts = begin.vector("a start", len(x.shape)), size.vector("a size", len(x.shape))
    for start, count, whole in zip(starts, counts, x.shape, strict=True):
        if start < 0 or count < -1 or (is_fixed(whole) and start + max(count, 0) > whole):
            raise ProgramError(f"it takes {counts} from {starts} of the shape {list(x.shape)}")
    return relay.strided_slice(x.expr, starts, counts, slice_mode="size")


@converter("STRIDED_SLICE", "StridedSlice")
def strided_slice(node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Any:
    options, starts = node.options, begin.vector("a start")
    stops, steps = end.vector("an end", len(starts)), strides.vector("strides", len(starts))
    result, axis = x.expr, 0
    for at, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        shape, bit = shape_of(result), 1 << at
        if options.ellipsis_mask & bit:
            axis = len(shape) - sum(not options.new_axis_mask >> later & 1 for later in range(at + 1, len(starts)))
        elif options.new_axis_mask & bit:
            result, axis = relay.expand_dims(result, axis), axis + 1
        elif options.shrink_axis_mask & bit:
            size, index = shape[_axis(axis, len(shape))], 0 if options.begin_mask & bit else start
            if is_fixed(size) and not -size <= index < size:
                raise ProgramError(f"it takes the index {index} of an axis of {size}")
            result = item(result, axis, as_size(index + size) if index < 0 else index)
        else:
            first = None if options.begin_mask & bit else start
            last = None if options.end_mask & bit or options.offset else stop
            if (first, last, step) != (None, None, 1):
                result = relay.strided_slice(result, [first], [last], [step], [axis])
            if options.offset:  # The end is a distance from wherever the slice really starts, and has no mask.
                result = relay.strided_slice(result, [0], [max(-(-stop // step), 0)], [1], [axis])
            axis += 1
    return result


def _background(node: Node, x: Value) -> int:
    return node.zero_point if x.is_quantized else 0


@converter("PAD")
@converter("PADV2")
def pad(node: Node, x: Value, amounts: Value, value: Value | None = None) -> Any:
    return relay.nn.pad(x.expr, _pairs(amounts, "a padding"), _background(node, x) if value is None else value.expr)


@converter("MIRROR_PAD", "MirrorPad")
def mirror_pad(node: Node, x: Value, amounts: Value) -> Any:
    return relay.nn.mirror_pad(x.expr, _pairs(amounts, "a padding"), node.named("MirrorPadMode", node.options.mode))


@converter("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node, x: Value, block: Value, amounts: Value) -> Any:
    sizes, padding = block.vector("a block"), _pairs(amounts, "a padding")
    return relay.nn.space_to_batch_nd(x.expr, sizes, padding, _background(node, x))


@converter("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node, x: Value, block: Value, crops: Value) -> Any:
    return relay.nn.batch_to_space_nd(x.expr, block.vector("a block"), _pairs(crops, "crops"))


@converter("SPACE_TO_DEPTH", "SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Any:
    return relay.nn.space_to_depth(x.expr, node.options.block_size, "NHWC")


@converter("DEPTH_TO_SPACE", "DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Any:
    return relay.nn.depth_to_space(x.expr, node.options.block_size, "NHWC")


@converter("TILE")
def tile(node: Node, x: Value, counts: Value) -> Any:
    return relay.tile(x.expr, counts.vector("counts", len(x.shape)))


@converter("BROADCAST_TO")
def broadcast_to(node: Node, x: Value, shape: Value) -> Any:
    return relay.broadcast_to(x.expr, shape.vector("a shape"))


@converter("REVERSE_V2")
def reverse(node: Node, x: Value, axes: Value) -> Any:
    return relay.reverse(x.expr, axes.vector("axes"))


@converter("GATHER", "Gather")
def gather(node: Node, x: Value, indices: Value) -> Any:
    batch = node.options.batch_dims
    return relay.take(x.expr, indices.expr, node.options.axis, batch + len(indices.shape) * (batch < 0), "fast")


@converter("GATHER_ND")
def gather_nd(node: Node, x: Value, indices: Value) -> Any:
    last = _axis(-1, len(indices.shape))
    return relay.gather_nd(x.expr, transposed(indices.expr, [last, *range(last)]))


@converter("ONE_HOT", "OneHot")
def one_hot(node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Any:
    return relay.one_hot(indices.expr, on.expr, off.expr, *depth.vector("a depth", 1), node.options.axis, node.dtype)


@converter("SHAPE")
def shape(node: Node, x: Value) -> Any:
    return relay.Constant(np.array(x.shape, node.dtype)) if is_fixed(*x.shape) else relay.shape_of(x.expr, node.dtype)


@converter("RANK")
def rank(node: Node, x: Value) -> Any:
    return relay.Constant(np.array(len(x.shape), "int32"))


@converter("FILL")
def fill(node: Node, shape: Value, value: Value) -> Any:
    return relay.full(value.expr, shape.vector("a shape"))


@converter("ZEROS_LIKE")
def zeros_like(node: Node, x: Value) -> Any:
    return filled(x.shape, x.dtype, 0)
