"""Bounds on integer data, from the dtypes that it is made of."""

from collections.abc import Mapping
from typing import Any

from tenloom.base import dtypes
from tenloom.ir.expr import COMPARISONS, CONDITIONALS, Expr, IntImm, Load

Interval = tuple[int, int]


def contains(outer: Interval, inner: Interval) -> bool:
    """Tell whether one interval holds all of another."""
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _hull(*values: int) -> Interval:
    return min(values), max(values)


def _compared(op: str, a: Interval, b: Interval) -> Interval:
    if op in ("gt", "ge"):
        op, a, b = "lt" if op == "gt" else "le", b, a
    if op in ("lt", "le"):
        slack = int(op == "le")
        return int(a[1] < b[0] + slack), int(a[0] < b[1] + slack)
    always, ever = int(a == b and a[0] == a[1]), int(a[0] <= b[1] and b[0] <= a[1])
    return (always, ever) if op == "eq" else (1 - ever, 1 - always)


def _exact(op: str, bits: int, a: Interval, b: Interval) -> Interval | None:
    """Return the range of an operation on unbounded integers, if it is known."""
    if op == "add":
        return a[0] + b[0], a[1] + b[1]
    if op == "sub":
        return a[0] - b[1], a[1] - b[0]
    if op == "mul":
        return _hull(*(x * y for x in a for y in b))
    if op in ("min", "max"):
        pick = min if op == "min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if op in ("shl", "shr") and contains((0, bits - 1), b):
        return _hull(*(x << y if op == "shl" else x >> y for x in a for y in b))
    if op in ("div", "floordiv") and b[0] > 0:
        return _hull(*(x // y if x >= 0 or op == "floordiv" else -(-x // y) for x in a for y in b))
    if op in ("mod", "floormod") and b[0] > 0:
        return (1 - b[1] if op == "mod" and a[0] < 0 else 0), b[1] - 1
    if op == "and" and max(a[0], b[0]) >= 0:
        return 0, min(each[1] for each in (a, b) if each[0] >= 0)
    return None


class ValueRanges:
    """Finds an interval that holds each value of an integer or boolean expression.

    `known` narrows the elements of some buffers or tensors. An index may have any value.
    """

    def __init__(self, known: Mapping[Any, Interval] | None = None) -> None:
        self._known, self._found = dict(known or {}), dict[Expr, Interval | None]()

    def alias(self, view: Any, source: Any) -> None:
        """Note that one buffer's elements are among another's."""
        if source in self._known:
            self._known[view] = self._known[source]

    def of(self, expr: Expr) -> Interval:
        """Return an interval of the values."""
        return self.unwrapped(expr) or dtypes.integer_range(expr.dtype)

    def unwrapped(self, expr: Expr) -> Interval | None:
        """Return an interval of the values if the outermost operation is known not to overflow, and to be defined."""
        if expr not in self._found:
            found = self._find(expr)
            self._found[expr] = found if found and contains(dtypes.integer_range(expr.dtype), found) else None
        return self._found[expr]

    def _find(self, expr: Expr) -> Interval | None:
        op, args = expr.op, expr.args
        if isinstance(expr, IntImm):
            return expr.value, expr.value
        if isinstance(expr, Load):
            return self._known.get(expr.source)
        if expr.is_index or not args or any(arg.dtype not in (*dtypes.INTEGERS, "bool") for arg in args):
            return None
        if op in COMPARISONS and all(arg.is_index for arg in args):
            return None
        ranges = [self.of(arg) for arg in args]
        if op in CONDITIONALS:
            return _hull(*(ranges[1] if ranges[0][1] else ()), *(() if ranges[0][0] else ranges[2]))
        if op in COMPARISONS:
            return _compared(op, *ranges) if args[0].dtype == args[1].dtype else None
        if op == "cast":
            return ranges[0]
        if any(arg.dtype != expr.dtype for arg in args) or expr.dtype == "bool":
            return None
        if op == "neg":
            return -ranges[0][1], -ranges[0][0]
        if op == "abs":
            return max(0, ranges[0][0], -ranges[0][1]), max(map(abs, ranges[0]))
        return _exact(op, dtypes.BITS[expr.dtype], *ranges) if len(args) == 2 else None
