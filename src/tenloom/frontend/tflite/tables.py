"""Quantized functions of one element, as tables. Each rounds wherever LiteRT's reference kernel does."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base.context import PassContext
from tenloom.base.errors import ProgramError
from tenloom.frontend.tflite.files import Array
from tenloom.frontend.tflite.node import Node, Value, need_dtype
from tenloom.ir.calls import call_pure_extern
from tenloom.relay import qnn
from tenloom.relay.evaluate import compiled
from tenloom.relay.qnn.layers import all_values
from tenloom.topi.qnn.fixed_point import fixed_point_multiplier, halved, inverse_root, rounded, scaled
from tenloom.topi.qnn.layers import sampled

Function = Callable[[Array], Any]
_TABLE_SIZE = 513  # That of int16, which is the largest.


@functools.cache
def _libm_kernel(name: str) -> Callable[[Sequence[Array]], list[Array]]:
    x = te.placeholder((_TABLE_SIZE,), name="x")
    with PassContext():
        return compiled([te.compute(x.shape, lambda i: call_pure_extern("float32", name, x[i]), name)], [x])


def from_libm(name: str) -> Function:
    """Return a float32 function of this machine's C library, for the points of one table.

    LiteRT calls the same. It is not always rounded correctly, and its last bit can decide an entry.
    """

    def function(x: Array) -> Array:
        points = np.asarray(x, "float32")
        (values,) = _libm_kernel(name)([np.resize(points, _TABLE_SIZE)])
        return values[: points.size].reshape(points.shape)

    return function


def exponent_of(scale: float) -> int | None:
    """Return the exponent of a scale that LiteRT takes for a power of two."""
    exact = math.log2(scale) if 0 < scale < math.inf else 0.5
    return round(exact) if abs(exact - round(exact)) < 1e-3 else None


def _steps(x: Value) -> Array:
    need_dtype(x, "int8", "uint8")
    return all_values(x.dtype) - x.zero_point


def _looked_up(node: Node, x: Value, steps: Array) -> qnn.Quantized:
    return qnn.lookup(x.quantized, np.nan_to_num(steps) + node.zero_point, node.encoding())


@np.errstate(all="ignore")
def tabulated(node: Node, x: Value, function: Function) -> qnn.Quantized:
    """Apply a function of float32 to the real values of a tensor. What is infinite becomes an end of the result."""
    if x.dtype != "int16":
        return _looked_up(
            node, x, rounded(function(_steps(x).astype("float32") * x.scale) * (1 / np.float32(node.scale)))
        )
    ends = np.array([-32768, 32767], "float32")
    (first, last), (low, high) = (ends - x.zero_point) * x.scale, (ends - node.zero_point) * node.scale
    table = sampled(lambda at: np.nan_to_num(function(at), neginf=low, posinf=high), first, last, 65536 / (high - low))
    return qnn.interpolate(x.quantized, table, node.encoding())


@np.errstate(all="ignore")
def sqrt(node: Node, x: Value) -> qnn.Quantized:
    """Return square roots, rounded down. What is negative gives zero."""
    return _looked_up(node, x, np.trunc(np.sqrt(_steps(x).clip(0).astype("float32") * x.scale) / node.scale))


def _sigmoid_table() -> Array:
    """Return the sigmoid at each 24th, with 16 fraction bits, raised by half the error at the middle of its line."""
    own, middle, following = (2**16 / (1 + np.exp(-(np.arange(256) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(own + (middle - (own + following) / 2) / 2)[:-1], 2**16 - 1).astype("int32")


def sigmoid16(x: Value, as_tanh: bool) -> relay.Expr:
    """Return the sigmoid or the tanh of int16 data, with 15 fraction bits, along lines between a table's entries."""

    def number(value: int) -> relay.Expr:
        return relay.const(value, "int32")

    if not 2**-31 < x.scale <= 4:
        raise ProgramError(f"the scale of its input is {x.scale}")
    exponent = exponent_of(x.scale)
    scale = 2.0**exponent if exponent is not None and -12 <= exponent <= -12 + as_tanh else x.scale
    factor, shift, bits = scale * 3 * 2**12, 0, 8 if as_tanh else 9
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    place = relay.right_shift(x.centered * number(int(factor)) + number(2**shift // 2), number(shift))
    size, table = relay.abs(place), relay.Constant(_sigmoid_table())
    index = relay.right_shift(size, number(bits))
    below, above = relay.take(table, index), relay.take(table, index + number(1))
    line = below * number(2**bits) + relay.bitwise_and(size, number(2**bits - 1)) * (above - below)
    upper = relay.where(index < number(255), line, number(0xFFFF << 8 if as_tanh else 0x7FFF << 10))
    whole = relay.where(place < number(0), number(2 ** (16 + bits) - 1) - upper, upper)
    offset, dropped = (2**7 - 2**23, 8) if as_tanh else (2**9, 10)
    return relay.right_shift(whole + number(offset), number(dropped)).astype("int16")


@np.errstate(all="ignore")
def rescaled(node: Node, x: Value) -> qnn.Quantized:
    """Bring a part of a concatenation to the result's scale."""
    ratio = x.scale * (1 / np.float32(node.scale))
    return _looked_up(node, x, rounded((_steps(x) + x.zero_point).astype("float32") * ratio - x.zero_point * ratio))


def _short_multiplier(factor: Any) -> tuple[int, int]:
    multiplier, shift = map(int, fixed_point_multiplier(factor))
    return min((multiplier + 2**15) >> 16, 2**15 - 1), shift


@np.errstate(all="ignore")
def hard_swish(node: Node, x: Value) -> qnn.Quantized:
    """Return `x * relu6(x + 3) / 6`, worked out in 16-bit fixed point."""
    fine, fine_scale = _steps(x).astype("int64") << 7, np.float32(x.scale) / 128
    (to_result, result_shift), (to_gate, gate_shift) = (
        _short_multiplier(fine_scale / each) for each in (node.scale, np.float32(3 / 32768))
    )
    if result_shift > 0:
        raise ProgramError("the scale of its result is below 1/128 of its input's")

    def raised(values: Array, bits: int) -> Any:
        return (values << max(bits, 0)).clip(-(2**15), 2**15 - 1)

    def lowered(values: Array, bits: int) -> Any:
        return halved(values, bits) if bits > 0 else values

    gate = (raised(fine, gate_shift - 1) * to_gate + 2**14) >> 15
    gate = (lowered(raised(gate, min(gate_shift, 1)), -gate_shift) + 2**15) >> 1
    product = gate * ((fine * to_result + 2**14) >> 15)
    return _looked_up(node, x, lowered(np.sign(product) * (np.abs(product) >> 15), -result_shift))


@np.errstate(all="ignore")
def rsqrt(node: Node, x: Value) -> qnn.Quantized:
    """Return `1 / sqrt(x)`, worked out in fixed point. What is not positive gives the greatest value."""
    steps, spare_bits = _steps(x), 20
    multiplier, shift = inverse_root(steps.clip(1))
    roots = scaled(np.ones_like(steps), multiplier, shift + spare_bits, "double")
    multiplier, shift = fixed_point_multiplier(1 / (np.sqrt(x.scale) * node.scale))
    return _looked_up(node, x, np.where(steps > 0, scaled(roots, multiplier, shift - spare_bits, "double"), 256))
