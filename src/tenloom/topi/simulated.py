"""Quantization that stays in floats, with a dtype, scales and zero points that are chosen while the kernel runs."""

from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import axis_of, divisor, need_rank, shape_of
from tenloom.topi.stages import Position, define, need_float, scalar

__all__ = ["SQNN_DTYPE_TO_CODE", "simulated_dequantize", "simulated_quantize"]

SQNN_DTYPE_TO_CODE = {"disable": 0, "int8": 1, "uint8": 2, "int32": 3}


def _for_channel(name: str, numbers: Any, data: Tensor, axis: int, at: Position) -> Expr:
    """Return the one number, or that of a position's channel."""
    if not isinstance(numbers, Tensor) or not numbers.ndim:
        return scalar(numbers, data.dtype)
    need_rank(name, numbers, 1)
    return numbers(at[axis_of(name, axis, data)] % divisor(shape_of(numbers)[0])).astype(data.dtype)


def simulated_quantize(
    data: Tensor, out_dtype: Any, output_scale: Any = 1, output_zero_point: Any = 0, axis: int = -1
) -> Tensor:
    """Round and clamp as the dtype with the code `out_dtype` would. Ties go away from zero. Code 0 changes nothing."""
    need_float("simulated_quantize", data)

    def element(at: Position) -> Any:
        scale, zero = (_for_channel("simulated_quantize", x, data, axis, at) for x in (output_scale, output_zero_point))
        real, result = data(*at) / scale, data(*at)
        whole = te.trunc(real) + te.trunc((real - te.trunc(real)) * 2) + zero
        for dtype, code in list(SQNN_DTYPE_TO_CODE.items())[1:]:
            low, high = (scalar(float(end), data.dtype) for end in dtypes.integer_range(dtype))
            result = te.if_then_else(scalar(out_dtype, "int32").equal(code), te.max(te.min(whole, high), low), result)
        return result

    return define(data.shape, element, "T_simulated_quantize")


def simulated_dequantize(
    data: Tensor, in_dtype: Any, input_scale: Any = 1, input_zero_point: Any = 0, axis: int = -1
) -> Tensor:
    """Return the real values of what `simulated_quantize` gave. Code 0 changes nothing."""
    need_float("simulated_dequantize", data)

    def element(at: Position) -> Any:
        scale, zero = (_for_channel("simulated_dequantize", x, data, axis, at) for x in (input_scale, input_zero_point))
        return te.if_then_else(scalar(in_dtype, "int32").equal(0), data(*at), (data(*at) - zero) * scale)

    return define(data.shape, element, "T_simulated_dequantize")
