"""Replaces each access of a view by one of the buffer beneath it, and resolves declared strides and offsets.

A variable among the shape, strides and offset gets its value. Anything else there is a claim: one that is
false is refused, one about sizes is checked on entry, and one about data or loops is checked when it runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenloom.analysis.layout import StridedLayout, dense_strides, layout_of, unravelled
from tenloom.analysis.verify import size_variables
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.ir import ops
from tenloom.ir.calls import assertion
from tenloom.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Load, Pointer, Var, all_same, node
from tenloom.ir.stmt import (
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    If,
    Let,
    PrimFunc,
    Range,
    Requirement,
    Stmt,
    Store,
    View,
    sequence,
)
from tenloom.ir.visit import (
    expressions,
    loads,
    map_children,
    map_own_expressions,
    rewrite,
    statements,
    substitute,
    substitute_in,
)
from tenloom.passes.simplify import entry_analyzer
from tenloom.target.machine import Machine


@dataclass(frozen=True)
class _Place:
    """A buffer as a box in memory that is an argument or was allocated."""

    root: Buffer
    layout: StridedLayout
    corner: tuple[Expr, ...]
    shape: tuple[Expr, ...]

    @property
    def strides(self) -> list[Expr]:
        return self.layout.strides[len(self.corner) - len(self.shape) :]

    def indices(self, given: Sequence[Expr]) -> tuple[Expr, ...]:
        whole = len(self.shape) == len(self.corner) and all(start is ZERO for start in self.corner)
        if whole and all_same(self.shape, self.root.shape):
            return tuple(given)
        inner = unravelled(given, self.shape)
        padded = [ZERO] * (len(self.corner) - len(inner)) + [ops.as_index(index) for index in inner]
        return tuple(start + index for start, index in zip(self.corner, padded, strict=True))


def _whole(buffer: Buffer, window: Sequence[Range] = ()) -> _Place:
    return _Place(buffer, layout_of(buffer, window), (ZERO,) * len(buffer.shape), buffer.shape)


@dataclass(frozen=True)
class _Point:
    """What is known at a statement. The analyzer sees through the variables in `meanings`."""

    analyzer: Analyzer
    bound: frozenset[Var]
    meanings: Mapping[Var, Expr]

    def binding(self, values: Mapping[Var, Expr]) -> "_Point":
        known = {var: substitute(value, self.meanings) for var, value in values.items() if var.is_index}
        steady = {var: value for var, value in known.items() if value.is_index and not value.reads}
        return _Point(self.analyzer, self.bound.union(values), {**self.meanings, **steady})

    def assuming(self, condition: Expr) -> "_Point":
        return replace(self, analyzer=self.analyzer.assuming(self.simplify(condition)))

    def simplify(self, expr: Expr) -> Expr:
        return self.analyzer.simplify(substitute(expr, self.meanings))


class _Claims:
    """What buffers declare, against what is so. `name` is the buffer's that is being matched."""

    def __init__(self, point: _Point, sizes: frozenset[Var], name: str = "") -> None:
        self._name, self._point, self._sizes = name, point, sizes
        self.values: dict[Var, Expr] = {}
        self.requirements: list[Requirement] = []
        self.checks: list[Stmt] = []

    def match(self, declared: Expr, actual: Expr, what: str, remedy: str) -> None:
        if isinstance(declared, Var) and declared not in self._point.bound and declared not in self.values:
            self.values[declared] = actual
            return
        declared = substitute(declared, self.values)
        for var in declared.free - self._point.bound:
            raise ProgramError(f"nothing gives {var} a value in `{declared}`, {what} of {self._name}")
        self.require(declared.equal(actual), f"declares {what} as {declared}, but it is", actual, remedy)

    def require(self, condition: Expr, complaint: str, actual: Expr, remedy: str) -> None:
        simple = self._point.simplify(condition)
        if simple is TRUE:
            return
        message = f"{self._name} {complaint} {self._point.simplify(actual)}"
        if simple is FALSE:
            raise ProgramError(explain(message, user_line(), remedy))
        if simple.free <= self._sizes and not simple.reads:
            self.requirements.append(Requirement(simple, message))
        elif self._fails_somewhere(simple):
            raise ProgramError(explain(message, user_line(), remedy))
        else:
            self.checks.append(Evaluate(assertion(condition, message)))

    def _fails_somewhere(self, condition: Expr) -> bool:
        """Try the first values of the loops, since nearly every false claim fails there."""
        ranges = {var: self._point.analyzer.atom_interval(var) for var in condition.free}
        if not all(isinstance(end, int) for ends in ranges.values() for end in ends):
            return False
        first = {var: ops.const(low) for var, (low, _) in ranges.items()}
        trials = [first, *({**first, var: first[var] + 1} for var, (low, high) in ranges.items() if low < high)]
        return any(substitute(condition, trial) is FALSE for trial in trials)

    def match_layout(self, buffer: Buffer, shape: Sequence[Expr], strides: Sequence[Expr], offset: Expr) -> None:
        self._name = buffer.name
        if buffer.strides and len(buffer.strides) != len(shape):
            raise ProgramError(f"{buffer.name} has {len(shape)} dimensions and {len(buffer.strides)} strides")
        for dimension, declared in enumerate(buffer.strides):
            # No step is ever taken along an extent of one, so any constant will do.
            if declared.free or self._point.simplify(shape[dimension]) is not ONE:
                self.match(declared, strides[dimension], f"stride {dimension}", "Declare it as a variable.")
        if buffer.elem_offset is not ZERO:
            self.match(buffer.elem_offset, offset, "its offset", "Declare it as a variable.")
        if buffer.offset_factor > 1:
            complaint = f"must start at a multiple of {buffer.offset_factor} elements, but starts at"
            self.require((offset % buffer.offset_factor).equal(0), complaint, offset, "Lower its offset_factor.")

    def require_dense(self, shape: Sequence[Expr], strides: Sequence[Expr]) -> None:
        for dimension, wanted in enumerate(dense_strides(shape)):
            complaint = f"is passed by address with no strides, so it must be dense, but its stride {dimension} is"
            condition = ops.any_of([shape[dimension] <= 1, strides[dimension].equal(wanted)])
            self.require(condition, complaint, strides[dimension], "Declare strides, and pass them on.")


