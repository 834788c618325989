"""Gaussian elimination with partial pivoting."""

from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.reduction import argmax


def eliminate(data: Tensor) -> list[Tensor]:
    """One step of Gaussian elimination: of [count, n, n], the smaller matrices that remain, and the signed pivots."""
    count, size, _ = data.shape
    pivots = argmax(te.compute((count, size), lambda b, i: te.abs(data(b, i, 0)), "column"), 1)

    def pivot_row(b: Expr, j: Any) -> Expr:
        return data(b, te.max(te.min(ops.as_index(pivots(b)), size - 1), 0), j)

    def remaining(b: Expr, i: Expr, j: Expr) -> Expr:
        row = te.if_then_else(pivots(b).equal(i + 1), data(b, 0, j + 1), data(b, i + 1, j + 1))
        lead = te.if_then_else(pivots(b).equal(i + 1), data(b, 0, 0), data(b, i + 1, 0))
        return te.if_then_else(lead.equal(0), row, row - lead / pivot_row(b, 0) * pivot_row(b, j + 1))

    signed = te.compute([count], lambda b: te.if_then_else(pivots(b).equal(0), pivot_row(b, 0), -pivot_row(b, 0)))
    return [te.compute((count, size - 1, size - 1), remaining, "remaining"), signed]
