"""Operators that only move or make elements."""

from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.base.limits import MAX_SIZE
from tenloom.frontend import shaping
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.sizes import Size, is_fixed, replaced, shape_of
from tenloom.frontend.tensors import cast, filled, item, joined, part, stacked, transposed
from tenloom.frontend.tflite import tables
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.topi.sizes import as_size
from tenloom.topi.stages import as_subscript

_ENDLESS = 2 * MAX_SIZE


@relay.operator("positions")
def _positions(count: Size) -> Any:
    return te.compute([count], lambda i: i.astype("int64"), "positions")


@relay.operator("update_slice")
def _updated(data: te.Tensor, update: te.Tensor, starts: te.Tensor) -> Any:
    """Replace a part of a tensor. One that would reach outside is moved in."""

    def element(*at: Expr) -> Expr:
        places, inside = [], []
        for axis, (index, size, whole) in enumerate(zip(at, update.shape, data.shape, strict=True)):
            if size is not whole:
                index = index - as_subscript(te.max(te.min(starts(axis), whole - size), 0))
                inside += [index >= 0, index < size]
            places.append(index)
        return te.if_then_else(te.all(*inside, True), update(*places), data(*at))

    return te.compute(data.shape, element, "update_slice")


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ProgramError(f"there is no axis {axis} among {rank}")
    return axis % rank


def _pairs(numbers: list[Size], role: str) -> list[list[Size]]:
    if len(numbers) % 2 or any(is_fixed(number) and number < 0 for number in numbers):
        raise ProgramError(f"it has {role} of {numbers}, which are not pairs of counts")
    return [numbers[at : at + 2] for at in range(0, len(numbers), 2)]


@converter("RESHAPE", "Reshape")
def reshape(node: Node, x: Value, shape: Value | None = None) -> Any:
    if shape is None or len(shape.shape) != 1:
        sizes = list(node.options.new_shape)
    elif node.is_read(shape):
        sizes = shaping.read_shape(node.reader, x.shape, node.counted(shape, "a shape").expr, allowzero=True)
    else:
        sizes = node.numbers(shape, "a shape")
    if sizes == [0] and all(size == 1 for size in x.shape):
        sizes = []  # How old converters wrote a scalar.
    return shaping.reshape(node.sizes, x.expr, sizes)


@converter("SQUEEZE", "Squeeze")
def squeeze(node: Node, x: Value) -> Any:
    dropped = {_axis(axis, len(x.shape)) for axis in node.options.squeeze_dims}
    for size in () if dropped else filter(node.sizes.is_from_data, x.shape):
        node.sizes.require(size != 1, "to keep the rank of its result")
    x = node.fitted(x, [1 if axis in dropped else None for axis in range(len(x.shape))])
    return relay.squeeze(x.expr, sorted(dropped) or None)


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
    return joined(node.sizes, [stored(each) for each in (first, *rest)], _axis(node.options.axis, len(first.shape)))


@converter("PACK", "Pack")
def pack(node: Node, first: Value, *rest: Value) -> Any:
    return stacked(node.sizes, [each.expr for each in (first, *rest)], _axis(node.options.axis, len(first.shape) + 1))


@converter("UNPACK", "Unpack")
def unpack(node: Node, x: Value) -> Any:
    axis = _axis(node.options.axis, len(x.shape))
    if is_fixed(x.shape[axis]) and x.shape[axis] != len(node.outputs):
        raise ProgramError(f"it unpacks axis {axis} of {list(x.shape)} into {len(node.outputs)} tensors")
    x = node.fitted(x, replaced(x.shape, axis, len(node.outputs)))
    return [item(x.expr, axis, index) for index in range(len(node.outputs))]


def _cut(node: Node, x: Value, axis: int, sizes: list[Size]) -> list[relay.Expr]:
    purpose = f"to cut axis {axis} of {list(x.shape)} into {sizes}"
    for size in sizes:
        node.sizes.require(size >= 0, purpose)
    node.sizes.common(as_size(sum(sizes)), x.shape[axis], purpose)
    return [part(x.expr, axis, as_size(sum(sizes[:at])), size) for at, size in enumerate(sizes)]


