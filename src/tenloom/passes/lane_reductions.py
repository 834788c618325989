"""Rewrites each reduction in lanes that is not the one update `cell = op(cell, term)`, which code generation knows.

Several such updates get a loop each. A choice such as argmax's becomes a search for the position that wins:

    for each window of positions: keep, in each lane, the best key and where it was
    run the update once, at the winning position; or, if a key is NaN, at every position in order
"""

from dataclasses import replace

from tenloom.analysis.accesses import without_blocks
from tenloom.analysis.labels import COMMUTATIVE, is_reduction, reduction_variables
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.accumulation import folded_in_lanes, store_to, updates_of
from tenloom.ir.calls import has_effects
from tenloom.ir.combiners import Selection, selection_of, separate_folds
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, Load, Var, constant_value, index_const
from tenloom.ir.stmt import (
    REGISTER_SCOPE,
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    sequence,
)
from tenloom.ir.visit import map_children, statements, subexpressions, substitute, substitute_in
from tenloom.target.machine import Machine

# Vectors that are searched side by side, to hide the latency of a comparison.
_VECTORS = 4
_NARROWEST = 4


def _is_one_update(block: Stmt) -> bool:
    store = block.body if isinstance(block, Block) else block
    return (
        isinstance(store, Store)
        and store.value.op in COMMUTATIVE
        and store.value.args[0] is Load(store.buffer, store.indices)
    )


def folds_lanes(loop: For) -> bool:
    """Tell whether a loop is the one update `cell = op(cell, term)` that code generation can spread over lanes."""
    block = loop.body
    if not isinstance(block, Block) or not _is_one_update(block) or not is_reduction(block):
        return False
    assert isinstance(block.body, Store)
    return loop.var in reduction_variables(block) and loop.var not in variables_of(block.body.indices)


def _lane_updates(loop: For) -> dict[Expr, Expr]:
    """Return the accumulators of a loop that is one unconditional step of a reduction, with their next values."""
    block = loop.body
    if not isinstance(block, Block) or block.init is not None or block.predicate is not TRUE:
        return {}
    if loop.var not in reduction_variables(block) or any(isinstance(stmt, If) for stmt in statements(block)):
        return {}
    updates = dict[Expr, Expr](updates_of(block).items())
    return {} if any(map(has_effects, updates.values())) else updates


def is_rewritten(loop: For) -> bool:
    """Tell whether this pass takes over a loop in lanes. It keeps the order of the steps wherever that matters."""
    return not _is_one_update(loop.body) and bool(_lane_updates(loop))


def _ascends(term: Expr, var: Var) -> bool:
    while term.op == "cast" and term.dtype in ("int32", "int64"):
        term = term.args[0]
    stride = form_of(term).stride(var) if term.is_index and not term.reads else None
    return stride is not None and not stride.terms and stride.const > 0


def _search(loop: For, found: Selection, width: int, in_order: Stmt) -> Stmt:
    """Return the search of a loop that has `width` steps or more. Its last window overlaps the one before."""
    dtype, counter = found.key.dtype, f"int{dtypes.BITS[found.key.dtype]}"
    keys, starts = (
        Buffer(name, (index_const(width),), kind, REGISTER_SCOPE)
        for name, kind in (("keys", dtype), ("starts", counter))
    )
    best, winner = (
        Load(Buffer(name, (ONE,), kind, "local"), [ZERO]) for name, kind in (("best", dtype), ("winner", counter))
    )
    window, lane, start, key = (
        Var("window", "int64"),
        Var("lane"),
        Var("start", "int64"),
        Var("key", dtype, holds_data=True),
    )
    kept, kept_at, op = Load(keys, [lane]), Load(starts, [lane]), "max" if found.is_greatest else "min"

    def in_lanes(*parts: Stmt) -> Stmt:
        return For(lane, ZERO, index_const(width), sequence(parts), LoopKind.VECTORIZED)

    def key_at(offset: Expr) -> Expr:
        return substitute(found.key, {loop.var: loop.min + offset + lane})

    wins = ops.binary(("g" if found.is_greatest else "l") + ("e" if found.is_last else "t"), key, kept)
    step = [
        store_to(kept_at, ops.conditional("select", wins, ops.as_data(start, counter), kept_at)),
        store_to(kept, ops.binary(op, kept, key)),
    ]
    each_window = Let(
        start, ops.binary("min", window * width, loop.extent - width), in_lanes(Let(key, key_at(start), sequence(step)))
    )
    position = ops.conditional(
        "select", kept.equal(best), kept_at + lane, ops.extreme(counter, greatest=not found.is_last)
    )
    chosen = Var(loop.var.name, "int64")
    once = Let(chosen, loop.min + ops.as_index(winner), substitute_in(without_blocks(loop.body), {loop.var: chosen}))
    parts = [
        in_lanes(store_to(kept, key_at(ZERO)), store_to(kept_at, ZERO)),
        For(window, ONE, (loop.extent - 1) // width, each_window),
        folded_in_lanes(best, op, lane, width, kept),
        folded_in_lanes(winner, "max" if found.is_last else "min", lane, width, position),
        If(best.equal(best) & found.best.equal(found.best), once, in_order) if dtype in dtypes.FLOATS else once,
    ]
    return Allocate((keys, starts, best.source, winner.source), sequence(parts))


def _as_search(loop: For, updates: dict[Expr, Expr], machine: Machine) -> Stmt | None:
    block, found = loop.body, selection_of(updates)
    assert isinstance(block, Block)
    if found is None or loop.min.reads or loop.extent.reads:
        return None
    # Only the winner's other terms are evaluated, so none may be what stops the kernel.
    checks = {part for part in subexpressions(*updates.values()) if part.op == "checked"}
    if not checks <= set(subexpressions(found.key)):
        return None
    values, analyzer = {axis.var: axis.value for axis in block.axes}, Analyzer().within(loop.var, loop.min, loop.extent)
    if found.rank is not None and not _ascends(analyzer.simplify(substitute(found.rank, values)), loop.var):
        return None
    key = substitute(found.key, values)
    key = key if dtypes.BITS[key.dtype] >= 32 else key.astype("float32" if key.dtype in dtypes.FLOATS else "int32")
    found = found._replace(key=key, best=substitute(found.best, values))
    lanes, length, in_order = machine.lanes(key.dtype), constant_value(loop.extent), replace(loop, kind=LoopKind.SERIAL)
    result: Stmt = in_order
    for width in sorted({min(_NARROWEST, lanes), lanes, _VECTORS * lanes}):
        shortest = width if width <= lanes else 2 * width
        if length is None or shortest <= length < 2**31:
            search = _search(loop, found, width, in_order)
            result = search if length else If((loop.extent >= shortest) & (loop.extent < 2**31), search, result)
    return result


def _expanded(loop: For, machine: Machine) -> Stmt:
    block, updates = loop.body, _lane_updates(loop)
    if updates and not machine.is_plain_c and machine.gpu is None:
        assert isinstance(block, Block)
        if folds := separate_folds(updates):
            stores = [
                store_to(cell, ops.binary(op, cell, term))
                for cell, (op, term) in folds.items()
                if isinstance(cell, Load)
            ]
            return sequence(replace(loop, body=replace(block, body=store)) for store in stores)
        if search := _as_search(loop, updates, machine):
            return search
    return replace(loop, kind=LoopKind.SERIAL)


def expand_lane_reductions(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.kind is LoopKind.LANE_REDUCED:
            return stmt if _is_one_update(stmt.body) else _expanded(stmt, machine)
        return map_children(stmt, visit)

    return replace(function, body=visit(function.body))
