"""Lets a warpgroup's matrix multiplications (wgmma) run asynchronously. Without this, each is waited for at once.

for k:                              for k:
    barrier; fill(tile[k + 2])          barrier; fill(tile[k + 2])
    products(tile[k])           =>      begin_products; products(tile[k]); commit_products; wait_products(1)
                                    wait_products(0)

That needs four copies of the tile, since the next step fills one while this step's is still being read.
"""

from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.ir.calls import BEGIN_PRODUCTS, COMMIT_PRODUCTS, WAIT_PRODUCTS
from tenloom.ir.expr import index_const, node
from tenloom.ir.stmt import Evaluate, For, LoopKind, PrimFunc, Seq, Stmt, sequence
from tenloom.ir.visit import buffers_read, buffers_written, map_children, statements
from tenloom.ir.warpgroups import Product, warpgroup_call, warpgroup_calls
from tenloom.passes.cells import Known, slots_in
from tenloom.target.machine import Machine


def _is_product(stmt: Stmt) -> bool:
    return isinstance(warpgroup_call(stmt), Product)


def _only_multiplies(stmt: Stmt) -> bool:
    acts = [part for part in statements(stmt) if not isinstance(part, For | Seq)]
    in_turn = all(part.kind is LoopKind.UNROLLED for part in statements(stmt) if isinstance(part, For))
    return bool(acts) and in_turn and all(map(_is_product, acts))


def _wait(most: int) -> Stmt:
    return Evaluate(node(WAIT_PRODUCTS, "void", index_const(most)))


def _as_group(products: Stmt, left_running: int) -> Stmt:
    begin, commit = (Evaluate(node(mark, "void")) for mark in (BEGIN_PRODUCTS, COMMIT_PRODUCTS))
    return sequence([begin, products, commit, _wait(left_running)])


def _can_run_on(loop: For, known: Known) -> bool:
    """Tell whether the products that end an iteration can last until those of the next have started."""
    if loop.kind is not LoopKind.SERIAL or not isinstance(loop.body, Seq):
        return False
    *before, products = loop.body.stmts
    rest = sequence(before)
    if not _only_multiplies(products) or any(map(_is_product, statements(rest))):
        return False
    operands = {start.buffer for each in warpgroup_calls(products) for start, _ in each.spans()}
    if buffers_written(products) & (buffers_read(rest) | buffers_written(rest)):
        return False
    # By its first barrier, every warpgroup has finished the iteration before last.
    waits = [at for at, stmt in enumerate(before) if isinstance(stmt, Evaluate) and stmt.value.op == "barrier"]
    if not waits or operands & buffers_written(sequence(before[: waits[0]])):
        return False
    used = set(slots_in(products, operands, known))
    return all(
        slot and slot.var is loop.var and slot._replace(shift=(slot.shift + 1) % slot.copies).is_apart_from(read)
        for written, slot in slots_in(rest, operands, known)
        for buffer, read in used
        if buffer is written
    )


def overlap_products(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt, known: Known) -> Stmt:
        if not any(map(_is_product, statements(stmt))):
            return stmt
        if _only_multiplies(stmt):
            return _as_group(stmt, 0)
        inner = known.inside(stmt)
        if isinstance(stmt, For) and isinstance(stmt.body, Seq) and _can_run_on(stmt, inner):
            *before, products = stmt.body.stmts
            return sequence([replace(stmt, body=sequence([*before, _as_group(products, 1)])), _wait(0)])
        return map_children(stmt, lambda child: visit(child, inner))

    return replace(function, body=visit(function.body, Known(Analyzer())))
