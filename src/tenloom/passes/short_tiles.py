"""Gives a register tile of symbolic height a microkernel for each height, so that few rows cost little.

for k:                               if rows >= 2: for k: acc[0] += ...; acc[1] += ...
    for i in unroll(rows ≤ 2):  =>   elif rows >= 1: for k: acc[0] += ...
        acc[i] += ...
"""

from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.ir.expr import Expr, IntImm, index_const
from tenloom.ir.stmt import REGISTER_SCOPE, Allocate, For, If, LoopKind, PrimFunc, Stmt
from tenloom.ir.visit import map_children, statements
from tenloom.target.machine import Machine

# The code grows with the square of the height.
_TALLEST = 8


def _ragged_loop(tile: Allocate) -> For | None:
    """Return the one unrolled loop of a reduction's tile whose extent varies, if the rest of it is whole."""
    loops = [stmt for stmt in statements(tile.body) if isinstance(stmt, For)]
    ragged = [each for each in loops if each.kind is not LoopKind.SERIAL and not isinstance(each.extent, IntImm)]
    rows = [each for each in ragged if any(isinstance(inner, For) for inner in statements(each.body))]
    if not rows or all(each.kind is not LoopKind.SERIAL for each in loops):
        return None
    first, inner = rows[0], {each.var for each in loops}
    if any(each.extent is not first.extent or each.kind is not LoopKind.UNROLLED for each in rows):
        return None
    is_invariant = not first.extent.reads and inner.isdisjoint(first.extent.free)
    return first if is_invariant and (first.limit or _TALLEST + 1) <= _TALLEST else None


def _with_height(stmt: Stmt, extent: Expr, height: int) -> Stmt:
    stmt = map_children(stmt, lambda child: _with_height(child, extent, height))
    if isinstance(stmt, For) and stmt.extent is extent:
        return replace(stmt, extent=index_const(height), limit=None)
    return stmt


def specialize_short_tiles(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    sizes = size_variables(function)

    def visit(stmt: Stmt) -> Stmt:
        is_tile = isinstance(stmt, Allocate) and all(each.scope == REGISTER_SCOPE for each in stmt.buffers)
        loop = _ragged_loop(stmt) if isinstance(stmt, Allocate) and is_tile else None
        if loop is None or loop.limit is None:
            return map_children(stmt, visit)
        shorter = None
        for height in range(1, loop.limit + 1):
            shorter = If(loop.extent >= height, _with_height(stmt, loop.extent, height), shorter)
        return shorter or stmt

    if not sizes or machine.is_plain_c or machine.gpu:
        return function
    return replace(function, body=visit(function.body))
