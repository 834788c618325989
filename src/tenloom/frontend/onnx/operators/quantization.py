"""Quantised tensors, and products of integers."""

from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.arithmetic import as_computable
from tenloom.frontend.onnx.operators.convolution import conv
from tenloom.frontend.onnx.operators.linear import matmul
from tenloom.frontend.sizes import dtype_of, rank_of, replaced, shape_of
from tenloom.frontend.tensors import along, cast, part, reshaped, scalar_like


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


def _saturated(x: relay.Expr, zero: relay.Expr | None, dtype: str) -> relay.Expr:
    """Round to the nearest even integer, add a zero point, and keep the result within a dtype."""
    if dtype not in dtypes.INTEGERS:
        raise UnsupportedError(f"quantising to {dtype} is not supported")
    whole = relay.round(cast(x, dtypes.promote(dtype_of(x), "float32")))
    shifted = whole if zero is None else whole + cast(zero, dtype_of(whole))
    return cast(relay.clip(shifted, *dtypes.integer_range(dtype)), dtype)


@converter("QuantizeLinear")
def quantize(
    node: Node,
    x: relay.Expr,
    scale: relay.Expr,
    zero: relay.Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # It concerns only 8-bit floats, which are refused.
) -> relay.Expr:
    dtype = node.dtype(output_dtype) if output_dtype else "uint8" if zero is None else dtype_of(zero)
    working = node.dtype(precision) if precision else dtype_of(scale) if dtype_of(scale) in dtypes.FLOATS else "float64"
    ratio = cast(x, working) / cast(_spread(node, scale, x, axis, block_size), working)
    return _saturated(ratio, None if zero is None else _spread(node, zero, x, axis, block_size), dtype)


@converter("DequantizeLinear", any_value=True)
def dequantize(
    node: Node, x: Any, scale: Any, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> relay.Expr:
    x, scale = as_computable(x), as_computable(scale)
    if zero is not None:
        wide = "float32" if dtype_of(x) in dtypes.FLOATS else "int32"
        x = cast(x, wide) - cast(_spread(node, as_computable(zero), x, axis, block_size), wide)
    result = cast(x, "float32") * cast(_spread(node, scale, x, axis, block_size), "float32")
    return cast(result, node.dtype(output_dtype) if output_dtype else dtype_of(scale))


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


def _centered(node: Node, x: relay.Expr, zero: relay.Expr | None, axis: int) -> relay.Expr:
    if zero is None:
        return cast(x, "int32")
    return relay.subtract(*node.sizes.aligned(cast(x, "int32"), cast(_by_line(node, zero, x, axis), "int32")))


@converter("MatMulInteger")
def matmul_integer(node: Node, a: relay.Expr, b: relay.Expr, a_zero: Any = None, b_zero: Any = None) -> relay.Expr:
    return matmul(node, _centered(node, a, a_zero, -2), _centered(node, b, b_zero, -1))


@converter("ConvInteger")
def conv_integer(
    node: Node, x: relay.Expr, w: relay.Expr, x_zero: Any = None, w_zero: Any = None, **attributes: Any
) -> relay.Expr:
    return conv(node, _centered(node, x, x_zero, 1), _centered(node, w, w_zero, 0), **attributes)


def _requantized(node: Node, total: relay.Expr, scales: list[relay.Expr], zero: relay.Expr) -> relay.Expr:
    total, first, second, own, zero_point = node.sizes.aligned(*(cast(x, "float32") for x in (total, *scales, zero)))
    return _saturated(total * (first * second / own), zero_point, dtype_of(zero))


@converter("QLinearMatMul")
def quantized_matmul(node: Node, *inputs: relay.Expr) -> relay.Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = matmul_integer(node, a, b, a_zero, b_zero)
    scales = [_by_line(node, a_scale, a, -2), _by_line(node, b_scale, b, -1), _by_line(node, scale, total, -2)]
    return _requantized(node, total, scales, _by_line(node, zero, total, -2))


@converter("QLinearConv")
def quantized_conv(node: Node, *inputs: relay.Expr, **attributes: Any) -> relay.Expr:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv(node, _centered(node, x, x_zero, 1), _centered(node, w, w_zero, 0), *bias, **attributes)
    scales = [_spread(node, each, total, 1) for each in (x_scale, w_scale, scale)]
    return _requantized(node, total, scales, _spread(node, zero, total, 1))