@converter("SPLIT")
def split(node: Node, axis: Value, x: Value) -> Any:
    along, count = _axis(axis.vector("an axis", 1)[0], len(x.shape)), len(node.outputs)
    return _cut(node, x, along, [as_size(x.shape[along] // count)] * count)


@converter("SPLIT_V")
def split_v(node: Node, x: Value, sizes: Value, axis: Value) -> Any:
    along, given = _axis(axis.vector("an axis", 1)[0], len(x.shape)), node.numbers(sizes, "sizes", len(node.outputs))
    rest = x.shape[along] - sum(given) - 1
    return _cut(node, x, along, node.reader.named([_unless_rest(node, size, rest) for size in given]))


def _unless_rest(node: Node, size: Size, rest: Size) -> Size:
    """Return a size, unless it is -1, which stands for the rest."""
    chosen = (rest if size == -1 else size) if is_fixed(size) else ops.conditional("select", size == -1, rest, size)
    return node.sizes.simplify(chosen)


def _element(vector: Value, at: int) -> relay.Expr:
    return cast(item(vector.expr, 0, at), "int64")


@converter("SLICE")
def sliced(node: Node, x: Value, begin: Value, size: Value) -> Any:
    begin, counts = node.counted(begin, "a start", len(x.shape)), node.numbers(size, "a size", len(x.shape))
    result, starts = x.expr, node.reader.partial(begin.expr)
    for axis, (start, count, whole) in enumerate(zip(starts, counts, x.shape, strict=True)):
        if start is None and is_fixed(count) and count >= 0:
            # The start is only an index, so the result's shape stays fixed, as plain C needs.
            result = relay.take(result, _positions(count) + _element(begin, axis), axis, mode="fast")
            continue
        start = start if is_fixed(start) else node.reader.read(_element(begin, axis))[0]
        purpose, count = f"to take {counts} of the shape {list(x.shape)}", _unless_rest(node, count, whole - start)
        for condition in (start >= 0, count >= 0, start + count <= whole):
            node.sizes.require(condition, f"{purpose}, from {start} on axis {axis}")
        result = part(result, axis, start, *node.reader.named([count]))
    return result


def _strided(node: Node, x: relay.Expr, axis: int, first: Size | None, last: Size | None, step: Size) -> relay.Expr:
    """Slice one axis. A bound of None is as far as can be."""
    if all(each is None or is_fixed(each) for each in (first, last, step)) and is_fixed(shape_of(x)[axis]):
        return x if (first, last, step) == (None, None, 1) else relay.strided_slice(x, [first], [last], [step], [axis])
    endless = node.sizes.simplify(ops.conditional("select", ops.convert(step) < 0, -_ENDLESS, _ENDLESS))
    first, last = -endless if first is None else first, endless if last is None else last
    return shaping.sliced(node.reader, x, [axis], [first], [last], [step])


@converter("STRIDED_SLICE", "StridedSlice")
def strided_slice(node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Any:
    options, begin = node.options, node.counted(begin, "a start")
    (count,) = begin.shape
    end, strides = node.counted(end, "an end", count), node.counted(strides, "strides", count)

    def number(vector: Value, at: int) -> Size:
        return node.reader.read(_element(vector, at), signed=True)[0]

    result, axis = x.expr, 0
    for at, start in enumerate(node.reader.partial(begin.expr)):
        shape, bit = shape_of(result), 1 << at
        if options.ellipsis_mask & bit:
            axis = len(shape) - sum(not options.new_axis_mask >> later & 1 for later in range(at + 1, count))
        elif options.new_axis_mask & bit:
            result, axis = relay.expand_dims(result, axis), axis + 1
        elif options.shrink_axis_mask & bit:
            size, index = shape[_axis(axis, len(shape))], 0 if options.begin_mask & bit else start
            if is_fixed(index):
                node.sizes.require(size > max(index, -1 - index), f"to take the index {index} of an axis of {size}")
                result = item(result, axis, as_size(index + size) if index < 0 else index)
            else:
                result = relay.take(result, _element(begin, at), axis, mode="raise")
        else:
            first, step = None if options.begin_mask & bit else number(begin, at), number(strides, at)
            last = None if options.end_mask & bit or options.offset else number(end, at)
            result = _strided(node, result, _axis(axis, len(shape)), first, last, step)
            if options.offset:  # The end is a distance from wherever the slice really starts, and has no mask.
                result = _strided(node, result, axis, 0, node.sizes.greatest(-(-number(end, at) // step), 0), 1)
            axis += 1
    return result


@converter("DYNAMIC_UPDATE_SLICE")
def update_slice(node: Node, x: Value, update: Value, begin: Value) -> Any:
    update = node.fitted(update, [None] * len(x.shape))
    for size, whole in zip(update.shape, x.shape, strict=True):
        node.sizes.require(size <= whole, f"to put {list(update.shape)} into {list(x.shape)}")
    starts = cast(node.counted(begin, "a start", len(x.shape)).expr, "int64")
    return x.expr if 0 in update.shape else _updated(x.expr, update.expr, starts)


def _background(node: Node, x: Value) -> int:
    return node.zero_point if x.is_quantized else 0


@converter("PAD")
@converter("PADV2")
def pad(node: Node, x: Value, amounts: Value, value: Value | None = None) -> Any:
    widths = _pairs(node.numbers(amounts, "a padding", 2 * len(x.shape), signed=False), "a padding")
    return relay.nn.pad(x.expr, widths, _background(node, x) if value is None else value.expr)


@converter("MIRROR_PAD", "MirrorPad")
def mirror_pad(node: Node, x: Value, amounts: Value) -> Any:
    widths = _pairs(node.numbers(amounts, "a padding", 2 * len(x.shape), signed=False), "a padding")
    return relay.nn.mirror_pad(x.expr, widths, node.named("MirrorPadMode", node.options.mode))


@converter("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node, x: Value, block: Value, amounts: Value) -> Any:
    sizes, padding = block.vector("a block"), _pairs(amounts.vector("a padding"), "a padding")
    return relay.nn.space_to_batch_nd(x.expr, sizes, padding, _background(node, x))


@converter("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node, x: Value, block: Value, crops: Value) -> Any:
    return relay.nn.batch_to_space_nd(x.expr, block.vector("a block"), _pairs(crops.vector("crops"), "crops"))


@converter("SPACE_TO_DEPTH", "SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Any:
    return relay.nn.space_to_depth(x.expr, node.options.block_size, "NHWC")


@converter("DEPTH_TO_SPACE", "DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Any:
    return relay.nn.depth_to_space(x.expr, node.options.block_size, "NHWC")


@converter("TILE")
def tile(node: Node, x: Value, counts: Value) -> Any:
    return relay.tile(x.expr, node.numbers(counts, "counts", len(x.shape), signed=False))


@converter("BROADCAST_TO")
def broadcast_to(node: Node, x: Value, shape: Value) -> Any:
    target = tuple(node.numbers(shape, "a shape", signed=False))
    for size, wanted in zip(x.shape[::-1], target[::-1], strict=False):
        node.sizes.require(te.any(size == wanted, size == 1), f"to broadcast {list(x.shape)} to {list(target)}")
    return relay.broadcast_to(node.sizes.fitted(x.expr, target) if len(target) >= len(x.shape) else x.expr, target)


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
    (count,) = node.numbers(depth, "a depth", 1, signed=False)
    return relay.one_hot(indices.expr, on.expr, off.expr, count, node.options.axis, node.dtype)


@converter("SHAPE")
def shape(node: Node, x: Value) -> Any:
    return tensor_of(x.shape, (len(x.shape),), node.dtype)


@converter("RANK")
def rank(node: Node, x: Value) -> Any:
    return relay.Constant(np.array(len(x.shape), "int32"))


@converter("FILL")
def fill(node: Node, shape: Value, value: Value) -> Any:
    return relay.full(value.expr, node.numbers(shape, "a shape", signed=False))


@converter("ZEROS_LIKE")
def zeros_like(node: Node, x: Value) -> Any:
    return filled(x.shape, x.dtype, 0)


@converter("RANGE")
def range_(node: Node, start: Value, limit: Value, delta: Value) -> Any:
    need_dtype(start, "int32", "int64", "float32")
    ends = [node.fitted(each, ()) for each in (start, limit, delta)]
    first, last, step = (each.expr for each in ends)
    if start.dtype == "float32":
        # LiteRT divides in float32, so that 0.7 goes into 7 ten times.
        (count,) = node.reader.read(_float_count(first, last, step))
        return cast(cast(_positions(count), "float64") * cast(step, "float64") + cast(first, "float64"), "float32")
    if node.is_read(delta) or not is_fixed(stride := node.numbers(delta, "a step")[0]) or not stride:
        return shaping.range_from_data(node.reader, first, last, step)
    (origin,), (end,) = node.numbers(start, "a start"), node.numbers(limit, "a limit")
    distance = node.sizes.greatest(end - origin if stride > 0 else origin - end, 0)
    return (
        cast(_positions(*node.reader.named([(distance + abs(stride) - 1) // abs(stride)])), start.dtype) * step + first
    )


@relay.operator("tflite.range_length")
def _float_count(start: te.Tensor, limit: te.Tensor, delta: te.Tensor) -> Any:
    """-1, which no size is, if there is no such range."""

    def length() -> Any:
        steps = te.ceil((limit() - start()) / delta())
        return te.if_then_else(te.abs(steps) < 2.0**62, te.max(steps, 0.0), -1.0).astype("int64")

    return te.compute((), length, "range_length")


@converter("DENSIFY")
def densify(node: Node, x: Value) -> Any:
    return x.expr  # The reader has made it dense.
