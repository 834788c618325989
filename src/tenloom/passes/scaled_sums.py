"""Hoists the scale factors of a sum's terms out of the loops in which they are invariant.

for b, k:                                      for b:
    C += scale(float(D[b, k]), S[b])    =>         part = 0
                                                   for k: part += D[b, k]
                                                   C += float(part) * S[b]

Whoever writes `scale` vouches that such a part fits its dtype. Where nothing can be taken out, it is a product.
"""

from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.ir import ops
from tenloom.ir.accumulation import added_term, store_to, updates_of
from tenloom.ir.expr import ZERO, Expr, Load, Var, index_const
from tenloom.ir.semantics import MARKED_PRODUCTS
from tenloom.ir.stmt import Block, For, LoopKind, PrimFunc, Stmt, Store
from tenloom.ir.visit import (
    exchanged,
    expressions,
    map_children,
    map_own_expressions,
    rewrite,
    statements,
    subexpressions,
    substitute,
)
from tenloom.passes.reduction_nests import ReductionNest, rewrite_nests
from tenloom.target.machine import Machine


def _scaled_sums(block: Block) -> list[Load]:
    updates = updates_of(block) if isinstance(block.body, Store) else {}
    terms = {cell: added_term(cell, value) for cell, value in updates.items()}
    return [cell for cell, term in terms.items() if term is not None and term.op == "scale"]


def _in_turns(nest: ReductionNest, first: Expr, second: Expr) -> tuple[ReductionNest, Expr]:
    """Add two products one after the other, each to the whole tile, so that only one's operands need registers."""
    inside, turn = set(statements(nest.steps[-1])), Var("turn", "int64")
    body = next((loop for loop in nest.tile if loop in inside), nest.block)
    turns = For(turn, ZERO, index_const(2), body, LoopKind.UNROLLED)
    factors = (ops.conditional("select", turn < 1, *pair) for pair in zip(first.args, second.args, strict=True))
    root = exchanged(nest.steps[0], body, turns)
    assert isinstance(root, For)
    return replace(nest, steps=[root, *nest.steps[1:], turns]), ops.binary("mul", *factors)


def _factored(nest: ReductionNest) -> Stmt | None:
    ((own, cell),), block = nest.cells.items(), nest.block
    term, scales = added_term(own, updates_of(block)[own]), list[Expr]()
    assert term is not None
    while term.op == "scale":
        scale = substitute(term.args[1], {axis.var: axis.value for axis in block.axes})
        if any(loop.var in scale.free for loop in nest.steps):
            break
        term, scales = term.args[0], [scale, *scales]
    if not scales:
        return None  # An inner nest is tried next.
    term = term.args[0] if term.op == "cast" and term.args[0].dtype == "int32" else term
    part = nest.temporary(own, "part", term.dtype)
    total = ops.cast("float32", part)
    for scale in scales[:-1]:
        total *= scale
    start = nest.over_tile(store_to(part, ops.const(0, term.dtype)), "start")
    finish = nest.over_tile(store_to(cell, ops.fma(total, scales[-1], cell)), "scale")
    if term.op == "add" and all(each.op == "mul" for each in term.args):
        nest, term = _in_turns(nest, *term.args)
    loop = nest.reducing_into([part], lambda inside: store_to(inside[0], inside[0] + term))
    return nest.between([part.source], start, loop, finish)


def _with_plain_products(stmt: Stmt) -> Stmt:
    def plain(part: Expr) -> Expr:
        return ops.binary("mul", *part.args) if part.op in MARKED_PRODUCTS else part

    stmt = map_own_expressions(stmt, lambda expr: rewrite(expr, plain))
    return map_children(stmt, _with_plain_products)


def factor_scales(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    if not any(part.op in MARKED_PRODUCTS for part in subexpressions(*expressions(function.body))):
        return function
    body = rewrite_nests(function.body, size_variables(function), _scaled_sums, _factored)
    return replace(function, body=_with_plain_products(body))
