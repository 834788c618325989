"""Simplifies every expression with what its loops and conditions imply, and drops dead code."""

from collections.abc import Callable
from dataclasses import replace

from tenloom.arith.analyzer import Analyzer, negated
from tenloom.arith.linear import form_of
from tenloom.ir.expr import ONE, Expr, IntImm, index_const
from tenloom.ir.stmt import NOTHING, Allocate, Buffer, For, If, LoopKind, PrimFunc, Seq, Stmt, guarded
from tenloom.ir.visit import map_children, map_own_expressions, statements, substitute_in
from tenloom.target.machine import Machine


def entry_analyzer(function: PrimFunc) -> Analyzer:
    """Return what is known once a function has checked its arguments."""
    sizes = [extent for param in function.params if isinstance(param, Buffer) for extent in param.shape]
    return Analyzer().with_sizes(sizes).assuming(*(each.condition for each in function.requirements))


class Simplifier:
    """Walks statements with an analyzer. A subclass can change how a loop is rebuilt."""

    def visit(self, stmt: Stmt, analyzer: Analyzer) -> Stmt:
        """Return a simpler statement that does the same."""
        if isinstance(stmt, For):
            return self._visit_loop(stmt, analyzer)
        if isinstance(stmt, If):
            return self._visit_if(stmt, analyzer)
        stmt = map_own_expressions(stmt, analyzer.simplify)
        stmt = map_children(stmt, lambda child: self.visit(child, analyzer))
        return NOTHING if isinstance(stmt, Allocate) and stmt.body is NOTHING else stmt

    def _visit_if(self, stmt: If, analyzer: Analyzer) -> Stmt:
        condition, otherwise = analyzer.simplify(stmt.condition), stmt.otherwise or NOTHING
        if isinstance(condition, IntImm):
            return self.visit(stmt.body if condition.value else otherwise, analyzer)
        body = self.visit(stmt.body, analyzer.assuming(condition))
        if otherwise is not NOTHING:
            otherwise = self.visit(otherwise, analyzer.assuming(negated(condition)))
        return guarded(condition, body) if otherwise is NOTHING else If(condition, body, otherwise)

    def _visit_loop(self, loop: For, analyzer: Analyzer) -> Stmt:
        start, extent, limit = analyzer.simplify(loop.min), analyzer.simplify(loop.extent), None
        if not isinstance(extent, IntImm):
            extent, limit = _bounded_extent(loop, extent, analyzer)
        if isinstance(extent, IntImm) and extent.value <= 0:
            return NOTHING
        if extent is ONE and not start.reads and loop.kind is not LoopKind.THREAD:
            return self.visit(substitute_in(loop.body, {loop.var: start}), analyzer)
        if start is not loop.min or extent is not loop.extent or limit != loop.limit:
            loop = replace(loop, min=start, extent=extent, limit=limit)
        return self.rebuild_loop(loop, analyzer)

    def rebuild_loop(self, loop: For, outside: Analyzer) -> Stmt:
        """Simplify the body of a loop whose bounds are already simple."""
        body = self.visit(loop.body, outside.within(loop.var, loop.min, loop.extent))
        return NOTHING if body is NOTHING else loop.spanning(loop.min, loop.extent, body)


def _bounded_extent(loop: For, extent: Expr, analyzer: Analyzer) -> tuple[Expr, int | None]:
    highest = analyzer.highest(form_of(extent))
    highest = highest if loop.limit is None else min(highest, loop.limit)
    if not isinstance(highest, int):
        return extent, None
    if highest <= 0 or (loop.kind is not LoopKind.PARALLEL and analyzer.proves(form_of(extent) - highest)):
        return index_const(highest), None
    return extent, highest


def in_each_nest(
    function: PrimFunc, needs: Callable[[Stmt], bool], change: Callable[[Stmt, Analyzer], Stmt]
) -> PrimFunc:
    """Change only those of the outermost nests that hold a statement which `needs` it."""
    analyzer = entry_analyzer(function)

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Seq | Allocate):
            return map_children(stmt, visit)
        return change(stmt, analyzer) if any(map(needs, statements(stmt))) else stmt

    return replace(function, body=visit(function.body))


def simplify(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    return replace(function, body=Simplifier().visit(function.body, entry_analyzer(function)))