def _is_addressed(view: View) -> bool:
    """Tell whether native code is given a bare address in a view."""
    found = expressions(view.body)
    bare = [rewrite(expr, lambda part: ZERO if part.op == "array" else part) for expr in found if expr.reads]
    return any(isinstance(each, Pointer) and each.access and each.source is view.buffer for each in loads(*bare))


class _ViewRemover:
    def __init__(self, function: PrimFunc) -> None:
        self._sizes = size_variables(function)
        self._places = {param: _whole(param) for param in function.params if isinstance(param, Buffer)}
        self.requirements: list[Requirement] = []

    def _settle(self, claims: _Claims, body: Stmt, point: _Point) -> Stmt:
        """Finish a statement whose body may use the variables of some claims."""
        self.requirements += claims.requirements
        return sequence(
            [*claims.checks, self.visit(substitute_in(body, claims.values) if claims.values else body, point)]
        )

    def _allocation(self, stmt: Allocate, point: _Point) -> Stmt:
        claims = _Claims(point, self._sizes)
        for buffer in stmt.buffers:
            place = self._places[buffer] = _whole(buffer, stmt.windows.get(buffer, ()))
            claims.match_layout(buffer, buffer.shape, place.strides, ZERO)
        return replace(stmt, body=self._settle(claims, stmt.body, point))

    def _view(self, view: View, point: _Point) -> Stmt:
        buffer, region = view.buffer, view.source.region
        for position, span in enumerate(region):
            if not (span.min.reads or span.extent.reads) and span.min.is_index and span.extent.is_index:
                continue
            # Memory may change while the view is in use.
            start, extent = Var(f"{buffer.name}_start", "int64"), Var(f"{buffer.name}_extent", "int64")
            steady = span.extent.is_index and not span.extent.reads
            spans = (*region[:position], Range(start, span.extent if steady else extent), *region[position + 1 :])
            inner: Stmt = replace(view, source=replace(view.source, region=spans))
            inner = inner if steady else Let(extent, ops.as_index(span.extent), inner)
            return self.visit(Let(start, ops.as_index(span.min), inner), point)

        source, dropped = self._places[view.source.buffer], len(region) - len(buffer.shape)
        if buffer.dtype != source.root.dtype or dropped < 0 or len(region) != len(source.shape):
            what = f"{buffer.name}, of {len(buffer.shape)} dimensions of {buffer.dtype}, cannot be a view"
            raise ProgramError(
                f"{what} of {len(region)} dimensions of {source.root.name}, a {source.root.dtype} buffer"
            )
        claims = _Claims(point, self._sizes, buffer.name)
        for dimension, declared in enumerate((ONE,) * dropped + buffer.shape):
            remedy = f"Give it the shape of its part of {view.source.buffer.name}."
            claims.match(declared, region[dimension].extent, f"extent {dimension}", remedy)
        shape = tuple(substitute(extent, claims.values) for extent in buffer.shape)
        place = _Place(source.root, source.layout, source.indices([span.min for span in region]), shape)
        claims.match_layout(buffer, shape, place.strides, form_of(place.layout.position(place.corner)).to_expr())
        if not buffer.strides and _is_addressed(view):
            claims.require_dense(shape, place.strides)
        self._places[buffer] = place
        return self._settle(claims, view.body, point)

    def _redirected(self, root: Expr) -> Expr:
        def with_strides(part: Expr) -> Expr:
            if part.op != "array" or not isinstance(first := part.args[0], Pointer):
                return part
            place = self._places[first.source]
            if StridedLayout([], place.strides, ZERO).is_dense(place.shape):
                return part
            return node("strided_array", "handle", *part.args, *place.strides)

        def beneath(part: Expr) -> Expr:
            if not isinstance(part, Load):
                return part
            place = self._places[part.source]
            return part.moved(place.root, place.indices(part.indices))

        for rule in (with_strides, beneath):
            root = rewrite(root, rule, lambda part: part.reads)
        return root

    def visit(self, stmt: Stmt, point: _Point) -> Stmt:
        if isinstance(stmt, View):
            return self._view(stmt, point)
        stmt = map_own_expressions(stmt, self._redirected)
        match stmt:
            case Store():
                place = self._places[stmt.buffer]
                return Store(place.root, place.indices(stmt.indices), stmt.value)
            case Allocate():
                return self._allocation(stmt, point)
            case For():
                inside = point.analyzer.within(stmt.var, point.simplify(stmt.min), point.simplify(stmt.extent))
                point = _Point(inside, point.bound | {stmt.var}, point.meanings)
            case If() if stmt.otherwise is None:
                point = point.assuming(stmt.condition)
            case Let():
                point = point.binding({stmt.var: stmt.value})
            case Block():
                point = point.assuming(stmt.predicate).binding({axis.var: axis.value for axis in stmt.axes})
                stmt = replace(stmt, reads=None, writes=None)
        return map_children(stmt, lambda child: self.visit(child, point))


