"""Softmax and unit vectors, in fixed point."""

from typing import Any

import numpy as np

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi import reduction
from tenloom.topi.qnn import fixed_point
from tenloom.topi.qnn.fixed_point import INT32_MAX, bit_length, halved, high_product, least, reciprocal
from tenloom.topi.qnn.layers import entry, interpolated, sampled
from tenloom.topi.qnn.scaling import limits_of, need_integers, saturated
from tenloom.topi.sizes import as_size, axis_of, is_below, need_choice, need_shape, replaced
from tenloom.topi.stages import Position, combined, define, mapped

_ARGUMENT_BITS, _SUM_BITS = 5, 12  # The integer bits of an exponential's argument, and of their sum.


def exponentials(step: float) -> Any:
    """Return `exp(-n * step)` for each n below 256, with 31 fraction bits."""
    unit = 2 ** (31 - _ARGUMENT_BITS)
    fraction, shift = np.frexp(min(step * unit, INT32_MAX))
    multiplier, carry = fixed_point.fixed_point_multiplier(fraction)
    shift, distances = int(shift + carry), np.arange(256)
    near = distances <= (2**_ARGUMENT_BITS - 1) * unit / 2.0**shift
    arguments = fixed_point.scaled(-(distances * near).astype("int32"), multiplier, np.int32(shift), "double")
    return np.where(near, fixed_point.exponential(arguments, _ARGUMENT_BITS), 0).astype("int32")


def softmax(data: Tensor, table: Tensor, axis: int = -1, out_dtype: str = "int8") -> Tensor:
    """Return probabilities that span a dtype, from its least value. The data has 8 bits.

    `table[n]` is the exponential of an element that is n below the greatest, with 31 fraction bits.
    """
    need_integers("softmax", data, 8)
    need_shape("softmax", table, [256])
    along, bounds = axis_of("softmax", axis, data), limits_of("softmax", out_dtype, None)
    greatest = reduction.max(data, along, keepdims=True)

    def power(x: Expr, top: Expr) -> Any:
        return entry(table, (top.astype("int32") - x.astype("int32")).astype("uint8"))

    k = te.reduce_axis((0, data.shape[along]), "k")
    wide = "int32" if is_below(as_size(data.shape[along]), 2**_SUM_BITS) else "int64"

    def summed(at: Position) -> Any:
        term = power(data(*replaced(at, along, k)), greatest(*at))
        return te.sum((((term >> (_SUM_BITS - 1)) + 1) >> 1).astype(wide), axis=k)

    total = define(greatest.shape, summed, "T_softmax_expsum")
    total = total if wide == "int32" else mapped(total, lambda x: least(x, INT32_MAX).astype("int32"), "T_softmax_cap")
    length = mapped(total, lambda x: ops.as_data(bit_length(x), "int32"), "T_softmax_length")
    inverse = combined("softmax_inverse", lambda x, n: reciprocal(((x << (31 - n)) - 2**30) << 1), total, length)

    def element(x: Expr, top: Expr, factor: Expr, digits: Expr) -> Expr:
        shift = least(digits + (_SUM_BITS - 1 - dtypes.BITS[out_dtype]), 32)
        return saturated(halved(high_product(power(x, top), factor), shift), bounds[0], out_dtype, bounds)

    return combined("softmax_norm", element, data, greatest, inverse, length)


def softmax16_tables() -> tuple[Any, Any]:
    """Return `exp(x)` from -10 to 0 and `1 / (1 + x)` from 0 to 1, for `interpolate`, with 15 fraction bits."""
    zero = np.float64(0)
    return sampled(np.exp, zero - 10, zero, 2**15), sampled(lambda x: 1 / (1 + x), zero, zero + 1, 2**15)


def softmax16(data: Tensor, powers: Tensor, inverses: Tensor, multiplier: int, shift: int, axis: int = -1) -> Tensor:
    """Return probabilities of int16 data, with 15 fraction bits, from the two `softmax16_tables`.

    The multiplier and the shift take a difference of the data to units of 10 / 65535.
    """
    need_choice("softmax", "the dtype", data.dtype, ("int16",))
    along = axis_of("softmax", axis, data)

    def power(x: Expr, top: Expr) -> Any:
        distance = fixed_point.scaled(x.astype("int32") - top.astype("int32"), multiplier, ops.const(shift), "double")
        return interpolated(powers, fixed_point.clamped(distance + 32767, -32768, 32767).astype("int16"))

    def inverse_of(total: Expr, digits: Expr) -> Any:
        normal = (((total << (31 - digits)) >> 13) + 1) >> 1
        return interpolated(inverses, least(normal - 3 * 2**15, 32767).astype("int16"))

    def element(term: Expr, factor: Expr, digits: Expr) -> Any:
        product = term.astype("int32") * factor.astype("int32")
        return fixed_point.clamped(((product >> (digits - 2)) + 1) >> 1, 0, 32767).astype("int16")

    terms = combined("softmax_exp", power, data, reduction.max(data, along, keepdims=True))
    total = reduction.sum(mapped(terms, lambda x: x.astype("int64"), "T_cast"), along, keepdims=True)
    total = mapped(total, lambda x: least(x, INT32_MAX).astype("int32"), "T_softmax_cap")
    length = mapped(total, lambda x: ops.as_data(bit_length(x), "int32"), "T_softmax_length")
    return combined("softmax_norm", element, terms, combined("softmax_inverse", inverse_of, total, length), length)


def l2_normalize(data: Tensor, zero_point: int) -> Tensor:
    """Scale each vector along the last axis of 8-bit data to the length 128, about the middle of its dtype."""
    need_integers("l2_normalize", data, 8)
    bounds = limits_of("l2_normalize", data.dtype, None)
    values = mapped(data, lambda x: x.astype("int32") - zero_point, "T_centered")
    total = reduction.sum(mapped(values, lambda x: x * x, "T_square"), -1, keepdims=True)
    multiplier = mapped(total, lambda x: fixed_point.inverse_root(x)[0], "T_inverse_root")
    shift = mapped(total, lambda x: fixed_point.inverse_root(x)[1], "T_inverse_root_shift")

    def element(x: Expr, factor: Expr, exponent: Expr) -> Expr:
        operands = (x << 7, factor, exponent) if data.dtype == "uint8" else (x, factor, exponent + 7)
        return saturated(fixed_point.scaled(*operands, "double"), bounds[0] + 128, data.dtype, bounds)

    return combined("l2_normalize", element, values, multiplier, shift)
