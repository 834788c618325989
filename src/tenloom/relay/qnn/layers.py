"""Elementwise work, pooling, joining and softmax."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom import topi
from tenloom.base import dtypes
from tenloom.relay import op
from tenloom.relay.expr import Constant
from tenloom.relay.op.defining import from_topi
from tenloom.relay.qnn.scaling import multiplied, requantize
from tenloom.relay.qnn.tensors import Array, Encoding, Quantized, centered, checked
from tenloom.topi.qnn.fixed_point import fixed_point_multiplier, rounded
from tenloom.topi.qnn.normalizing import exponentials, softmax16_tables
from tenloom.topi.sizes import need_choice, refuse, volume

_add = from_topi("qnn.add", topi.qnn.add)
_avg_pool = from_topi("qnn.avg_pool", topi.qnn.avg_pool)
_interpolate = from_topi("qnn.interpolate", topi.qnn.interpolate)
_l2_normalize = from_topi("qnn.l2_normalize", topi.qnn.l2_normalize)
_lookup = from_topi("qnn.lookup", topi.qnn.lookup)
_softmax = from_topi("qnn.softmax", topi.qnn.softmax)
_softmax16 = from_topi("qnn.softmax16", topi.qnn.softmax16)


def _single(name: str, to: Encoding) -> tuple[float, int]:
    if to.scale.ndim or to.zero_point.ndim:
        raise refuse(name, "its result has a scale for each channel", "Give one scale, and requantize afterwards.")
    return float(to.scale), int(to.zero_point)


def _sum(name: str, a: Quantized, b: Quantized, to: Encoding, rounding: str) -> Quantized:
    (first, second, own), zeros = zip(a._per_tensor(name), b._per_tensor(name), _single(name, to), strict=True)
    headroom = 20 if dtypes.BITS[a.dtype] == dtypes.BITS[b.dtype] == 8 else 15
    if headroom == 15 and any(dtypes.BITS[x.dtype] == 16 and (x.zero_point or x.dtype == "uint16") for x in (a, b)):
        headroom = 14
    common = 2 * max(first, second) or 1
    multipliers, shifts = fixed_point_multiplier([first / common, second / common, common / (2**headroom * own)])
    fixed = zeros, multipliers.tolist(), shifts.tolist(), headroom, rounding
    return to._of(_add(a.values, b.values, *fixed, to.dtype, to.limits, subtract=name == "subtract"))


def add(a: Quantized, b: Quantized, to: Encoding, rounding: str) -> Quantized:
    """Add, with broadcasting, at a common scale that is 2**19 times finer than either (2**14 for 16 bits)."""
    return _sum("add", a, b, to, rounding)


def subtract(a: Quantized, b: Quantized, to: Encoding, rounding: str) -> Quantized:
    """Subtract in the way that `add` adds."""
    return _sum("subtract", a, b, to, rounding)


def multiply(a: Quantized, b: Quantized) -> Quantized:
    """Return the exact products, with broadcasting, at the product of the scales."""
    if not all(dtypes.BITS[x.dtype] == 8 or (x.dtype == "int16" and not x.zero_point.any()) for x in (a, b)):
        raise refuse("multiply", f"a product of {a} and {b} may not fit int32")
    return Quantized(centered(a, "int32") * centered(b, "int32"), a.scale * b.scale)


def avg_pool(
    data: Quantized,
    pool_size: Any,
    strides: Any = 1,
    dilation: Any = 1,
    padding: Any = 0,
    layout: str = "NCHW",
    ceil_mode: bool = False,
) -> Quantized:
    """Average the stored integers of each window, rounding ties away from zero. Padding does not count."""
    data._per_tensor("avg_pool")
    return data._like(_avg_pool(data.values, pool_size, strides, dilation, padding, layout, ceil_mode))


def max_pool(
    data: Quantized,
    pool_size: Any,
    strides: Any = 1,
    dilation: Any = 1,
    padding: Any = 0,
    layout: str = "NCHW",
    ceil_mode: bool = False,
) -> Quantized:
    """Take the maximum of each window."""
    data._per_tensor("max_pool")
    rank = len(data.values.checked_type.shape) - 2
    need_choice("max_pool", "the number of pooled axes", rank, (1, 2, 3))
    pool = (op.nn.max_pool1d, op.nn.max_pool2d, op.nn.max_pool3d)[rank - 1]
    return data._like(pool(data.values, pool_size, strides, dilation, padding, layout, ceil_mode=ceil_mode))


def mean(data: Quantized, axis: Sequence[int], keepdims: bool, to: Encoding, rounding: str) -> Quantized:
    """Average along axes of fixed sizes. The division is part of the multiplier that requantizes the exact sum."""
    (scale, zero), shape = data._per_tensor("mean"), data.values.checked_type.shape
    total = checked(op.sum(data.values.astype("int32"), axis, keepdims))
    count = volume(shape[each] for each in axis)
    if not isinstance(count, int) or not 0 < count <= 2 ** (31 - dtypes.BITS[data.dtype]):
        raise refuse("mean", f"it averages {count} elements", "That must be a constant, and their sum fit an int32.")
    multiplier, shift = map(int, fixed_point_multiplier(scale / _single("mean", to)[0]))
    extra = min(count.bit_length() - 1, 31 + shift)
    steps = total - Constant(np.array(zero * count, "int32"))
    return multiplied(steps, (multiplier << extra) // count, shift - extra, to, rounding)


def l2_normalize(data: Quantized) -> Quantized:
    """Scale each vector along the last axis to the length 1, which is 128 steps of the 8-bit result."""
    zero = data._per_tensor("l2_normalize")[1]
    return Quantized(_l2_normalize(data.values, zero), 2.0**-7, 128 * (data.dtype == "uint8"))


def pad(data: Quantized, pad_width: Any) -> Quantized:
    """Put real zeros before and after each axis."""
    return data._like(op.nn.pad(data.values, pad_width, data._per_tensor("pad")[1]))


def concatenate(parts: Sequence[Quantized], axis: int, to: Encoding, rounding: str) -> Quantized:
    """Join tensors, requantizing those that are not in the result's encoding already."""
    wanted = _single("concatenate", to), to.dtype, None

    def stored(x: Quantized) -> Quantized:
        return x if (x._per_tensor("concatenate"), x.dtype, to.limits) == wanted else requantize(x, to, rounding)

    return to._of(op.concatenate([stored(x).values for x in parts], axis))


