"""Small builders and rewrites that the primitives share."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, Load, Var, node
from tenloom.ir.stmt import Block, Buffer, For, Let, Range, Stmt, Store
from tenloom.ir.visit import (
    children,
    loads,
    map_children,
    map_own_expressions,
    own_expressions,
    rebuilt,
    replace_buffers,
    rewrite,
    rewrite_loads,
    substitute,
    substitute_in,
)
from tenloom.tir.schedule.tree import Refusal


def _loop_first(part: Expr) -> Expr:
    """Write a loop's variable before its symbolic stride, as `i_0 * ((n + 9) // 10)`."""
    if part.op != "mul" or not isinstance(var := part.args[1], Var) or not part.args[0].free:
        return part
    return (
        node("mul", part.dtype, var, part.args[0])
        if all(each.serial < var.serial for each in part.args[0].free)
        else part
    )


def tidy(index: Expr) -> Expr:
    """Multiply out and order the sums in an index. It knows no ranges, so the loops of one iteration stay."""
    if not index.is_index or not index.args:
        return index
    if index.op in ("add", "sub", "mul", "cast"):
        inner = rebuilt(index, [tidy(arg) for arg in index.args])
        return rewrite(form_of(inner).to_expr(), _loop_first) if inner.is_index else inner
    index = rebuilt(index, [tidy(arg) for arg in index.args])
    if index.op in ("floordiv", "floormod") and index.args[0].op == index.op:
        (operand, first), second = index.args[0].args, index.args[1]
        if isinstance(first, IntImm) and isinstance(second, IntImm) and min(first.value, second.value) > 0:
            if index.op == "floordiv":
                return operand // (first.value * second.value)
            if first.value % second.value == 0:
                return operand % second
    return index


def below(index: Expr, limit: Expr) -> Expr:
    """Return `index < limit`, spelled that way round even where Python would ask the constant first."""
    return ops.binary("lt", index, limit)


def conjunction(conditions: Iterable[Expr]) -> Expr:
    """Join conditions, leaving out the true and the repeated."""
    return ops.all_of(dict.fromkeys(part for condition in conditions for part in ops.conjuncts(condition)))


def undecided(conditions: Iterable[Expr], analyzer: Analyzer) -> list[Expr]:
    """Return the conditions that follow neither from what is known nor from those before them, as they are written."""
    kept = []
    for condition in conditions:
        if not analyzer.holds(condition):
            kept.append(condition)
            analyzer = analyzer.assuming(analyzer.simplify(condition))
    return kept


def tidy_condition(condition: Expr) -> Expr:
    """Tidy both sides of each comparison."""
    return rewrite(
        condition, lambda part: rebuilt(part, [tidy(arg) for arg in part.args]), lambda part: not part.is_index
    )


@functools.lru_cache(maxsize=2048)
def mentioned(stmt: Stmt) -> frozenset[Var]:
    """Return every variable that appears in a statement."""
    own = list(own_expressions(stmt))
    if isinstance(stmt, Block):
        spans = [span for each in (*(stmt.reads or ()), *(stmt.writes or ())) for span in each.region]
        own += [end for span in (*spans, *(axis.domain for axis in stmt.axes)) for end in (span.min, span.extent)]
    return variables_of(own).union(*map(mentioned, children(stmt)))


def mentioned_within(block: Block) -> frozenset[Var]:
    """Return the variables that a block uses other than in its bindings and its predicate."""
    spans = [span for each in (*(block.reads or ()), *(block.writes or ())) for span in each.region]
    ends = [end for span in (*spans, *(axis.domain for axis in block.axes)) for end in (span.min, span.extent)]
    return variables_of(ends).union(*map(mentioned, children(block)))


