"""Computing a block's index expressions once, into tables."""

import collections
from collections.abc import Iterator
from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import has_effects
from tenloom.ir.expr import ZERO, Expr, Load, Pointer, Var
from tenloom.ir.stmt import NOTHING, Block, BlockAxis, Buffer, For, Stmt, Store, checked_scope, sequence
from tenloom.ir.visit import (
    expressions,
    loads,
    map_children,
    map_own_expressions,
    rebuilt,
    rewrite_loads,
    subexpressions,
    substitute,
)
from tenloom.tir.schedule import dataflow
from tenloom.tir.schedule.dependence import require_no_new_race
from tenloom.tir.schedule.rewriting import as_element, from_zero, nest, within, without_lets
from tenloom.tir.schedule.tree import BlockName, Refusal, Site, Tree, allocating, inserting, step_holding

_DIVISIONS = ("div", "mod", "floordiv", "floormod")


def _is_total(expr: Expr, analyzer: Analyzer) -> bool:
    """Tell whether an expression has a value for every instance, also those in which a condition skipped it."""
    divisors = [
        part.args[1] for part in subexpressions(expr) if part.op in _DIVISIONS and part.dtype in dtypes.INTEGERS
    ]
    return not expr.reads and not has_effects(expr) and all(analyzer.holds(each > 0) for each in divisors)


def _tabulated(block: Site, reads: list[Load], threshold: int, analyzer: Analyzer) -> list[Expr]:
    """Return the largest integer expressions of the axes that occur at least so often in the indices of some loads."""
    sizes = size_variables(block.tree.function)
    axes = {each.var for each in block.stmt.axes if each.domain.min.free | each.domain.extent.free <= sizes}
    indices = [index for load in reads for index in load.indices]
    counts = collections.Counter(id(part) for index in indices for part in subexpressions(index))

    def largest(expr: Expr) -> Iterator[Expr]:
        is_of_axes = expr.free <= axes | sizes and not axes.isdisjoint(expr.free)
        is_work = expr.dtype in dtypes.INTEGERS and expr.op != "index" and bool(expr.args)
        if is_of_axes and is_work and counts[id(expr)] >= threshold and _is_total(expr, analyzer):
            yield expr
        elif not isinstance(expr, Load):
            for arg in expr.args:
                yield from largest(arg)

    return list({id(part): part for index in indices for part in largest(index)}.values())


def _table(block: Block, expr: Expr, number: int, scope: str, analyzer: Analyzer) -> tuple[Load, Stmt, Block]:
    """Return the load that stands for an expression, and the loops and the block that fill its table."""
    used = [axis for axis in block.axes if axis.var in expr.free]
    dtype = expr.dtype
    if expr.is_index:  # It is exact, so the table must hold every value.
        (least, most), (low, high) = dtypes.integer_range("int32"), analyzer.interval(form_of(expr))
        dtype = "int32" if least <= low and high <= most else "int64"
    table = Buffer(f"index_var_{number}", tuple(axis.domain.extent for axis in used), dtype, scope)
    loops = [For(Var(f"ax{n}", axis.var.dtype), ZERO, axis.domain.extent, NOTHING) for n, axis in enumerate(used)]
    axes = tuple(
        BlockAxis(Var(f"v{n}", each.var.dtype), from_zero(each.extent), each.var) for n, each in enumerate(loops)
    )
    value = substitute(expr, {old.var: new.var + old.domain.min for old, new in zip(used, axes, strict=True)})
    made = Block(BlockName(f"index_{number}"), axes, Store(table, tuple(a.var for a in axes), as_element(value, dtype)))
    return Load(table, [axis.var - axis.domain.min for axis in used]), nest(loops, made), made


def cache_index(block: Site, scope: str, threshold: int) -> tuple[Tree, list[Block]]:
    """Compute the indices of a block's inputs before its loops, each over only the axes that it uses."""
    scope = checked_scope(scope)
    if block.parent is None or threshold < 0:
        raise Refusal("It is the root, or cse_thresh is negative.", "Choose a block with axes, and a count.")
    dataflow.require_plain_path(block)
    old: Block = replace(block.stmt, body=without_lets(block.stmt.body, keeping=block.read))
    analyzer = within(block.scope.place.analyzer, dataflow.axis_loops(old))
    inputs = block.read - block.written
    reads = [each for each in loads(*expressions(old.body)) if each.source in inputs and not isinstance(each, Pointer)]
    chosen = _tabulated(block, reads, threshold, analyzer)
    if not chosen:
        return block.tree, []
    tables = [_table(old, expr, number, scope, analyzer) for number, expr in enumerate(chosen)]
    lookups = {id(expr): cell for expr, (cell, _, _) in zip(chosen, tables, strict=True)}

    def looked_up(expr: Expr) -> Expr:
        if id(expr) in lookups:
            return ops.as_index(lookups[id(expr)]) if expr.is_index else lookups[id(expr)]
        return expr if isinstance(expr, Load) or not expr.args else rebuilt(expr, [*map(looked_up, expr.args)])

    def redirect(load: Load) -> Expr:
        is_input = load.source in inputs and not isinstance(load, Pointer)
        return load.moved(load.source, tuple(map(looked_up, load.indices))) if is_input else load

    def change(stmt: Stmt) -> Stmt:
        stmt = map_children(map_own_expressions(stmt, lambda expr: rewrite_loads(expr, redirect)), change)
        return replace(stmt, reads=None, writes=None) if isinstance(stmt, Block) else stmt

    changed, steps = replace(old, body=change(old.body), reads=None, writes=None), block.scope.steps()
    fills = inserting(steps, step_holding(steps, block), sequence(fill for _, fill, _ in tables))
    homes = [allocating(block.scope, cell.source) for cell, _, _ in tables]
    tree = block.tree.edited([(block, lambda stmt: changed), fills, *homes])
    require_no_new_race(block.scope, tree, block.read)
    return tree, [made for _, _, made in tables]
