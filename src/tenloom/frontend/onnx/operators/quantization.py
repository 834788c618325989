"""Quantized tensors, and products of integers."""

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.layers import multiplicable, with_bias
from tenloom.frontend.onnx.narrow import as_computable, converted, element_dtype
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.windows import window_of
from tenloom.frontend.sizes import dtype_of, is_fixed, rank_of, replaced, shape_of
from tenloom.frontend.tensors import along, cast, part, reshaped, scalar_like
from tenloom.relay.narrow import Blocks, NarrowConstant
from tenloom.relay.qnn import products, scaling

_BYTES = ("int8", "uint8")
_STORED = (*_BYTES, "int16", "uint16")
_INTEGER_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}


def _fixed_encoding(node: Node, x: relay.Expr, scale: Any, zero: Any, axis: int) -> tuple[Any, Any] | None:
    """Return a scale and a zero point as arrays that broadcast to a tensor, if `relay.qnn` can take them."""
    given = [each for each in (scale, zero) if each is not None]
    if not all(isinstance(each, relay.Constant) and rank_of(each) <= 1 and shape_of(each) != (0,) for each in given):
        return None
    arrays = [scale.numpy(), np.array(0) if zero is None else zero.numpy()]
    if dtype_of(scale) != "float32" or arrays[1].dtype.kind not in "iu" or not np.all(arrays[0] > 0):
        return None
    if any(each.size > 1 for each in arrays):
        axis = node.axis(axis, x)
        if not is_fixed(shape_of(x)[axis]) or any(each.size not in (1, shape_of(x)[axis]) for each in arrays):
            return None
        arrays = [each.reshape(-1, *[1] * (rank_of(x) - 1 - axis)) for each in arrays]
    return (arrays[0], arrays[1]) if np.isfinite(arrays[0]).all() else None


