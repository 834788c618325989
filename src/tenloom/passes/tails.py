"""Separates full tiles from tail tiles, so that every extent in a full tile's code is a constant.

A tile is a nest of unrolled and vectorized loops, or with `partition_const_loop` any short loop.
The test for a full one is made as far out as its variables allow. There a serial loop is cut into a main
loop and a tail, and any other loop branches.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, alternatives, form_of
from tenloom.arith.spans import Span, sweep
from tenloom.base.context import PassContext
from tenloom.ir import ops
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.ir.stmt import For, If, LoopKind, PrimFunc, Stmt, sequence
from tenloom.ir.visit import children
from tenloom.passes.guards import solve
from tenloom.passes.simplify import Simplifier, in_each_nest
from tenloom.target.machine import Machine

# Each level doubles the code.
_MOST_LEVELS = 3
# A longer vector loop is mostly whole vectors anyway.
_LONGEST_TILE = 256


def _is_tile(loop: For) -> bool:
    return loop.kind is LoopKind.UNROLLED or loop.kind.fills_lanes


def _full_tile_margins(stmt: Stmt, analyzer: Analyzer, tile: Mapping[Var, Span], any_loop: bool) -> Iterator[Linear]:
    """Yield forms that are non-negative where the tiles in `stmt` are full."""
    if isinstance(stmt, For) and (_is_tile(stmt) or (any_loop and (stmt.limit or math.inf) <= _LONGEST_TILE)):
        limit = stmt.extent.value if isinstance(stmt.extent, IntImm) else stmt.limit
        if limit is None or limit > _LONGEST_TILE:
            return
        for form in alternatives("min", form_of(stmt.extent) - limit):
            worst = sweep(analyzer, form, tile)
            if worst is not None and worst.low.terms:
                yield worst.low.reduced()
        tile = {**tile, stmt.var: Span(form_of(stmt.min), form_of(stmt.min) + (limit - 1))}
    for child in children(stmt):
        yield from _full_tile_margins(child, analyzer, tile, any_loop)


class _TailSeparator(Simplifier):
    def __init__(self, sizes: frozenset[Var]) -> None:
        self._bound = sizes
        self._any_loop = bool(PassContext.current()._option("tir.LoopPartition")["partition_const_loop"])
        self._levels = 0
        self._decided: tuple[Expr, ...] = ()

    def _undecided(self, loop: For, inside: Analyzer) -> tuple[Linear, Expr] | None:
        if _is_tile(loop) or self._levels >= _MOST_LEVELS:
            return None
        for form in _full_tile_margins(loop.body, inside, {}, self._any_loop):
            variables = frozenset().union(*(atom.free for atom in form.terms))
            if loop.var in variables and variables <= self._bound:
                condition = inside.non_negative(form)
                if not isinstance(condition, IntImm) and not any(condition is each for each in self._decided):
                    return form, condition
        return None

    def rebuild_loop(self, loop: For, outside: Analyzer) -> Stmt:
        if loop.kind is LoopKind.THREAD:
            return loop  # Two copies of a barrier would be two barriers.
        saved = self._bound, self._levels, self._decided
        self._bound |= {loop.var}
        inside = outside.within(loop.var, loop.min, loop.extent)
        undecided = self._undecided(loop, inside)
        if undecided is None:
            result = super().rebuild_loop(loop, outside)
        else:
            form, condition = undecided
            self._levels, self._decided = self._levels + 1, (*self._decided, condition)
            solved = (
                solve(form, loop.var) if loop.kind is LoopKind.SERIAL and not (loop.min + loop.extent).reads else None
            )
            if solved is None or solved[0]:
                result = self.rebuild_loop(replace(loop, body=If(condition, loop.body, loop.body)), outside)
            else:
                cut, end = solved[1], loop.min + loop.extent
                main = replace(loop, extent=ops.binary("min", end, cut) - loop.min)
                tail_start = ops.binary("max", loop.min, cut)
                tail = replace(loop, min=tail_start, extent=end - tail_start)
                result = sequence([self.visit(main, outside), self.visit(tail, outside)])
        self._bound, self._levels, self._decided = saved
        return result


def _may_be_partial(stmt: Stmt) -> bool:
    return isinstance(stmt, If) or (isinstance(stmt, For) and stmt.limit is not None)


def separate_tails(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    separator = _TailSeparator(size_variables(function))
    return in_each_nest(function, _may_be_partial, separator.visit)
