"""Recognises the update of a register tile by dot products, in which rows share one word and columns the other.

for row in unroll(8):
    for column in vectorized(12):
        acc[row * 12 + column] += dot(A[row, k], B[k, column]) + ...
"""

from collections.abc import Collection
from typing import NamedTuple

from tenloom.ir.expr import ZERO, Expr, Load, constant_value
from tenloom.ir.stmt import REGISTER_SCOPE, Evaluate, For, LoopKind, Stmt, Store
from tenloom.ir.visit import loads, statements


class TileUpdate(NamedTuple):
    """A tile of one row has no loop over `rows`. `words` has the row's and the column's, for each product in turn."""

    rows: For | None
    columns: For
    cell: Load
    instruction: str
    words: list[tuple[Expr, Expr]]

    @property
    def height(self) -> int:
        """How many rows it has."""
        return 1 if self.rows is None else constant_value(self.rows.extent) or 0

    @property
    def width(self) -> int:
        """How many columns it has."""
        return constant_value(self.columns.extent) or 0


def _is_whole(loop: For, kind: LoopKind, cell: Load) -> bool:
    return loop.kind is kind and loop.min is ZERO and bool(constant_value(loop.extent)) and loop.var in cell.free


def tile_update(stmt: Stmt, instructions: Collection[str]) -> TileUpdate | None:
    """Describe a statement, if it only adds some of these dot products to a tile of a fixed size."""
    rows, columns = (stmt, stmt.body) if isinstance(stmt, For) and isinstance(stmt.body, For) else (None, stmt)
    if not isinstance(columns, For) or not isinstance(store := columns.body, Store):
        return None
    cell, total, products = Load(store.buffer, store.indices), store.value, list[Expr]()
    while total.op == "add" and total.args[1].op in instructions:
        total, product = total.args
        products.insert(0, product)
    if not products or total is not cell or store.buffer.scope != REGISTER_SCOPE:
        return None
    if not _is_whole(columns, LoopKind.VECTORIZED, cell) or (rows and not _is_whole(rows, LoopKind.UNROLLED, cell)):
        return None
    words = [(b, a) if columns.var in a.free else (a, b) for a, b in (each.args for each in products)]
    is_shared = all(columns.var not in a.free and (rows is None or rows.var not in b.free) for a, b in words)
    if not is_shared or any(load.source is store.buffer for load in loads(*products)):
        return None
    return TileUpdate(rows, columns, cell, products[0].op, words)


def only_prefetches(stmt: Stmt) -> bool:
    """Tell whether a statement does nothing else."""
    return all(
        isinstance(each, For) or (isinstance(each, Evaluate) and each.value.op == "prefetch")
        for each in statements(stmt)
    )
