"""Keeps a sum accurate where its loops are fused with spatial ones, so that no nest of loops stands for one tile.

The block then keeps a second value beside each element: a 16-bit accumulator's float32 value, or the rounding error
of a long float32 sum, as in Kahan's summation.
"""

import math
from dataclasses import replace

from tenloom.analysis.threads import is_thread_loop
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.accumulation import added_term, narrow_accumulators, store_to, update_in_float32, updates_of
from tenloom.ir.expr import Expr, Load, Var, constant_value
from tenloom.ir.stmt import Allocate, Block, Buffer, For, Let, Stmt, Store, sequence
from tenloom.ir.visit import children, exchanged, map_children, statements, subexpressions, substitute
from tenloom.passes.long_sums import LONGEST_PLAIN_SUM, addition_error, float32_sums


def _beside(cell: Load, suffix: str) -> Load:
    return Load(Buffer(f"{cell.source.name}.{suffix}", cell.source.shape, "float32"), cell.indices)


def _shadowed(block: Block) -> tuple[Block, list[Load]]:
    """Return a block that keeps second values, if it needs any, and those values."""
    assert block.init is not None
    if wide := {cell: _beside(cell, "wide") for cell in narrow_accumulators(block)}:
        body = update_in_float32(
            block.body, wide, lambda cell, value: sequence([store_to(wide[cell], value), store_to(cell, wide[cell])])
        )
        init = sequence([block.init, *(store_to(each, cell) for cell, each in wide.items())])
        return replace(block, init=init, body=body, reads=None, writes=None), list(wide.values())
    length = constant_value(ops.product(axis.domain.extent for axis in block.axes if axis.reduces))
    sums = float32_sums(block) if (math.inf if length is None else length) > LONGEST_PLAIN_SUM else []
    if len(sums) != 1 or len(updates_of(block)) != 1:
        return block, []
    (cell,), (store,) = sums, [each for each in statements(block.body) if isinstance(each, Store)]
    value, error = updates_of(block)[cell], _beside(cell, "error")
    added, term, total = added_term(cell, value), Var("term", "float32"), Var("total", "float32")
    assert added is not None
    stores = sequence([store_to(error, addition_error(cell, term, total)), store_to(cell, total)])
    update = Let(term, error - added if value.op == "sub" else error + added, Let(total, cell + term, stores))
    init = sequence([block.init, store_to(error, ops.const(0.0))])
    return replace(block, init=init, body=exchanged(block.body, store, update), reads=None, writes=None), [error]


def _fused_reductions(stmt: Stmt) -> list[Block]:
    """Return the blocks with an `init` of which some loop moves both a spatial and a reducing axis."""
    found = []
    for block in statements(stmt):
        if isinstance(block, Block) and block.init is not None:
            spatial, reducing = (
                variables_of(axis.value for axis in block.axes if axis.reduces == kind) for kind in (False, True)
            )
            found += [block] if spatial & reducing else []
    return found


def _begins_in(block: Block, inside: list[Stmt]) -> bool:
    """Tell whether a nest starts with a reduction's init. A later piece of a partitioned loop does not."""
    starts: dict[Var, Expr] = {}
    for loop in inside:
        if isinstance(loop, For) and block in statements(loop):
            starts[loop.var] = substitute(loop.min, starts)
    firsts = [substitute(axis.value, starts).equal(axis.domain.min) for axis in block.axes if axis.reduces]
    divisors = [part.args[1] > 0 for part in subexpressions(*firsts) if part.op in ("floordiv", "floormod")]
    return all(map(Analyzer().assuming(*divisors).holds, firsts))


def shadow_fused_reductions(root: Stmt) -> Stmt:
    """Return `root` with second values, each allocated around the outermost loop of its reduction."""
    blocks = _fused_reductions(root)

    def visit(stmt: Stmt) -> Stmt:
        if is_thread_loop(stmt) or not children(stmt):
            return stmt
        buffers: list[Buffer] = []
        inside = list(statements(stmt))
        var = stmt.var if isinstance(stmt, For) and not any(map(is_thread_loop, inside)) else None
        for block in blocks:
            if block in inside and var in variables_of(axis.value for axis in block.axes if axis.reduces):
                own, outputs = set(statements(block)), {cell.source for cell in updates_of(block)}
                others = any(isinstance(each, Store) and each.buffer in outputs and each not in own for each in inside)
                if not others and _begins_in(block, inside):
                    changed, shadows = _shadowed(block)
                    stmt = exchanged(stmt, block, changed) if shadows else stmt
                    buffers += [each.source for each in shadows]
        stmt = map_children(stmt, visit)
        return Allocate(tuple(buffers), stmt) if buffers else stmt

    return visit(root) if blocks else root
