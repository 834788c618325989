"""What integers stand for: `real = scale * (integer - zero_point)`."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.ir.expr import IntImm
from tenloom.relay.expr import Constant, Expr
from tenloom.relay.inference import infer
from tenloom.topi.sizes import refuse

Array = np.ndarray[Any, Any]


def _numbers(role: str, given: Any, dtype: str) -> Array:
    if isinstance(given, Expr) and not isinstance(given, Constant):
        raise refuse("a quantized tensor", f"its {role} is computed while the model runs", "Give numbers.")
    array = np.asarray(given.numpy() if isinstance(given, Constant) else given)
    if array.dtype.kind not in ("iu" if dtype == "int64" else "iuf") or not array.size:
        raise refuse("a quantized tensor", f"its {role} is {given!r:.60}", f"Give {dtype} numbers.")
    with np.errstate(invalid="ignore"):  # A NaN is refused later.
        return (array.reshape(()) if array.size == 1 else array).astype(dtype)


def _checked(scale: Any, zero_point: Any, dtype: str) -> tuple[Array, Array]:
    if dtype not in dtypes.INTEGERS:
        raise refuse("a quantized tensor", f"its dtype is {dtype}, not an integer type")
    scale, zero = _numbers("scale", scale, "float64"), _numbers("zero point", zero_point, "int64")
    if not np.all(np.isfinite(scale) & (scale >= 0)):
        raise refuse("a quantized tensor", f"its scale is {scale}, which is negative or not finite")
    low, high = dtypes.integer_range(dtype)
    if int(zero.min()) < low or int(zero.max()) > high:
        raise refuse("a quantized tensor", f"its zero point is {zero}, which is not a value of {dtype}")
    return np.asarray(scale), np.asarray(zero)


def _spread(role: str, array: Array, values: Expr, axis: int) -> Array:
    """Shape a parameter to broadcast to a tensor. One that is the same everywhere becomes a single number."""
    shape = values.checked_type.shape
    if array.ndim == 1:
        if not -len(shape) <= axis < len(shape):
            raise refuse("a quantized tensor", f"it has the shape {list(shape)}, and so no axis {axis}")
        array = array.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(
        n != 1 and not (isinstance(size, IntImm) and size.value == n) for n, size in pairs
    ):
        raise refuse("a quantized tensor", f"{array.size} {role}s do not suit axis {axis} of the shape {list(shape)}")
    return np.asarray(array.flat[0]) if np.all(array == array.flat[0]) else array


class Quantized:
    """Integers in a graph, with their scale and zero point. Each is one number, or one for each index of `axis`.

    Afterwards `scale` and `zero_point` are arrays that broadcast to the values.
    """

    def __init__(self, values: Any, scale: Any, zero_point: Any = 0, axis: int = -1) -> None:
        self.values: Expr = values if isinstance(values, Expr) else Constant(np.array(values))
        self.dtype: str = self.values.checked_type.dtype
        scale, zero_point = _checked(scale, zero_point, self.dtype)
        self.scale = _spread("scale", scale, self.values, axis)
        self.zero_point = _spread("zero point", zero_point, self.values, axis)

    def _per_tensor(self, name: str) -> tuple[float, int]:
        """Return the one scale and the one zero point that an operator needs."""
        if self.scale.ndim or self.zero_point.ndim:
            raise refuse(name, "its data has a scale for each channel", "Requantize it to one scale first.")
        return float(self.scale), int(self.zero_point)

    def _like(self, values: Expr) -> "Quantized":
        return Quantized(values, self.scale, self.zero_point)

    def __repr__(self) -> str:
        return f"Quantized({self.values.checked_type}, scale={self.scale}, zero_point={self.zero_point})"


class Encoding:
    """How a result is to be stored. `limits` narrows the dtype's range, which is how a ReLU costs nothing."""

    def __init__(
        self,
        scale: Any,
        zero_point: Any = 0,
        dtype: Any = "int8",
        limits: tuple[int, int] | None = None,
        axis: int = -1,
    ) -> None:
        self.dtype, self.axis = dtypes.canonical(dtype), axis
        self.limits = None if limits is None else (int(limits[0]), int(limits[1]))
        self.scale, self.zero_point = _checked(scale, zero_point, self.dtype)
        if not np.all(self.scale > 0):
            raise refuse("a quantized tensor", "the scale of a result is 0")

    def _spread(self, values: Expr) -> tuple[Array, Array]:
        """Return the scale and the zero point, shaped to broadcast to a tensor."""
        return _spread("scale", self.scale, values, self.axis), _spread(
            "zero point", self.zero_point, values, self.axis
        )

    def _of(self, values: Expr) -> Quantized:
        return Quantized(values, self.scale, self.zero_point, self.axis)

    def __repr__(self) -> str:
        return f"Encoding({self.scale}, {self.zero_point}, {self.dtype!r}, limits={self.limits})"


def checked(call: Expr) -> Expr:
    """Return a call, once its operands and attributes are known to fit, so that they can be relied on."""
    infer(call)
    return call


def parameter(array: Any, dtype: str) -> Any:
    """Return an argument of an operator: a number, which becomes an attribute, or else an array."""
    array = np.asarray(array).astype(dtype)
    return array.flat[0].item() if np.all(array == array.flat[0]) else array


def centered(x: Quantized, dtype: str) -> Expr:
    """Return a tensor's integers less their zero point, in a dtype that is wide enough."""
    if isinstance(x.values, Constant):
        return Constant((x.values.numpy() - x.zero_point).astype(dtype))
    wide = x.values if x.dtype == dtype else x.values.astype(dtype)
    return wide - Constant(x.zero_point.astype(dtype)) if x.zero_point.any() else wide