def _spread(node: Node, parameter: relay.Expr, x: relay.Expr, axis: int, block_size: int = 0) -> relay.Expr:
    """Shape a scale or a zero point, which is one number, one for each index of an axis or one for each block."""
    if all(size == 1 for size in shape_of(parameter)):
        return reshaped(parameter, ())
    axis, shape = node.axis(axis, x), shape_of(x)
    if not block_size:
        return along(node.sizes.conform(parameter, [shape[axis]], "a scale or zero point"), axis, len(shape))
    blocks = replaced(shape, axis, (shape[axis] + block_size - 1) // block_size)
    repeated = relay.repeat(node.sizes.conform(parameter, blocks, "a scale or zero point"), block_size, axis)
    return part(repeated, axis, 0, shape[axis])


def _saturated(x: relay.Expr, zero: relay.Expr | None, dtype: str) -> Any:
    """Round to the nearest even integer, add a zero point, and keep the result within a dtype."""
    if dtype not in (*dtypes.INTEGERS, *dtypes.NARROW_INTEGERS):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    whole = relay.round(cast(x, dtypes.promote(dtype_of(x), "float32")))
    shifted = whole if zero is None else whole + cast(zero, dtype_of(whole))
    return converted(relay.clip(shifted, *dtypes.integer_range(dtype)), dtype)


@converter("QuantizeLinear", any_value=True)
def quantize(
    node: Node,
    x: relay.Expr,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = "uint8" if zero is None else element_dtype(zero)
    dtype = node.dtype(output_dtype, may_be_narrow=True) if output_dtype else dtype
    x, scale, zero = as_computable(x), as_computable(scale), None if zero is None else as_computable(zero)
    working = node.dtype(precision) if precision else dtype_of(scale) if dtype_of(scale) in dtypes.FLOATS else "float64"
    fixed = None if block_size else _fixed_encoding(node, x, scale, zero, axis)
    if fixed is not None and dtype in _STORED and dtype_of(x) == working == "float32":
        return relay.qnn.quantize(x, relay.qnn.Encoding(*fixed, dtype), "even").values
    ratio = cast(x, working) / cast(_spread(node, scale, x, axis, block_size), working)
    zero = None if zero is None else _spread(node, zero, x, axis, block_size)
    if dtype in dtypes.NARROW_BITS and dtype not in dtypes.NARROW_INTEGERS:
        return converted(ratio if zero is None else ratio + cast(zero, working), dtype, bool(saturate))
    return _saturated(ratio, zero, dtype)


@converter("DequantizeLinear", any_value=True)
def dequantize(
    node: Node, x: Any, scale: Any, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> relay.Expr:
    bits, x, scale = _INTEGER_BITS.get(element_dtype(x), 0), _as_stored(x), as_computable(scale)
    zero, dtype = None if zero is None else _as_stored(zero), node.dtype(output_dtype) if output_dtype else None
    fixed = None if block_size else _fixed_encoding(node, x, scale, zero, axis)
    is_packed = 0 < bits < 8 and isinstance(x, relay.Constant)
    if fixed is not None and dtype_of(x) in (*_STORED, "int32") and not is_packed:
        return cast(relay.qnn.dequantize(relay.qnn.Quantized(x, *fixed)), dtype or "float32")
    return cast(dequantized(node, x, bits, scale, zero, axis, block_size), dtype or dtype_of(scale))


def _as_stored(value: Any) -> relay.Expr:
    """Return a tensor, with a constant of unsigned narrow integers still unsigned."""
    computable = as_computable(value)
    if isinstance(computable, relay.Constant) and element_dtype(value) in ("uint2", "uint4"):
        return relay.Constant(computable.numpy().view("uint8"))
    return computable


def dequantized(node: Node, x: Any, bits: int, scale: Any, zero: Any, axis: int, block_size: int) -> relay.Expr:
    """Return (x - zero) * scale in float32. Constant integers of some `bits` stay so narrow."""
    scales = _spread(node, scale, x, axis, block_size)
    zeros = None if zero is None else _spread(node, zero, x, axis, block_size)
    if bits and all(isinstance(each, relay.Constant | None) for each in (x, scale, zero)):
        values, arrays = x.numpy(), [scale.numpy(), np.zeros((), "uint8") if zero is None else zero.numpy()]
        at, size = (node.axis(axis, x), block_size) if max(each.size for each in arrays) > 1 else (0, 0)
        if Blocks.hold(values, arrays[1]):
            along_axis = (-1, *[1] * (values.ndim - 1 - at))
            first, second = (each if size and each.size > 1 else each.reshape(along_axis) for each in arrays)
            return NarrowConstant(Blocks.of(values, bits, first, second, at, size))
    if zeros is not None:
        wide = "float32" if {dtype_of(x), dtype_of(zeros)} & set(dtypes.FLOATS) else "int32"
        x = cast(x, wide) - cast(zeros, wide)
    return cast(x, "float32") * cast(scales, "float32")


@converter("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: relay.Expr) -> tuple[relay.Expr, ...]:
    zero = scalar_like(x, 0)
    low, high = relay.minimum(relay.min(x), zero), relay.maximum(relay.max(x), zero)
    scale = relay.where(relay.equal(low, high), scalar_like(x, 1), (high - low) / scalar_like(x, 255))
    point = _saturated(-low / scale, None, "uint8")
    return _saturated(x / scale, point, "uint8"), scale, point


def _by_line(node: Node, parameter: relay.Expr, matrix: relay.Expr, axis: int) -> relay.Expr:
    """Shape a parameter of a matrix, which as a vector is one number for each row or each column."""
    return _spread(node, parameter, matrix, axis) if rank_of(parameter) <= 1 else parameter


def _zero_point(node: Node, x: relay.Expr, zero: relay.Expr | None, axis: int) -> relay.Expr:
    if dtype_of(x) not in _BYTES:
        raise UnsupportedError(f"it multiplies {dtype_of(x)}, and only int8 and uint8 are supported")
    return scalar_like(x, 0) if zero is None else node.sizes.aligned(x, _by_line(node, zero, x, axis))[1]


@converter("MatMulInteger")
def matmul_integer(node: Node, a: relay.Expr, b: relay.Expr, a_zero: Any = None, b_zero: Any = None) -> relay.Expr:
    a, b = multiplicable(node.sizes, a, b)
    return products.integer_matmul(a, b, _zero_point(node, a, a_zero, -2), _zero_point(node, b, b_zero, -1))


def _centered(node: Node, x: relay.Expr, zero: relay.Expr | None, axis: int) -> relay.Expr:
    """Return integers less their zero point, in the narrowest dtype that is known to hold them."""
    point = _zero_point(node, x, zero, axis)
    known = node.known(point)
    if known is not None and isinstance(x, relay.Constant):
        return products.symmetric(relay.qnn.Quantized(x, 1, known))
    return x if known is not None and not known.any() else cast(x, "int16") - cast(point, "int16")


def _convolved(node: Node, data: Any, weights: Any, bias: relay.Expr | None, attributes: dict[str, Any]) -> relay.Expr:
    """The data is multiplied as it is stored, and what its zero point adds to each sum is taken off afterwards."""
    (x, x_zero), (w, w_zero) = data, weights
    (_, channels, *kernel), groups = shape_of(w), attributes.pop("group", 1)
    window = window_of(node, kernel, attributes)
    x = node.sizes.conform(x, replaced(shape_of(x), 1, channels * groups), "its input")
    filters, zero = _centered(node, w, w_zero, 0), _zero_point(node, x, x_zero, 1)
    if rank_of(zero):
        x, zero = _centered(node, x, x_zero, 1), relay.const(0, "int16")
    geometry = window.strides, window.padding_of(node, x), window.dilations, groups, window.layout
    known = node.known(zero)
    point = zero if known is None else known.item()
    sums = products.integer_conv(x, filters, point, *geometry)
    bias = None if bias is None else node.sizes.conform(bias, shape_of(w)[:1], "the bias")
    return with_bias(node.sizes, sums, products.adjusted_bias(filters, range(1, rank_of(w)), point, bias, "int32"))


@converter("ConvInteger")
def conv_integer(
    node: Node, x: relay.Expr, w: relay.Expr, x_zero: Any = None, w_zero: Any = None, **attributes: Any
) -> relay.Expr:
    return _convolved(node, (x, x_zero), (w, w_zero), None, attributes)


def requantized(node: Node, total: relay.Expr, scales: list[relay.Expr], zero: relay.Expr) -> relay.Expr:
    """Bring sums from the product of two scales to a third, and a zero point."""
    if dtype_of(zero) not in _STORED:
        raise UnsupportedError(f"quantizing to {dtype_of(zero)} is not supported")
    total, first, second, own, zero = node.sizes.aligned(total, *(cast(each, "float32") for each in scales), zero)
    return scaling.requantize_float32(total, first * second / own, zero, dtype_of(zero))


@converter("QLinearMatMul")
def quantized_matmul(node: Node, *inputs: relay.Expr) -> relay.Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = matmul_integer(node, a, b, a_zero, b_zero)
    scales = [_by_line(node, a_scale, a, -2), _by_line(node, b_scale, b, -1), _by_line(node, scale, total, -2)]
    return requantized(node, total, scales, _by_line(node, zero, total, -2))


@converter("QLinearConv")
def quantized_conv(node: Node, *inputs: relay.Expr, **attributes: Any) -> relay.Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = _convolved(node, (x, x_zero), (w, w_zero), next(iter(bias), None), attributes)
    scales = [_spread(node, each, total, 1) for each in (x_scale, w_scale, scale)]
    return requantized(node, total, scales, _spread(node, zero, total, 1))
