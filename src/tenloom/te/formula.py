"""What a compute calculates at one point, in the form that schedules transform."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tenloom.ir.expr import TRUE, Expr, Load
from tenloom.ir.stmt import Range
from tenloom.ir.visit import loads
from tenloom.te.axis import IterVar
from tenloom.te.reduction import Combiner, Reduce


@dataclass(frozen=True, eq=False)
class Formula:
    """One value for each output or, with a combiner, one term of each output's reduction."""

    values: tuple[Expr, ...]
    combiner: Combiner | None = None
    spans: Mapping[IterVar, Range] = field(default_factory=dict)  # The reduction axes.
    where: Expr = TRUE  # Which terms count.
    init: tuple[Expr, ...] = ()  # The starting values, if not the identity.
    domain: Expr = TRUE  # Which elements exist. A tiled layout has some that nothing reads.

    @staticmethod
    def of_body(body: tuple[Expr, ...]) -> Formula:
        """Return the formula for a compute's expressions."""
        first = body[0]
        if not isinstance(first, Reduce):
            return Formula(body)
        spans = {axis: axis.dom for axis in first.axis if axis.dom is not None}
        return Formula(first.source, first.combiner, spans, first.condition, first.init)

    def body(self) -> list[Expr]:
        """Return one expression for each output."""
        if self.combiner is None:
            return list(self.values)
        parts = self.combiner, self.values, tuple(self.spans), self.where, self.init
        return [Reduce(*parts, index) for index in range(len(self.values))]

    def expressions(self) -> list[Expr]:
        """Return every expression that the formula evaluates."""
        ends = [end for span in self.spans.values() for end in (span.min, span.extent)]
        return [*self.values, self.where, *self.init, *ends, self.domain]

    def loads(self) -> list[Load]:
        """Return every distinct read."""
        return loads(*self.expressions())

    def map(self, change: Callable[[Expr], Expr]) -> Formula:
        """Return the formula with `change` applied to each of its expressions."""
        return replace(
            self,
            values=tuple([change(value) for value in self.values]),
            spans={axis: Range(change(span.min), change(span.extent)) for axis, span in self.spans.items()},
            where=change(self.where),
            init=tuple([change(value) for value in self.init]),
            domain=change(self.domain),
        )