def _has_work(body: Stmt) -> bool:
    made = [buffer for stmt in statements(body) if isinstance(stmt, Allocate) for buffer in stmt.buffers]
    return (
        any(buffer.strides or buffer.elem_offset is not ZERO for buffer in made)
        or any(isinstance(stmt, View) for stmt in statements(body))
        or any(isinstance(each, Pointer) and each.access for each in loads(*expressions(body)))
    )


def _entry(function: PrimFunc) -> _Point:
    return _Point(entry_analyzer(function), size_variables(function), {})


def settle_arguments(function: PrimFunc) -> PrimFunc:
    """Give the strides and offsets that arguments declare the values of dense arrays."""
    declaring = [p for p in function.params if isinstance(p, Buffer) and (p.strides or p.elem_offset is not ZERO)]
    if not declaring:
        return function
    claims = _Claims(_entry(function), size_variables(function))
    for buffer in declaring:
        claims.match_layout(buffer, buffer.shape, dense_strides(buffer.shape), ZERO)
    given = [replace(each, condition=substitute(each.condition, claims.values)) for each in function.requirements]
    body = substitute_in(function.body, claims.values)
    return replace(function, body=body, requirements=(*given, *claims.requirements))


def remove_views(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    if not _has_work(function.body):
        return function
    remover = _ViewRemover(function)
    body = remover.visit(function.body, _entry(function))
    added = {each.condition: each for each in remover.requirements}
    return replace(function, body=body, requirements=(*function.requirements, *added.values()))
