"""The chain rule through a reduction: from the adjoints of its results to those of its terms."""

from collections.abc import Mapping

from tenloom.base.errors import ProgramError
from tenloom.ir import functions, ops
from tenloom.ir.expr import Expr, FloatImm
from tenloom.ir.visit import loads, substitute
from tenloom.te import reduction
from tenloom.te.formula import Formula
from tenloom.te.gradients.boxes import Box, reduced, reducing, tabulate
from tenloom.te.gradients.derivatives import Adjoint
from tenloom.te.reduction import Combiner, Reduce, Reducer
from tenloom.te.tensor import ComputeOp

_product = reduction.comm_reducer(lambda a, b: a * b, lambda dtype: ops.const(1, dtype), "prod")


def _operator(combiner: Combiner, at: int) -> str | None:
    """Return the one operator that gives a result, if it gives it from that result's own terms."""
    result, own = combiner.result[at], {combiner.lhs[at], combiner.rhs[at]}
    return result.op if len(result.args) == 2 and set(result.args) == own else None


class _Terms:
    """The terms of one reduction."""

    def __init__(self, op: ComputeOp, kept: Box, over: Box, formula: Formula) -> None:
        self._op, self._kept, self._over, self._formula = op, kept, over, formula
        self._guards = tuple(ops.conjuncts(formula.where))
        self._number = ops.row_major(over, over.values())

    def _statistic(self, role: str, reducer: Reducer, term: Expr) -> Expr:
        name = f"{self._op.name}.{role}"
        return reduced(name, self._kept, self._over, reducer, term, self._formula.where)(*self._kept)

    def of_sum(self, at: int, adjoint: Expr) -> Adjoint:
        return Adjoint(adjoint, self._guards)

    def of_extremum(self, at: int, adjoint: Expr) -> Adjoint:
        """Equal terms share the adjoint, but in a window, as in max pooling, the first takes it all."""
        term = self._formula.values[at]
        wins = term.equal(self._op.output(at)(*self._kept)) | functions.isnan(term)
        indices = [index.free for load in loads(term) for index in load.indices]
        if any(not free.isdisjoint(self._kept) and not free.isdisjoint(self._over) for free in indices):
            never = functions.max_value(self._number.dtype)
            first = self._statistic("first", reduction.min, ops.conditional("select", wins, self._number, never))
            share = ops.conditional("select", first.equal(self._number), adjoint, ops.const(0, term.dtype))
            # A zero share would not cancel an infinite derivative, which only a plain read cannot have.
            only_first = Adjoint(adjoint, (*self._guards, first.equal(self._number)))
            return Adjoint(share, self._guards) if term.op == "load" else only_first
        ties = self._statistic("ties", reduction.sum, wins.astype("int32"))
        return Adjoint(adjoint / ties.astype(term.dtype), (*self._guards, wins))

    def of_product(self, at: int, adjoint: Expr) -> Adjoint:
        """The product of the other terms is found by dividing, so zeros are kept apart."""
        term = self._formula.values[at]
        is_zero, zero, one = term.equal(0), ops.const(0, term.dtype), ops.const(1, term.dtype)
        nonzero, own_zero = (
            ops.conditional("select", is_zero, one, term),
            ops.conditional("select", is_zero, term, zero),
        )
        zeros = self._statistic("zeros", reduction.sum, is_zero.astype("int32")) - is_zero.astype("int32")
        # This is zero, but its own derivative is not.
        other_zero = self._statistic("zero", reduction.sum, own_zero) - own_zero
        rest = ops.conditional("select", zeros > 0, ops.conditional("select", zeros > 1, zero, other_zero), one)
        return Adjoint(adjoint * (self._statistic("nonzero", _product, nonzero) / nonzero) * rest, self._guards)

    def of_any(self, combiner: Combiner, adjoints: Mapping[int, Expr]) -> list[tuple[Expr, Adjoint]]:
        """Each result is the terms before one, combined with it, and then with those after it."""
        box = {**self._kept, **self._over}
        if any(extent.reads for extent in box.values()):
            what = f"{self._op.name} has no gradient, since data decides how many terms its own reducer takes"
            raise ProgramError.here(what, "Reduce over a fixed range, with where=.")

        def side(role: str, comparison: str) -> list[Expr]:
            axes, own = reducing(self._over)
            terms = tuple(substitute(value, own) for value in self._formula.values)
            is_on_side = ops.binary(comparison, substitute(self._number, own), self._number)
            where = is_on_side & substitute(self._formula.where, own)
            values = [Reduce(combiner, terms, tuple(axes), where, (), at) for at in range(len(terms))]
            return [tensor(*box) for tensor in tabulate(f"{self._op.name}.{role}", box, values)]

        results = combiner.combine(combiner.combine(side("before", "lt"), self._formula.values), side("after", "gt"))
        return [(results[at], Adjoint(adjoint, self._guards)) for at, adjoint in adjoints.items()]


def seeds_of(
    op: ComputeOp, kept: Box, over: Box, formula: Formula, adjoints: Mapping[int, Expr]
) -> list[tuple[Expr, Adjoint]]:
    """Given the adjoints of some of a stage's outputs, return expressions at one point of it, and their adjoints."""
    if (combiner := formula.combiner) is None:
        return [_of_value(formula.values[at], adjoint) for at, adjoint in adjoints.items()]
    terms = _Terms(op, kept, over, formula)
    rules = {"add": terms.of_sum, "mul": terms.of_product, "max": terms.of_extremum, "min": terms.of_extremum}
    found = [rules.get(_operator(combiner, at) or "") for at in adjoints]
    if None in found:
        return terms.of_any(combiner, adjoints)
    pairs = zip(found, adjoints.items(), strict=True)
    return [(formula.values[at], rule(at, adjoint)) for rule, (at, adjoint) in pairs if rule]


def _of_value(value: Expr, adjoint: Expr) -> tuple[Expr, Adjoint]:
    """A stage that is only `max(x, 0)` is a ReLU, which by convention passes nothing back at zero."""
    if value.op == "max" and isinstance(floor := value.args[1], FloatImm) and floor.value == 0:
        return value.args[0], Adjoint(ops.conditional("select", value.args[0] <= 0, floor, adjoint))
    return value, Adjoint(adjoint)
