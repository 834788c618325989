"""LLVM values with Python's operators, for generating longer pieces of arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tenloom.base import dtypes
from tenloom.codegen.llvm import values
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.values import Value


def _operator(of_floats: str, of_integers: str, dtype: str | None = None) -> Callable[[Number, Number | float], Number]:
    return lambda self, other: self.op(of_floats if self.is_float else of_integers, other, dtype)


class Number:
    """A float32, a float64, a signed integer or a bool, of any number of lanes."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value, self.dtype, self.lanes = builder, value, value.dtype, value.lanes
        self.is_float = value.dtype in dtypes.FLOATS

    def of(self, value: Value) -> Number:
        """Return another value of the same function."""
        return Number(self.builder, value)

    def like(self, other: Number | float) -> Number:
        """Return a constant in this dtype. A `Number` stays as it is."""
        if isinstance(other, Number):
            return other
        return self.of(values.constant(float(np.float32(other)) if self.dtype == "float32" else other, self.dtype))

    def op(self, name: str, other: Number | float, dtype: str | None = None) -> Number:
        """Apply a two-operand instruction."""
        return self.of(values.instruction(self.builder, name, self.value, self.like(other).value, dtype))

    def call(self, name: str, *others: Number | float) -> Number:
        """Apply a portable intrinsic."""
        return self.of(values.intrinsic(self.builder, name, self.value, *(self.like(each).value for each in others)))

    def to(self, name: str, dtype: str) -> Number:
        """Apply a conversion instruction."""
        return self.of(values.conversion(self.builder, name, self.value, dtype))

    def reinterpreted(self) -> Number:
        """Return a float's bits as an integer, or the reverse."""
        return self.to("bitcast", f"{'int' if self.is_float else 'float'}{dtypes.BITS[self.dtype]}")

    def unless(self, condition: Number, instead: Number | float) -> Number:
        """Return another value in the lanes where a condition holds."""
        return self.of(values.select(self.builder, condition.value, self.like(instead).value, self.value))

    def times_plus(self, factor: Number | float, addend: Number | float) -> Number:
        """Multiply and add, with one rounding if the machine can."""
        return self.call("fmuladd", factor, addend)

    def equals(self, other: Number | float) -> Number:
        """Compare for equality."""
        return self.op("fcmp oeq" if self.is_float else "icmp eq", other, "bool")

    def is_nan(self) -> Number:
        """Tell which lanes are NaN."""
        return self.op("fcmp uno", self, "bool")

    def shuffled(self, picks: Sequence[int], other: Number | None = None) -> Number:
        """Pick lanes from this value followed by another."""
        return self.of(values.shuffle(self.builder, self.value, other.value if other else None, picks))

    __add__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "sdiv")
    __and__ = _operator("and", "and")
    __or__ = _operator("or", "or")
    __xor__ = _operator("xor", "xor")
    __lshift__ = _operator("shl", "shl")
    __rshift__ = _operator("lshr", "lshr")  # It fills with zeros.
    __lt__ = _operator("fcmp olt", "icmp slt", "bool")
    __le__ = _operator("fcmp ole", "icmp sle", "bool")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "bool")
    __ge__ = _operator("fcmp oge", "icmp sge", "bool")

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __neg__(self) -> Number:
        return self.of(self.value._replace(ref=self.builder.pure(f"fneg {self.value.typed}")))

    def __abs__(self) -> Number:
        return self.call("fabs")

    def __invert__(self) -> Number:
        return self ^ -1


class Variable:
    """A number that changes. LLVM keeps it in a register."""

    def __init__(self, start: Number) -> None:
        self._start, self._address = start, start.builder.alloca(start.value.type, "variable", 64)
        self.set(start)

    def get(self) -> Number:
        """Return the present value."""
        builder, value = self._start.builder, self._start.value
        return Number(builder, value._replace(ref=builder.value(f"load {value.type}, ptr {self._address}")))

    def set(self, number: Number) -> None:
        """Give it another value."""
        number.builder.do(f"store {number.value.typed}, ptr {self._address}")
