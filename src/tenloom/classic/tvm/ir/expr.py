"""`tvm.ir.expr`."""

from typing import Any

from tenloom.ir import ops, stmt
from tenloom.ir.expr import Expr as PrimExpr

__all__ = ["PrimExpr", "Range"]


class _RangeKind(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, stmt.Range)

    def __call__(cls, begin: Any, end: Any = None) -> stmt.Range:
        start, stop = map(ops.convert, (0, begin) if end is None else (begin, end))
        return stmt.Range(start, stop - start)


class Range(metaclass=_RangeKind):
    """`Range(end)` or `Range(begin, end)`."""

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any) -> stmt.Range:
        """Return the range of `extent` integers from `min_value`."""
        return stmt.Range(ops.convert(min_value), ops.convert(extent))