def rebound(stmt: Stmt, values: Mapping[Var, Expr]) -> Stmt:
    """Replace loop variables, and tidy the bindings that change."""
    if isinstance(stmt, Block):
        if not values.keys().isdisjoint(mentioned_within(stmt)):
            return substitute_in(stmt, values)
        axes = tuple(
            axis
            if values.keys().isdisjoint(axis.value.free)
            else replace(axis, value=tidy(substitute(axis.value, values)))
            for axis in stmt.axes
        )
        return replace(stmt, axes=axes, predicate=substitute(stmt.predicate, values))
    if any(not values.keys().isdisjoint(expr.free) for expr in own_expressions(stmt)):
        stmt = map_own_expressions(stmt, lambda expr: substitute(expr, values))
    return map_children(stmt, lambda child: rebound(child, values))


def nest(loops: Sequence[For], body: Stmt) -> Stmt:
    """Put a statement inside copies of loops, the first outermost."""
    for loop in reversed(loops):
        body = replace(loop, body=body)
    return body


def copied(loops: Iterable[For], suffix: str = "") -> tuple[list[For], dict[Var, Expr]]:
    """Return loops with new variables, and those variables by the old ones."""
    copies, renamed = [], dict[Var, Expr]()
    for loop in loops:
        var = renamed[loop.var] = Var(loop.var.name + suffix, loop.var.dtype)
        copies.append(
            replace(loop, var=var, min=substitute(loop.min, renamed), extent=substitute(loop.extent, renamed))
        )
    return copies, renamed


def within(analyzer: Analyzer, loops: Iterable[For]) -> Analyzer:
    """Return the analyzer for the inside of loops."""
    for loop in loops:
        analyzer = analyzer.within(loop.var, loop.min, loop.extent)
    return analyzer


def from_zero(extent: Expr) -> Range:
    """Return the range of that many integers from zero."""
    return Range(ZERO, extent)


def as_element(value: Expr, dtype: str) -> Expr:
    """Return what a load gives after `value` is stored: an exact index is cut to the buffer's width."""
    return ops.fold(node("cast", dtype, value)) if value.is_index and dtype == "int32" else ops.cast(dtype, value)


def without_lets(stmt: Stmt, keeping: Collection[Buffer] = ()) -> Stmt:
    """Write out each named value where it is used, except those that read one of some buffers."""
    if not isinstance(stmt, Let) or any(load.source in keeping for load in loads(stmt.value)):
        return map_children(stmt, lambda child: without_lets(child, keeping))
    value = ops.as_index(stmt.value) if stmt.var.is_index else as_element(stmt.value, stmt.var.dtype)
    return without_lets(substitute_in(stmt.body, {stmt.var: value}), keeping)


def with_accesses(
    stmt: Stmt, buffer: Buffer, load: Callable[[Load], Expr], store: Callable[[Store], Stmt] = lambda store: store
) -> Stmt:
    """Replace each load and store of one buffer. Blocks that declared a region of it have theirs inferred."""
    stmt = map_children(stmt, lambda child: with_accesses(child, buffer, load, store))
    stmt = map_own_expressions(
        stmt, lambda expr: rewrite_loads(expr, lambda each: load(each) if each.source is buffer else each)
    )
    if isinstance(stmt, Block) and any(each.buffer is buffer for each in (*(stmt.reads or ()), *(stmt.writes or ()))):
        return replace(stmt, reads=None, writes=None)
    return store(stmt) if isinstance(stmt, Store) and stmt.buffer is buffer else stmt


def relocated(stmt: Stmt, old: Buffer, new: Buffer, move: Callable[[tuple[Expr, ...]], tuple[Expr, ...]]) -> Stmt:
    """Put a buffer in the place of another, with each element where a function of its indices says."""

    def position(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        if len(indices) != len(old.shape):
            raise Refusal(f"{old.name} is indexed as if it were flat.", "Give one index for each dimension.")
        return move(indices)

    stmt = with_accesses(
        stmt,
        old,
        lambda load: Load(new, position(load.indices)),
        lambda each: Store(new, position(each.indices), each.value),
    )
    return replace_buffers(stmt, {old: new})


def with_axis_values(block: Block, values: Mapping[Var, Expr]) -> Block:
    """Replace a block's axes inside it. The caller gives it the axes that the values use."""
    changed = substitute_in(replace(block, axes=()), values)
    assert isinstance(changed, Block)
    return changed