def all_values(dtype: str) -> Array:
    """Return every value of a dtype of at most 16 bits, from the least, as int32."""
    need_choice("lookup", "the dtype", dtype, ("int8", "uint8", "int16", "uint16"))
    low, high = dtypes.integer_range(dtype)
    return np.arange(low, high + 1, dtype="int32")


def lookup(data: Quantized, table: Any, to: Encoding) -> Quantized:
    """Replace each element by its entry in a table, which has one for each value of the dtype, from the least."""
    entries = np.clip(table, *to.limits or dtypes.integer_range(to.dtype)).astype(to.dtype)
    return to._of(_lookup(data.values, Constant(entries)))


def interpolate(data: Quantized, table: Any, to: Encoding) -> Quantized:
    """Apply a function to int16 data, along straight lines between its values at each 128th integer."""
    return to._of(_interpolate(data.values, Constant(np.asarray(table, to.dtype))))


def tabulated(data: Quantized, function: Callable[[Array], Any], to: Encoding, rounding: str) -> Quantized:
    """Apply a function of real values, through a table made in float64. Ties go to "even" or "away" from zero."""
    need_choice("tabulated", "rounding", rounding, ("even", "away"))
    (scale, zero), (own_scale, own_zero) = data._per_tensor("tabulated"), _single("tabulated", to)
    with np.errstate(all="ignore"):
        exact = np.nan_to_num(function((all_values(data.dtype) - zero) * scale) / own_scale)
        whole = np.rint(exact) if rounding == "even" else rounded(exact)
    return lookup(data, whole + own_zero, to)


def softmax(data: Quantized, axis: int = -1, beta: float = 1.0, out_dtype: Any = None) -> Quantized:
    """Normalize `exp(beta * x)` in fixed point. The probabilities span their dtype, or from int16 its top half."""
    dtype = dtypes.canonical(out_dtype or data.dtype)
    need_choice("softmax", "out_dtype", dtype, ("int8", "uint8", "int16"))
    if not 0 <= beta < np.inf:
        raise refuse("softmax", f"beta is {beta}, which is negative or not finite")
    scale, _ = data._per_tensor("softmax")
    if data.dtype == dtype == "int16":
        fixed = fixed_point_multiplier(scale * beta / (10 / 65535))
        return Quantized(_softmax16(data.values, *softmax16_tables(), *map(int, fixed), axis), 2.0**-15)
    table = Constant(exponentials(beta * scale))
    probabilities = _softmax(data.values, table, axis, dtype)
    return Quantized(probabilities, 2.0 ** -dtypes.BITS[dtype], dtypes.integer_range(dtype)[0])
