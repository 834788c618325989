"""Typed LLVM values, scalar or vector, and ways to move their lanes.

In registers a 16-bit float is a float32 that holds a value of the narrower type, and a bool is an i1.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Builder

HALVES = ("float16", "bfloat16")


def element_type(dtype: str) -> str:
    """Return the LLVM type of one lane."""
    if dtype in dtypes.FLOATS:
        return "double" if dtype == "float64" else "float"
    return "i1" if dtype == "bool" else f"i{dtypes.BITS[dtype]}"


def vector_type(element: str, lanes: int) -> str:
    """Return the LLVM type of some lanes."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def type_of(dtype: str, lanes: int) -> str:
    """Return the LLVM type of a value."""
    return vector_type(element_type(dtype), lanes)


def stored_as(dtype: str) -> str:
    """Return the dtype whose register form has the bytes that `dtype` has in memory."""
    return "uint8" if dtype == "bool" else "uint16" if dtype in HALVES else dtype


class Value(NamedTuple):
    """An LLVM operand. With one lane it is a scalar, which stands for the same value in every lane."""

    ref: str
    dtype: str
    lanes: int = 1

    @property
    def type(self) -> str:
        """The LLVM type."""
        return type_of(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        """The type and the operand, as instructions take them."""
        return f"{type_of(self.dtype, self.lanes)} {self.ref}"

    @property
    def argument(self) -> tuple[str, str]:
        """The type and the operand, as `Builder.call` takes them."""
        return type_of(self.dtype, self.lanes), self.ref

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        return _suffix(self.dtype, self.lanes)


@functools.cache
def _suffix(dtype: str, lanes: int) -> str:
    element = element_type(dtype)
    return (f"v{lanes}" if lanes > 1 else "") + {"float": "f32", "double": "f64"}.get(element, element)


def is_nan(builder: Builder, value: Value) -> Value:
    """Test each lane of a float."""
    if value.ref.startswith("0x"):
        return constant(math.isnan(struct.unpack(">d", bytes.fromhex(value.ref[2:]))[0]), "bool")
    return instruction(builder, "fcmp uno", value, value, "bool")


def _literal(value: float, dtype: str) -> str:
    if dtype in dtypes.FLOATS:
        return "0x" + struct.pack(">d", value).hex()
    return str(bool(value)).lower() if dtype == "bool" else str(dtypes.wrap(int(value), f"int{dtypes.BITS[dtype]}"))


def constant(value: float, dtype: str, lanes: int = 1) -> Value:
    """Return a constant with one value in every lane."""
    literal = _literal(value, dtype)
    return Value(literal if lanes == 1 else f"splat ({element_type(dtype)} {literal})", dtype, lanes)


def constant_vector(values: Sequence[float], dtype: str) -> Value:
    """Return a constant with a value for each lane."""
    return _constant_vector(tuple(values), dtype)


@functools.lru_cache(1024)
def _constant_vector(values: tuple[int, ...], dtype: str) -> Value:
    element = element_type(dtype)
    return Value(f"<{', '.join(f'{element} {_literal(value, dtype)}' for value in values)}>", dtype, len(values))


def splat(builder: Builder, value: Value, lanes: int) -> Value:
    """Broadcast a scalar to every lane. A vector is returned as it is."""
    if value.lanes == lanes:
        return value
    if not value.ref.startswith("%"):
        return Value(f"splat ({value.typed})", value.dtype, lanes)
    kind = type_of(value.dtype, lanes)
    first = builder.pure(f"insertelement {kind} poison, {value.typed}, i32 0")
    return Value(
        builder.pure(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer"),
        value.dtype,
        lanes,
    )


def shuffle(builder: Builder, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
    """Pick lanes from `a` followed by `b`, which is zeros if absent. One pick gives a scalar."""
    if len(picks) == 1:
        return Value(builder.pure(f"extractelement {a.typed}, i32 {picks[0]}"), a.dtype)
    second = "zeroinitializer" if b is None else b.ref
    order = constant_vector(picks, "int32")
    return Value(builder.pure(f"shufflevector {a.typed}, {a.type} {second}, {order.typed}"), a.dtype, len(picks))


def select(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Choose, lane by lane."""
    lanes = max(condition.lanes, a.lanes, b.lanes)
    a, b = splat(builder, a, lanes), splat(builder, b, lanes)
    if condition.ref in ("true", "false"):
        return a if condition.ref == "true" else b._replace(dtype=a.dtype)
    return Value(builder.pure(f"select {condition.typed}, {a.typed}, {b.typed}"), a.dtype, lanes)


def any_lane(builder: Builder, mask: Value) -> str:
    """Return an i1 that is true if some lane is."""
    return mask.ref if mask.lanes == 1 else builder.call("i1", f"llvm.vector.reduce.or.{mask.suffix}", mask.argument)


def instruction(builder: Builder, name: str, a: Value, b: Value | float, dtype: str | None = None) -> Value:
    """Apply a two-operand LLVM instruction."""
    b = b if isinstance(b, Value) else constant(b, a.dtype)
    if name == "and" and "true" in (a.ref, b.ref):
        return b if a.ref == "true" else a
    lanes = max(a.lanes, b.lanes)
    a, b = splat(builder, a, lanes), splat(builder, b, lanes)
    return Value(builder.pure(f"{name} {a.typed}, {b.ref}"), dtype or a.dtype, lanes)


def conversion(builder: Builder, name: str, value: Value, dtype: str) -> Value:
    """Apply an LLVM conversion instruction."""
    return Value(builder.pure(f"{name} {value.typed} to {type_of(dtype, value.lanes)}"), dtype, value.lanes)


def intrinsic(builder: Builder, name: str, *operands: Value) -> Value:
    """Call an LLVM intrinsic whose operands and result have one type."""
    lanes = max(operand.lanes for operand in operands)
    args = [splat(builder, operand, lanes) for operand in operands]
    result = builder.call(args[0].type, f"llvm.{name}.{args[0].suffix}", *(arg.argument for arg in args))
    return Value(result, args[0].dtype, lanes)


def fenced(builder: Builder, vector: Value) -> Value:
    """Return a vector of whole 32-bit words behind an optimization barrier, which costs no instruction."""
    count = vector.lanes * dtypes.size_of(vector.dtype) // 4
    floats = f"<{count} x float>"
    kind = vector.type
    bits = vector.ref if kind == floats else builder.pure(f"bitcast {vector.typed} to {floats}")
    hidden = builder.call(floats, f"llvm.arithmetic.fence.v{count}f32", (floats, bits))
    ref = hidden if kind == floats else builder.pure(f"bitcast {floats} {hidden} to {kind}")
    return Value(ref, vector.dtype, vector.lanes)


def transpose(builder: Builder, rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors by swapping ever smaller blocks."""
    size, result = len(rows), list(rows)
    block = size // 2
    while block:
        upper = [lane + size - block if lane & block else lane for lane in range(size)]
        lower = [lane + size if lane & block else lane + block for lane in range(size)]
        for row in range(size):
            if not row & block:
                a, b = result[row], result[row + block]
                result[row], result[row + block] = shuffle(builder, a, b, upper), shuffle(builder, a, b, lower)
        block //= 2
    return result
