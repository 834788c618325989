"""The weights, enumerations and shapes that layers are described with.

CoreML calls a tensor a blob. Its last three axes are channels, height and width, and those before are a batch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.relay.narrow import narrow_constant

Array = np.ndarray[Any, Any]


def choice(params: Any, field: str) -> str:
    """Return the name of an enumeration's value."""
    values, number = params.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number, getattr(params, field)
    if number not in values:
        raise ProgramError(f"its {field} is {number}, which CoreML does not define")
    return str(values[number].name)


def pair(values: Sequence[Any], default: int, name: str) -> tuple[Any, Any]:
    """Return a setting for the height and the width."""
    if len(values) not in (0, 2) or 0 in values:
        raise ProgramError(f"its {name} is {list(values)}, not two positive numbers")
    return (values[0], values[1]) if values else (default, default)


def _quantized_values(stored: Any, count: int) -> Array:
    """Return the integers that stand for quantized weights. Narrow ones are packed, the highest bit first."""
    bits = stored.quantization.numberOfBits
    if stored.int8RawValue:
        return np.frombuffer(stored.int8RawValue, np.int8)
    if not 1 <= bits <= 8 or len(stored.rawValue) != -(-count * bits // 8):
        raise ProgramError(f"{len(stored.rawValue)} bytes are not {count} weights of {bits} bits")
    digits = np.unpackbits(np.frombuffer(stored.rawValue, np.uint8), count=count * bits).reshape(count, bits)
    return np.asarray(np.packbits(digits, axis=1)[:, 0] >> (8 - bits))


def _dequantized(quantization: Any, values: Array, axis: int) -> Array:
    if quantization.HasField("lookupTableQuantization"):
        table = np.array(quantization.lookupTableQuantization.floatValue, np.float32)
        if table.size != 2**quantization.numberOfBits:
            raise ProgramError(f"a table of {table.size} values does not fit {quantization.numberOfBits} bits")
        return np.asarray(table[values])
    linear = quantization.linearQuantization
    scale, bias = np.array(linear.scale, np.float32), np.array(linear.bias or [0], np.float32)
    if not {scale.size, bias.size} <= {1, values.shape[axis]}:
        raise ProgramError(f"{scale.size} scales and {bias.size} biases do not fit {values.shape[axis]} channels")
    along = (-1, *[1] * (values.ndim - 1 - axis))
    return np.asarray(values * scale.reshape(along) + bias.reshape(along))


def _is_quantized(stored: Any) -> bool:
    return bool(stored.rawValue or stored.int8RawValue)


def stored_count(stored: Any) -> int | None:
    """Return how many weights there are, unless they are quantized."""
    return None if _is_quantized(stored) else len(stored.floatValue) or len(stored.float16Value) // 2


def weights(stored: Any, shape: Sequence[int], name: str, channel_axis: int = 0) -> relay.Constant:
    """Return weights as float32, however they are stored."""
    count, quantized = math.prod(shape), _is_quantized(stored)
    if quantized:
        values = _quantized_values(stored, count)
    elif stored.float16Value:
        values = np.frombuffer(stored.float16Value, "<f2", len(stored.float16Value) // 2)
    else:
        values = np.array(stored.floatValue, np.float32)
    if values.size != count:
        raise ProgramError(f"its {name} has {values.size} values, but the shape {list(shape)} needs {count}")
    values = _dequantized(stored.quantization, values.reshape(shape), channel_axis) if quantized else values
    if values.dtype == np.float16:
        return narrow_constant(values.reshape(shape))
    return relay.Constant(values.reshape(shape).astype(np.float32, copy=False))


def number(value: float) -> relay.Constant:
    """Return a float32 constant."""
    return relay.Constant(np.float32(value))


def shape_of(blob: relay.Expr) -> list[Any]:
    """Return a blob's sizes, as Python integers where they are fixed."""
    return [getattr(size, "value", size) for size in blob.checked_type.shape]


def image_shape(blob: relay.Expr) -> list[Any]:
    """Return a blob's channels, height and width."""
    shape = shape_of(blob)
    if len(shape) < 3:
        raise ProgramError(f"its input has the shape {shape}, and needs channels, a height and a width")
    return shape[-3:]


def reshaped(blob: relay.Expr, shape: Sequence[Any]) -> relay.Expr:
    """Return a blob's elements under a shape."""
    same = relay.TensorType(shape, blob.checked_type.dtype) == blob.checked_type
    return blob if same else relay.reshape(blob, list(shape), allowzero=True)


def as_batch(blob: relay.Expr, apply: Callable[[relay.Expr], relay.Expr]) -> relay.Expr:
    """Apply a function of NCHW images to a blob with any number of leading axes."""
    leading = shape_of(blob)[:-3]
    result = apply(reshaped(blob, [math.prod(leading), *image_shape(blob)]))
    return reshaped(result, [*leading, *image_shape(result)])
