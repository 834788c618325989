"""Conversions between dtypes, and between a value's forms in registers and in memory.

The 16-bit floats are converted with plain instructions, since LLVM would call helpers that the
process may not have.
"""

import functools

from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.values import (
    HALVES,
    Value,
    constant,
    conversion,
    instruction,
    intrinsic,
    select,
    stored_as,
    type_of,
    vector_type,
)

_FLOAT_INFINITY = 0x7F800000
_HALF_REBIAS = (127 - 15) << 23


def _half_to_float(builder: Builder, bits: Value) -> Value:
    if builder.machine.converts_half:
        kind = vector_type("half", bits.lanes)
        half = builder.pure(f"bitcast {bits.typed} to {kind}")
        return Value(builder.pure(f"fpext {kind} {half} to {type_of('float32', bits.lanes)}"), "float32", bits.lanes)
    op = functools.partial(instruction, builder)
    wide = conversion(builder, "zext", bits, "uint32")
    magnitude = op("shl", op("and", wide, 0x7FFF), 13)
    # Scaling moves the exponent to its new bias, and normalises what was subnormal.
    finite = op("fmul", conversion(builder, "bitcast", magnitude, "float32"), 2.0**112)
    special = op("icmp uge", magnitude, 0x7C00 << 13, "bool")
    unsigned = select(
        builder, special, op("or", magnitude, _FLOAT_INFINITY), conversion(builder, "bitcast", finite, "uint32")
    )
    return conversion(builder, "bitcast", op("or", unsigned, op("shl", op("and", wide, 0x8000), 16)), "float32")


def _float_to_half(builder: Builder, value: Value) -> Value:
    if builder.machine.converts_half:
        kind = vector_type("half", value.lanes)
        half = builder.pure(f"fptrunc {value.typed} to {kind}")
        return Value(builder.pure(f"bitcast {kind} {half} to {type_of('uint16', value.lanes)}"), "uint16", value.lanes)
    op = functools.partial(instruction, builder)
    bits = conversion(builder, "bitcast", value, "uint32")
    magnitude = op("and", bits, 0x7FFFFFFF)
    normal = op("lshr", _round_to_even(builder, op("sub", magnitude, _HALF_REBIAS), 13), 13)
    # Adding a half rounds a tiny value to a whole number of the smallest float16.
    aligned = op("fadd", conversion(builder, "bitcast", magnitude, "float32"), 0.5)
    subnormal = op("and", conversion(builder, "bitcast", aligned, "uint32"), 0xFFFF)
    result = select(builder, op("icmp ult", magnitude, _HALF_REBIAS + (1 << 23), "bool"), subnormal, normal)
    result = intrinsic(builder, "umin", result, constant(0x7C00, "uint32"))
    result = select(builder, op("icmp ugt", magnitude, _FLOAT_INFINITY, "bool"), constant(0x7E00, "uint32"), result)
    return conversion(builder, "trunc", op("or", result, op("and", op("lshr", bits, 16), 0x8000)), "uint16")


def _round_to_even(builder: Builder, bits: Value, dropped: int) -> Value:
    """Add what makes dropping the low bits round to nearest, ties to even."""
    op = functools.partial(instruction, builder)
    return op("add", op("add", bits, (1 << dropped - 1) - 1), op("and", op("lshr", bits, dropped), 1))


def _float_to_bfloat(builder: Builder, value: Value) -> Value:
    op = functools.partial(instruction, builder)
    bits = conversion(builder, "bitcast", value, "uint32")
    rounded = select(
        builder, op("fcmp uno", value, value, "bool"), op("or", bits, 1 << 22), _round_to_even(builder, bits, 16)
    )
    return conversion(builder, "trunc", op("lshr", rounded, 16), "uint16")


def to_memory(builder: Builder, value: Value) -> Value:
    """Return the bits that represent a value in memory."""
    if value.dtype in HALVES:
        return (_float_to_half if value.dtype == "float16" else _float_to_bfloat)(builder, value)
    return conversion(builder, "zext", value, "uint8") if value.dtype == "bool" else value


def from_memory(builder: Builder, bits: Value, dtype: str) -> Value:
    """Return the value that some bits from memory represent."""
    if dtype == "float16":
        return _half_to_float(builder, bits)._replace(dtype=dtype)
    if dtype == "bfloat16":
        return conversion(
            builder, "bitcast", instruction(builder, "shl", conversion(builder, "zext", bits, "uint32"), 16), dtype
        )
    return instruction(builder, "icmp ne", bits, 0, "bool") if dtype == "bool" else bits


def rounded(builder: Builder, value: Value) -> Value:
    """Round the float32 result of an operation on 16-bit floats to their precision."""
    return from_memory(builder, to_memory(builder, value), value.dtype) if value.dtype in HALVES else value


def _narrow_to_odd(builder: Builder, value: Value) -> Value:
    """Narrow to float32 such that rounding again, to float16, gives the correctly rounded result."""
    op = functools.partial(instruction, builder)
    bits = conversion(builder, "bitcast", value, "uint64")
    dropped = (1 << 29) - 1
    sticky = op("and", op("or", bits, op("add", op("and", bits, dropped), dropped)), ~dropped)
    return conversion(builder, "fptrunc", conversion(builder, "bitcast", sticky, "float64"), "float32")


def _truncate(builder: Builder, value: Value, dtype: str) -> Value:
    """Convert a float to an integer, saturating. LLVM's own intrinsic for this goes lane by lane on x86."""
    low, high = dtypes.integer_range(dtype)
    whole = conversion(builder, "fptosi" if low else "fptoui", value, dtype)
    for test, limit, instead in (("ole", low, low), ("oge", high + 1, high), ("uno", 0, 0)):
        beyond = instruction(builder, f"fcmp {test}", value, limit, "bool")
        whole = select(builder, beyond, constant(instead, dtype), whole)
    return whole


def cast(builder: Builder, value: Value, dtype: str) -> Value:
    """Convert a value to a dtype."""
    source = value.dtype
    if source == dtype:
        return value
    from_float, signed = source in dtypes.FLOATS, source in dtypes.SIGNED
    if dtype == "bool":
        return instruction(builder, "fcmp une" if from_float else "icmp ne", value, 0, "bool")
    if dtype in dtypes.FLOATS:
        if not from_float:
            value = conversion(builder, "sitofp" if signed else "uitofp", value, dtype)
        elif dtype == "float64":
            value = conversion(builder, "fpext", value, dtype)
        elif source == "float64":
            value = (
                _narrow_to_odd(builder, value) if dtype == "float16" else conversion(builder, "fptrunc", value, dtype)
            )
        return rounded(builder, value._replace(dtype=dtype))
    if from_float:
        return cast(builder, _truncate(builder, value, dtypes.truncation_type(dtype)), dtype)
    if value.type == type_of(dtype, value.lanes):
        return value._replace(dtype=dtype)
    if dtypes.BITS[source] > dtypes.BITS[dtype]:
        return conversion(builder, "trunc", value, dtype)
    return conversion(builder, "sext" if signed else "zext", value, dtype)


def reinterpret(builder: Builder, value: Value, dtype: str) -> Value:
    """Read a value's bits as another dtype."""
    return from_memory(builder, conversion(builder, "bitcast", to_memory(builder, value), stored_as(dtype)), dtype)
