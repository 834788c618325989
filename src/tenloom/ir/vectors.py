"""Vector values, such as a `float32x4`. They exist only while a program is written: storing one makes a vector loop."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import Arithmetic, Expr, IntImm, Load


def split_dtype(dtype: Any) -> tuple[Any, int | None]:
    """Return the dtype of the lanes and their number, or any other dtype with None."""
    found = re.fullmatch(r"([a-z]+\d*)x([1-9]\d*)", dtype) if isinstance(dtype, str) else None
    if found is None:
        return dtype, None
    return dtypes.canonical(found[1]), int(found[2]) if found[2] != "1" else None


class Vector(Arithmetic):
    """So many `lanes`, of which `lane` gives each as an expression of its position."""

    ndim = 1
    _broadcasts = True

    def __init__(self, lanes: Any, lane: Callable[[Expr], Any]) -> None:
        self.lanes, self._lane = ops.as_index(ops.convert_index(lanes, "a number of lanes")), lane
        if self.lanes.reads or (isinstance(self.lanes, IntImm) and self.lanes.value < 1):
            raise ProgramError.here(f"a vector cannot have {self.lanes} lanes")
        self._element = self.lane(ops.const(0)).dtype

    def lane(self, position: Expr) -> Expr:
        """Return the value in one lane."""
        return ops.convert(self._lane(position))

    @property
    def dtype(self) -> str:
        """The dtype of the lanes, then `x` and their number."""
        return f"{self._element}x{self.lanes}"

    def asobject(self) -> Expr:
        raise ProgramError.here(f"a {self.dtype} is used where one number is needed", "Store it in as many elements.")

    def astype(self, dtype: Any) -> Any:
        return cast(dtype, self)

    def equal(self, other: Any) -> Any:
        return self._operate("eq", self, other)

    def _operate(self, op: str, left: Any, right: Any) -> Any:
        return lanewise(functools.partial(ops.binary, op), left, right)

    def __neg__(self) -> Any:
        return lanewise(functools.partial(ops.unary, "neg"), self)

    def __abs__(self) -> Any:
        return lanewise(functools.partial(ops.unary, "abs"), self)

    def __invert__(self) -> Any:
        return lanewise(functools.partial(ops.unary, "not"), self)

    def __bool__(self) -> bool:
        raise ProgramError.here("a vector has no truth value", "Choose lane by lane, with if_then_else.")

    def __repr__(self) -> str:
        return f"{self.dtype}({self.lane(ops.const(0))}, ...)"


def _same_lanes(a: Expr, b: Expr) -> bool:
    return a is b or (isinstance(a, IntImm) and isinstance(b, IntImm) and a.value == b.value)


def lanewise(build: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function of numbers to each lane. An operand that is one number stands in every lane."""
    vectors = [each for each in operands if isinstance(each, Vector)]
    if not vectors:
        return build(*operands)
    for other in vectors[1:]:
        if not _same_lanes(other.lanes, vectors[0].lanes):
            raise ProgramError.here(f"a {vectors[0].dtype} and a {other.dtype} differ in their number of lanes")

    @functools.cache  # Or a value that is used twice at each step would take exponential time.
    def lane(at: Expr) -> Any:
        return build(*(each.lane(at) if isinstance(each, Vector) else each for each in operands))

    return Vector(vectors[0].lanes, lane)


def broadcast(value: Any, lanes: Any) -> Vector:
    """Return a vector with one value in every lane."""
    return Vector(lanes, lambda _: value)


def ramp(base: Any, stride: Any, lanes: Any) -> Vector:
    """Return the vector `base`, `base + stride` and so on."""
    return Vector(lanes, lambda at: ops.convert(base) + at * stride)


def shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> Any:
    """Return the lanes at some constant positions of several vectors, which are counted end to end."""
    lanes = [lane for each in vectors for lane in lanes_of(each)]
    if not indices or not all(isinstance(at, int | IntImm) and 0 <= int(at) < len(lanes) for at in indices):
        raise ProgramError.here(f"a shuffle takes constant positions from 0 to {len(lanes) - 1}")
    *first, last = [ops.convert(lanes[int(at)]) for at in indices]

    def chosen(position: Expr) -> Expr:
        value = last
        for at, lane in enumerate(first):
            value = ops.conditional("select", position.equal(at), lane, value)
        return value

    return Vector(len(indices), chosen) if first else last


def _count(vector: Vector) -> int:
    if not isinstance(vector.lanes, IntImm):
        raise ProgramError.here(f"a {vector.dtype} has no constant number of lanes")
    return vector.lanes.value


def cast(dtype: Any, value: Any) -> Any:
    """Convert a number or each lane of a vector. A number fills the lanes of a vector dtype."""
    element, lanes = split_dtype(dtype)
    result = lanewise(functools.partial(ops.cast, element), value)
    return result if lanes is None else lanewise(lambda kept, _: kept, result, broadcast(0, lanes))


def lanes_of(value: Any) -> list[Expr]:
    """Return each lane of a vector, or a number alone."""
    if not isinstance(value, Vector):
        return [ops.convert(value)]
    return [value.lane(ops.const(at)) for at in range(_count(value))]


def reinterpret(dtype: Any, value: Any) -> Any:
    """Read the bits of a number or a vector as another dtype of the same width. The first lane has the lowest bits."""
    element, count = split_dtype(dtype)
    if count is None and not isinstance(value, Vector):
        return ops.reinterpret(dtype, value)
    element, lanes, count = dtypes.canonical(element), lanes_of(value), count or 1
    old, new = dtypes.BITS[lanes[0].dtype], dtypes.BITS[element]
    if old * len(lanes) != new * count:
        raise ProgramError.here(f"cannot reinterpret {value.dtype} as {dtype}", "Both must be of one width.")
    if old == new:
        return lanewise(functools.partial(ops.reinterpret, element), value)
    wide = f"uint{max(old, new)}"
    bits = [ops.cast(wide, ops.reinterpret(f"uint{old}", each)) for each in lanes]
    if old > new:
        bits = [each >> ops.const(shift, wide) for each in bits for shift in range(0, old, new)]
    else:
        placed = [each << ops.const(at * old % new, wide) for at, each in enumerate(bits)]
        bits = [functools.reduce(operator.or_, placed[at : at + new // old]) for at in range(0, len(bits), new // old)]
    return shuffle([ops.reinterpret(element, ops.cast(f"uint{new}", each)) for each in bits], range(count))


def const(value: Any, dtype: Any = None) -> Any:
    """Return a constant. Without a dtype, an int is int32 and a float is float32, unless they need more bits."""
    element, lanes = split_dtype(dtype)
    if isinstance(value, float) and element is None and not isinstance(value, np.generic):
        element = "float64" if _overflows(value, "float32") else "float32"
    made = ops.const(value, element)
    if isinstance(value, int | float) and made.dtype in dtypes.FLOATS and _overflows(value, made.dtype):
        largest = dtypes.largest_float(made.dtype)
        raise ProgramError.here(f"the constant {value} does not fit {made.dtype}", f"Its greatest value is {largest}.")
    return made if lanes is None else broadcast(made, lanes)


def _overflows(value: float, dtype: str) -> bool:
    if dtype == "float64" or not np.isfinite(float(value)):
        return False
    with np.errstate(over="ignore"):  # In float32, since the shortest digits of its greatest value lie above that.
        return float(np.float32(abs(float(value)))) > dtypes.largest_float(dtype)


def reads_elsewhere(value: Expr, cell: Load) -> bool:
    """Tell whether an expression reads the buffer of an element at any other place."""
    pending, seen = [value], {id(value)}
    while pending:
        part = pending.pop()
        if isinstance(part, Load) and part.source is cell.source and part is not cell:
            return True
        pending += [arg for arg in part.args if arg.reads and id(arg) not in seen]
        seen.update(map(id, part.args))
    return False
