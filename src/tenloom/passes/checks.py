"""Adds bounds checks to the accesses and the views of hand-written statements."""

from dataclasses import replace

from tenloom.analysis.accesses import Place
from tenloom.analysis.bounds import AccessChecker, Region, Wording
from tenloom.analysis.claims import line_at
from tenloom.base.errors import BoundsError, ProgramError, explain
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, ONE, TRUE, Expr, Var
from tenloom.ir.stmt import Block, Range, Requirement, Stmt, Store, View
from tenloom.ir.visit import map_own_expressions, own_expressions, substitute

_REMEDY = "Guard it with a condition, or change the shapes."


def _region(place: Place) -> Region:
    axes = {loop.var: Range(loop.min, loop.extent) for loop in place.loops if loop.var not in place.fetched}
    return Region(place.analyzer, axes, place.conditions, place.values)


class BoundsGuard:
    """Adds run-time checks to statements, and collects the conditions on sizes that make others needless."""

    def __init__(self, name: str, sizes: frozenset[Var]) -> None:
        self._name, self._sizes = name, sizes
        self.requirements: dict[Expr, Requirement] = {}

    def guard(self, stmt: Stmt, place: Place) -> Stmt:
        """Return `stmt` with a check on each index that needs one. Raise if one is certainly out of range."""
        stmt = place.map_inside(stmt, self.guard)
        if not isinstance(stmt, Store | View) and not any(expr.reads for expr in own_expressions(stmt)):
            return stmt
        name = place.blocks[-1].name if place.blocks else self._name
        checker, region = AccessChecker(name, line_at(place), self._sizes, _REMEDY), _region(place)
        if isinstance(stmt, Block):
            inside = region.where(stmt.predicate)
            axes = tuple(replace(axis, value=checker.guard(axis.value, inside)) for axis in stmt.axes)
            stmt = replace(stmt, axes=axes, predicate=checker.guard(stmt.predicate, region))
        else:
            stmt = map_own_expressions(stmt, lambda expr: checker.guard(expr, region))
        if isinstance(stmt, Store):
            stmt = replace(stmt, indices=tuple(checker.guard_indices(stmt.buffer, stmt.indices, region, "writes")))
        elif isinstance(stmt, View):
            self._match_shape(stmt, place)
            box = tuple(_guard_span(stmt, at, checker, region) for at in range(len(stmt.source.region)))
            stmt = replace(stmt, source=replace(stmt.source, region=box))
        for fault in checker.faults:
            raise BoundsError(fault)
        for requirement in checker.requirements:
            self.requirements.setdefault(requirement.condition, requirement)
        return stmt

    def _match_shape(self, view: View, place: Place) -> None:
        buffer, box = view.buffer, view.source.region
        known = self._sizes | place.values.keys() | {loop.var for loop in place.loops}
        bound: dict[Var, Expr] = {}
        for size, span in zip([ONE] * (len(box) - len(buffer.shape)) + list(buffer.shape), box, strict=True):
            if isinstance(size, Var) and size not in known and size not in bound:
                bound[size] = span.extent
                continue
            equal = place.analyzer.simplify(place.resolved(substitute(size, bound)).equal(place.resolved(span.extent)))
            what = (
                f"{buffer.name} has the extent {size} where its region of {view.source.buffer.name} has {span.extent}"
            )
            if equal is FALSE or equal.reads or not equal.free <= self._sizes:
                raise ProgramError(explain(what, line_at(place), "Give the view the shape of its region."))
            if equal is not TRUE:
                self.requirements.setdefault(equal, Requirement(equal, what))


def _guard_span(view: View, dimension: int, checker: AccessChecker, region: Region) -> Range:
    source, span = view.source.buffer, view.source.region[dimension]
    fault = f"takes the view {view.buffer.name} outside {source.name}"
    starts = source.shape[dimension] - ops.as_index(span.extent) + 1

    def wording() -> Wording:
        limit = f"It spans {span.extent} and {source.name} has the shape {list(source.shape)}"
        return Wording(fault, f"In dimension {dimension}, its start {span.min}", limit, source.name)

    if checker.settle(span.min, starts, region, wording):
        return span
    return Range(checker.checked(span.min, starts, f"{fault} in dimension {dimension}"), span.extent)
