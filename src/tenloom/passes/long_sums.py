"""Blocked summation: adds a long float32 sum a block at a time, so that its error is that of one block.

    for k in range(n):              total = 0
        C += A[k]             =>    for block in range(ceildiv(n, 256)):
                                        for k in the block: C += A[k]
                                        total, C = total + C, the error of that addition
                                    C += total

The update itself is untouched. Where the length is symbolic, a short sum skips the other statements.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tenloom.analysis.verify import size_variables
from tenloom.arith.values import ValueRanges
from tenloom.ir import ops
from tenloom.ir.accumulation import added_term, store_to, updates_of
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, Load, Var, constant_value
from tenloom.ir.stmt import Block, For, If, Let, LoopKind, PrimFunc, Stmt, guarded, sequence
from tenloom.ir.visit import exchanged, loads, statements
from tenloom.passes.reduction_nests import ReductionNest, rewrite_nests
from tenloom.target.machine import Machine


class _Limits(NamedTuple):
    """In additions to one accumulator."""

    longest_plain: int
    block: int


LONGEST_PLAIN_SUM = 1024
_SUM = _Limits(LONGEST_PLAIN_SUM, 256)
# A GEMM's accumulators fill the registers, so emptying them costs more.
_DOT_PRODUCT = _Limits(8192, 1024)


def float32_sums(block: Block) -> list[Load]:
    """Return the float32 accumulators of a block that only adds to them."""
    updates = updates_of(block)
    terms = [added_term(cell, value) for cell, value in updates.items()]
    if any(term is None or not updates.keys().isdisjoint(loads(term)) for term in terms):
        return []
    conditions = [stmt.condition for stmt in statements(block.body) if isinstance(stmt, If)]
    return [cell for cell in updates if cell.dtype == "float32" and updates.keys().isdisjoint(loads(*conditions))]


def _limits(nest: ReductionNest) -> _Limits:
    terms = [added_term(cell, value) for cell, value in updates_of(nest.block).items()]
    is_product = all(term is not None and term.op == "mul" and term.args[0] is not term.args[1] for term in terms)
    return _DOT_PRODUCT if is_product and sum(loop.extent is not ONE for loop in nest.tile) > 1 else _SUM


def _most_steps(loop: For) -> float:
    extent = constant_value(loop.extent)
    if loop.extent.op == "index":  # Data may have a known range.
        extent = ValueRanges().of(loop.extent.args[0])[1]
    return max(extent, 1) if extent is not None else loop.limit or math.inf


def _is_long(nest: ReductionNest, longest: int) -> Expr:
    """Return a condition that holds if the sum has more steps than that, and can be evaluated before its loops."""
    first, *rest = nest.steps
    if any(loop.extent.reads or not loop.extent.free <= nest.sizes for loop in rest):
        return TRUE
    # Each extent is cut short, so that the product cannot overflow.
    steps = first.extent
    for loop in rest:
        steps = ops.binary("min", steps, longest + 1) * ops.binary("min", loop.extent, longest + 1)
    return steps > longest


def _in_blocks(loop: For, length: int, after_each: Stmt) -> Stmt:
    if length == 1:
        return replace(loop, body=sequence([loop.body, after_each]))
    if _most_steps(loop) <= 2 * length:
        return sequence([loop, after_each])
    if loop.min.reads or loop.extent.reads:
        start, count = Var(f"{loop.var.name}.start", "int64"), Var(f"{loop.var.name}.count", "int64")
        blocks = _in_blocks(replace(loop, min=start, extent=count), length, after_each)
        return Let(start, ops.as_index(loop.min), Let(count, ops.as_index(loop.extent), blocks))
    block = Var(f"{loop.var.name}.block", loop.var.dtype)
    extent = ops.binary("min", length, loop.extent - block * length)
    inner = replace(loop, min=loop.min + block * length, extent=extent, limit=length)
    return For(block, ZERO, ops.ceildiv(loop.extent, length), sequence([inner, after_each]))


def addition_error(total: Expr, term: Expr, result: Expr) -> Expr:
    """Return what was rounded off when a term was added to a total, or zero if the result is not finite."""
    return ops.conditional("select", abs(result) < math.inf, (total - result) + term, 0.0)


def _carry(cell: Load, total: Load) -> Stmt:
    """Move an accumulator into its total, and leave in it what that addition rounds off."""
    new = Var("total", "float32")
    return Let(new, total + cell, sequence([store_to(cell, addition_error(total, cell, new)), store_to(total, new)]))


def _blocked(nest: ReductionNest, machine: Machine) -> Stmt | None:
    limits = _limits(nest)
    if math.prod(map(_most_steps, nest.steps)) <= limits.longest_plain:
        return None
    totals = {cell: nest.temporary(own, "total") for own, cell in nest.cells.items()}
    is_fixed = not any(extent.free for total in totals.values() for extent in total.source.shape)
    if not is_fixed and (nest.in_kernel or machine.is_plain_c):
        return None  # There is no memory of a symbolic size there.
    inner = 1.0
    for cut in reversed(nest.steps):
        if cut.kind is not LoopKind.UNROLLED and inner * _most_steps(cut) > limits.block:
            break
        inner *= _most_steps(cut)
    else:
        return None

    is_long = Var("is_long", "bool")
    condition = _is_long(nest, limits.longest_plain)

    def if_long(name: str, parts: list[Stmt], within: For | None = None) -> Stmt:
        return guarded(is_long if condition.reads else condition, nest.over_tile(sequence(parts), name, within))

    start = if_long("start", [store_to(each, ops.const(0.0)) for each in totals.values()])
    carry = if_long("carry", [_carry(cell, total) for cell, total in totals.items()], cut)
    finish = if_long("finish", [store_to(cell, total + cell) for cell, total in totals.items()])
    loop = exchanged(nest.steps[0], cut, _in_blocks(cut, max(1, int(limits.block / inner)), carry))
    whole = nest.between([each.source for each in totals.values()], start, loop, finish)
    return Let(is_long, condition, whole) if condition.reads else whole


def block_long_sums(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    body = rewrite_nests(function.body, size_variables(function), float32_sums, lambda nest: _blocked(nest, machine))
    return replace(function, body=body)
