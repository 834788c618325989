"""The quantized operators that ONNX Runtime's quantizer writes.

Most are a standard operator between `DequantizeLinear` and `QuantizeLinear`, which a graph pass takes into integers.
"""

from dataclasses import replace
from typing import Any

from tenloom import relay
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators import quantization
from tenloom.frontend.onnx.operators.microsoft.domain import DOMAIN, standard
from tenloom.frontend.onnx.operators.quantization import dequantize, matmul_integer, quantize, requantized
from tenloom.frontend.sizes import dtype_of, rank_of
from tenloom.frontend.tensors import cast, scalar_like, transposed

converter("QuantizeLinear", domain=DOMAIN, any_value=True)(quantize)
converter("DequantizeLinear", domain=DOMAIN, any_value=True)(dequantize)


def _standard(node: Node, *inputs: relay.Expr, **attributes: Any) -> relay.Expr:
    """Apply the standard operator that a QLinear one is named after."""
    result: relay.Expr = standard(node, node.op_type.removeprefix("QLinear"), *inputs, opset=node.opset, **attributes)
    return result


def _stored(node: Node, real: relay.Expr, scale: relay.Expr, zero: relay.Expr | None, like: relay.Expr) -> Any:
    return quantize(node, real, scale, scalar_like(like, 0) if zero is None else zero)


def _channels_first(x: relay.Expr, channels_last: int) -> relay.Expr:
    return transposed(x, [0, rank_of(x) - 1, *range(1, rank_of(x) - 1)]) if channels_last else x


def _channels_back(x: relay.Expr, channels_last: int) -> relay.Expr:
    return transposed(x, [0, *range(2, rank_of(x)), 1]) if channels_last else x


@converter("QLinearAdd", "QLinearMul", domain=DOMAIN)
def binary(node: Node, *inputs: Any) -> Any:
    a, b, (scale, *zero) = inputs[:3], inputs[3:6], inputs[6:]
    real = _standard(replace(node, opset=13), dequantize(node, *a), dequantize(node, *b))
    return _stored(node, real, scale, next(iter(zero), None), a[0])


@converter("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool", domain=DOMAIN)
def unary(
    node: Node, x: relay.Expr, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None, **attributes: Any
) -> relay.Expr:
    channels_last = attributes.pop("channels_last", 0) if node.op_type.endswith("Pool") else 0
    real = _standard(node, dequantize(node, _channels_first(x, channels_last), x_scale, x_zero), **attributes)
    return _channels_back(_stored(node, real, scale, zero, x), channels_last)


@converter("QLinearSoftmax", domain=DOMAIN)
def softmax(node: Node, *inputs: Any, opset: int, axis: int = -1) -> relay.Expr:
    return unary(replace(node, opset=opset), *inputs, axis=axis)


@converter("QLinearConcat", domain=DOMAIN)
def concat(node: Node, scale: relay.Expr, zero: relay.Expr, *parts: Any, axis: int) -> relay.Expr:
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return _standard(node, *(quantize(node, dequantize(node, *each), scale, zero) for each in triples), axis=axis)


@converter("QLinearWhere", domain=DOMAIN)
def where(node: Node, condition: relay.Expr, *inputs: Any) -> Any:
    x, y, (scale, zero) = inputs[:3], inputs[3:6], inputs[6:]
    return quantize(node, _standard(node, condition, dequantize(node, *x), dequantize(node, *y)), scale, zero)


@converter("QLinearConv", domain=DOMAIN)
def conv(node: Node, x: relay.Expr, *rest: Any, channels_last: int = 0, **attributes: Any) -> relay.Expr:
    result = quantization.quantized_conv(node, _channels_first(x, channels_last), *rest, **attributes)
    return _channels_back(result, channels_last)


@converter("QGemm", domain=DOMAIN)
def gemm(node: Node, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> relay.Expr:
    given: list[Any] = [*inputs, *[None] * (9 - len(inputs))]
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = given
    a, b = (transposed(x, [1, 0] if turned else [0, 1]) for x, turned in ((a, transA), (b, transB)))
    total = matmul_integer(node, a, b, a_zero, b_zero)
    total = total if bias is None else relay.add(*node.sizes.aligned(total, bias))
    scales = [a_scale * scalar_like(a_scale, alpha), b_scale]
    if scale is None:
        return relay.multiply(*node.sizes.aligned(cast(total, "float32"), scales[0] * scales[1]))
    return requantized(node, total, [*scales, scale], zero)


@converter("MatMulIntegerToFloat", domain=DOMAIN)
def matmul_to_float(
    node: Node, a: Any, b: Any, a_scale: Any, b_scale: Any, a_zero: Any = None, b_zero: Any = None, bias: Any = None
) -> relay.Expr:
    total, *scales = node.sizes.aligned(matmul_integer(node, a, b, a_zero, b_zero), a_scale, b_scale)
    result = cast(cast(total, "float32") * cast(scales[0] * scales[1], "float32"), dtype_of(b_scale))
    return result if bias is None else relay.add(*node.sizes.aligned(result, bias))


@converter("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_matmul(node: Node, a: Any, b: Any, b_scale: Any, b_zero: Any = None, bias: Any = None) -> relay.Expr:
    values, scale, zero = quantization.dynamic_quantize(node, a)
    return matmul_to_float(node, values, b, scale, b_scale, zero, b_zero, bias)
