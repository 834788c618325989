"""Functions of each element, conversions, and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.tensors import cast, scalar_like
from tenloom.frontend.tflite import tables
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.relay import qnn

_exp, _expm1, _log, _tanh, _erfc = map(tables.from_libm, ("expf", "expm1f", "logf", "tanhf", "erfcf"))

# The operator for floats, the function that a table is made of, and the quantized dtypes that it may be for.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], Any, tuple[str, ...]]] = {
    "ELU": (relay.nn.elu, lambda x: np.where(x < 0, _expm1(x), x), ("int8",)),
    "EXP": (relay.exp, _exp, ("int8", "int16")),
    "LOG": (relay.log, lambda x: _log(x.clip(0)), ("int8", "int16")),
    "CEIL": (relay.ceil, None, ()),
    "COS": (relay.cos, None, ()),
    "FLOOR": (relay.floor, None, ()),
    "LOG_SOFTMAX": (relay.nn.log_softmax, None, ()),
    "LOGICAL_NOT": (relay.logical_not, None, ()),
    "NEG": (relay.negative, None, ()),
    "ROUND": (relay.round, None, ()),
    "SIGN": (relay.sign, None, ()),
    "SIN": (relay.sin, None, ()),
    "SQUARE": (lambda x: x * x, None, ()),
}


def _function(kind: str, node: Node, x: Value) -> Any:
    plain, tabulated, allowed = _FUNCTIONS[kind]
    if not x.is_quantized:
        return plain(x.expr)
    need_dtype(x, *allowed)
    return tables.tabulated(node, x, tabulated)


for _kind in _FUNCTIONS:
    converter(_kind)(functools.partial(_function, _kind))


@converter("LOGISTIC")
def logistic(node: Node, x: Value) -> Any:
    if not x.is_quantized:
        return relay.sigmoid(x.expr)
    if x.dtype == "int16":
        return tables.sigmoid16(x, as_tanh=False)
    return tables.tabulated(node, x, lambda v: 1 / (1 + _exp(-v)))


@converter("TANH")
def tanh(node: Node, x: Value) -> Any:
    if not x.is_quantized:
        return relay.tanh(x.expr)
    return tables.sigmoid16(x, as_tanh=True) if x.dtype == "int16" else tables.tabulated(node, x, _tanh)


@converter("SQRT")
def sqrt(node: Node, x: Value) -> Any:
    return tables.sqrt(node, x) if x.is_quantized else relay.sqrt(x.expr)


@converter("GELU", "Gelu")
def gelu(node: Node, x: Value) -> Any:
    if not x.is_quantized:
        return relay.nn.gelu(x.expr, bool(node.options.approximate))
    if node.options.approximate:
        return tables.tabulated(
            node, x, lambda v: 0.5 * v * (1 + _tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v)))
        )
    return tables.tabulated(node, x, lambda v: 0.5 * v * _erfc(v * -math.sqrt(0.5)))


@converter("HARD_SWISH")
def hard_swish(node: Node, x: Value) -> Any:
    return tables.hard_swish(node, x) if x.is_quantized else relay.nn.hard_swish(x.expr)


@converter("RSQRT")
def rsqrt(node: Node, x: Value) -> Any:
    if x.is_quantized and x.dtype == "int16":
        return tables.tabulated(node, x, lambda v: 1 / np.sqrt(v.clip(0)))
    return tables.rsqrt(node, x) if x.is_quantized else relay.rsqrt(x.expr)


def _rescaled(node: Node, steps: relay.Expr, scale: float, clamp: Any = None) -> relay.Expr:
    return qnn.rescale(steps, scale / node.scale, node.encoding(clamp), "double").values


def _clamped(ends: tuple[float, float], node: Node, x: Value) -> Any:
    if not x.is_quantized:
        return relay.nn.relu(x.expr) if ends[1] == math.inf else relay.clip(x.expr, *ends)
    if (x.scale, x.zero_point) == (node.scale, node.zero_point):
        return relay.clip(x.expr, *node.encoding(ends).limits or ())
    return _rescaled(node, x.centered, x.scale, ends)


for _kind, _ends in {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}.items():
    converter(_kind)(functools.partial(_clamped, _ends))


@converter("ABS")
def absolute(node: Node, x: Value) -> Any:
    return _rescaled(node, relay.abs(x.centered), x.scale) if x.is_quantized else relay.abs(x.expr)


def _two_slopes(node: Node, x: Value, negative_steps: relay.Expr, negative_scale: float) -> relay.Expr:
    sides = _rescaled(node, negative_steps, negative_scale), _rescaled(node, x.centered, x.scale)
    return relay.where(x.expr < scalar_like(x.expr, x.zero_point), *sides)


@converter("LEAKY_RELU", "LeakyRelu")
def leaky_relu(node: Node, x: Value) -> Any:
    if x.is_quantized:
        return _two_slopes(node, x, x.centered, x.scale * node.options.alpha)
    return relay.nn.leaky_relu(x.expr, node.options.alpha)


@converter("PRELU", broadcasts=True)
def prelu(node: Node, x: Value, alpha: Value) -> Any:
    if x.is_quantized:
        return _two_slopes(node, x, x.centered * alpha.centered, x.scale * alpha.scale)
    return relay.where(x.expr < scalar_like(x.expr, 0), x.expr * alpha.expr, x.expr)


@converter("SOFTMAX", "Softmax")
def softmax(node: Node, x: Value) -> Any:
    beta = node.options.beta
    if not x.is_quantized:
        return relay.nn.softmax(x.expr if beta == 1 else x.expr * scalar_like(x.expr, beta))
    return qnn.softmax(x.quantized, -1, beta, node.dtype)


@converter("L2_NORMALIZATION", "L2Norm")
def l2_normalization(node: Node, x: Value) -> Any:
    if node.clamp()[0] != -math.inf:
        raise UnsupportedError("with a fused activation")
    if not x.is_quantized:
        return relay.nn.l2_normalize(x.expr, 1e-12, [-1])
    need_dtype(x, "int8", "uint8")
    return qnn.l2_normalize(x.quantized)


@converter("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalization")
def local_response_normalization(node: Node, x: Value) -> Any:
    need_dtype(x, "float32")
    size = 2 * node.options.radius + 1
    return relay.nn.lrn(x.expr, size, -1, node.options.bias, node.options.alpha * size, node.options.beta)


@converter("QUANTIZE")
def quantize(node: Node, x: Value) -> Any:
    if x.dtype in dtypes.FLOATS:
        return qnn.quantize(x.expr, node.encoding(), "away")
    return qnn.requantize(x.quantized, node.encoding(), "double")


@converter("DEQUANTIZE")
def dequantize(node: Node, x: Value) -> Any:
    return cast(x.expr, "float32") if x.dtype in dtypes.FLOATS else qnn.dequantize(x.quantized)


@converter("CAST")
def convert(node: Node, x: Value) -> Any:
    if x.dtype not in dtypes.FLOATS or node.dtype not in dtypes.INTEGERS:
        return cast(x.expr, node.dtype)
    # LiteRT saturates at every width, and takes NaN for the greatest integer.
    wide, (low, high) = cast(x.expr, dtypes.promote(x.dtype, "float32")), dtypes.integer_range(node.dtype)
    whole = cast(relay.maximum(wide, scalar_like(wide, float(low))), node.dtype)
    return relay.where(wide < scalar_like(wide, float(high + 1)), whole, scalar_like(whole, high))
