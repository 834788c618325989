"""Rewrites an int8 or int16 GEMM to use dot-product instructions on 32-bit words.

An instruction takes its factors in certain dtypes and knows nothing of zero points. Both are made up for outside
the sum, which is exact since int32 arithmetic wraps:

    Σ (a - p)(b - q) = Σ ab - p (Σ b - nq) - q Σ a
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.ir import ops, semantics
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Var, constant_value
from tenloom.ir.stmt import Range
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.ir.words import WORD_BITS, joined
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.primitive import Refusal
from tenloom.te.tensor import ComputeOp, Tensor

_NARROW = ("int8", "uint8", "int16")


class Factor(NamedTuple):
    """One operand of the multiplication: a narrow integer, less a zero point that is constant over the sum."""

    read: Load
    offset: Expr

    def shift(self, dtype: str) -> int | None:
        """Return what must be added to every value for a dtype to hold it, or None if nothing would do."""
        (low, high), (least, greatest) = map(dtypes.integer_range, (self.read.dtype, dtype))
        if least <= low and high <= greatest:
            return 0
        return least - low if high - low == greatest - least else None

    def offset_in(self, dtype: str) -> Expr:
        """Return the offset once the values are held in a dtype."""
        return self.offset + (self.shift(dtype) or 0)


def _definition(read: Load) -> Expr:
    """Return the value that is read, if an elementwise stage defines it, or else the read."""
    op = read.source.op
    if not isinstance(op, ComputeOp) or op.formula.combiner is not None or any(at.reads for at in read.indices):
        return read
    value = op.formula.values[read.source.value_index]
    if value.is_index and value.free:
        return read
    return substitute(value, {axis.var: at for axis, at in zip(op.axis, read.indices, strict=True)})


def _original(read: Load) -> Load:
    """Read through the stages that only copy or transpose, such as a padding of nothing."""
    value = _definition(read)
    if value is read or not isinstance(value, Load) or not set(map(id, value.indices)) <= set(map(id, read.indices)):
        return read
    return _original(value)


def _with_literals(expr: Expr) -> Expr:
    return rewrite_loads(expr, lambda read: read if (value := _definition(read)).reads or value.free else value)


def _factor(expr: Expr, reducing: frozenset[Var]) -> Factor | None:
    """Find the read and the offset in an int32 expression."""
    if expr.op == "cast":
        inner = expr.args[0]
        if inner.op == "cast" and inner.dtype == "int16" and inner.args[0].dtype in _NARROW:
            inner = inner.args[0]
        if not isinstance(inner, Load) or inner.dtype not in _NARROW or any(at.reads for at in inner.indices):
            return None
        inner = _original(inner)
        whole = not isinstance(inner.source.op, ComputeOp) or inner.source.op.formula.domain is TRUE
        return Factor(inner, ZERO) if whole else None
    if isinstance(expr, Load):
        return None if (value := _definition(expr)) is expr else _factor(value, reducing)
    if expr.op in ("add", "sub") and expr.args[1].free.isdisjoint(reducing):
        found, other = _factor(expr.args[0], reducing), _with_literals(expr.args[1])
        return found and found._replace(offset=found.offset + other if expr.op == "sub" else found.offset - other)
    return None


def factors_of(op: ComputeOp) -> list[Factor]:
    """Return the two factors of a plain int32 sum of products of narrow integers. Any other stage has none."""
    formula = op.formula
    term, own = formula.values[0], {axis.var for axis in (*op.axis, *formula.spans)}
    if formula.combiner is None or formula.combiner.operator != "add" or (term.op, term.dtype) != ("mul", "int32"):
        return []
    if formula.where is not TRUE or formula.domain is not TRUE or formula.init or len(formula.values) > 1:
        return []
    if any(span.min is not ZERO or span.extent.reads or span.extent.free & own for span in formula.spans.values()):
        return []
    found = [_factor(side, frozenset(axis.var for axis in formula.spans)) for side in term.args]
    return [each for each in found if each is not None] if all(found) else []


class Run(NamedTuple):
    """Where a reduction axis goes in a tensor: along a dimension, through one of the equal runs that it holds."""

    dimension: int
    number: Expr


def run_of(read: Load, axis: IterVar, length: Expr) -> Run | None:
    """Find the run of neighbouring elements that a read passes through along an axis."""
    dimensions = [dimension for dimension, at in enumerate(read.indices) if axis.var in at.free]
    if len(dimensions) != 1:
        return None
    start, extent = form_of(read.indices[dimensions[0]] - axis.var), read.source.shape[dimensions[0]]
    if start.same_as(Linear()) and form_of(extent).same_as(form_of(length)):
        return Run(dimensions[0], ZERO)
    size, total = constant_value(length), constant_value(extent)
    if not size or total is None or any(each % size for each in (total, start.const, *start.terms.values())):
        return None
    number = Linear(start.const // size, {atom: times // size for atom, times in start.terms.items()}).to_expr()
    return None if axis.var in number.free else Run(dimensions[0], number)


def instruction_for(first: str, second: str) -> str:
    """Return the operator that multiplies words of two dtypes, which it may take in the other order."""
    for name, taken in semantics.DOT_PRODUCTS.items():
        if taken in ((first, second), (second, first)):
            return name
    known = ", ".join(" by ".join(taken) for taken in semantics.DOT_PRODUCTS.values())
    raise Refusal(f"No dot product multiplies {first} by {second}.", f"There are: {known}.")


def _renewed(axes: Sequence[IterVar], ranges: Mapping[IterVar, Range]) -> tuple[list[IterVar], dict[Var, Expr]]:
    fresh = [IterVar(axis.name, ranges[axis], reduces=axis.reduces) for axis in axes]
    return fresh, {old.var: new.var for old, new in zip(axes, fresh, strict=True)}


class _Rewriter:
    def __init__(self, op: ComputeOp, axis: IterVar, taken: tuple[str, str], *, derived: bool) -> None:
        self._op, self._axis, self._taken, self._derived = op, axis, taken, derived
        self._instruction, self._parts = instruction_for(*taken), WORD_BITS // dtypes.BITS[taken[0]]
        self._length = op.formula.spans[axis].extent
        self._words_in_run = ops.ceildiv(self._length, self._parts)
        self._ranges = {**op._ranges(), axis: Range(ZERO, self._words_in_run)}
        self.stages: list[ComputeOp] = []

    def _add(self, name: str, axes: Sequence[IterVar], formula: Formula) -> Tensor:
        self.stages.append(ComputeOp(name, axes, formula, ["int32"], derived=self._derived))
        return self.stages[-1].output(0)

    def _elementwise(self, name: str, shape: Sequence[Expr]) -> tuple[str, list[IterVar], list[Expr]]:
        axes = [IterVar(f"ax{dimension}", Range(ZERO, extent)) for dimension, extent in enumerate(shape)]
        return name, axes, [axis.var for axis in axes]

    def _word(self, source: Tensor, at: Sequence[Expr], dimension: int, filler: int) -> Expr:
        """Join a run's elements. Its last word is filled up with what counts as zero."""
        whole = constant_value(self._length % self._parts) == 0
        start: Expr = ZERO
        first = at[dimension] * self._parts
        if not whole and not form_of(source.shape[dimension]).same_as(form_of(self._length)):
            start = at[dimension] // self._words_in_run * self._length
            first = at[dimension] % self._words_in_run * self._parts
        parts = []
        for part in range(self._parts):
            read = source(*at[:dimension], start + first + part, *at[dimension + 1 :])
            exists = whole or part == 0 or first + part < self._length
            parts.append(ops.conditional("if_then_else", exists, read, ops.const(filler, source.dtype)))
        return joined(parts)

    def words(self, factor: Factor, dtype: str) -> Expr:
        """Define a factor's words, and return the read of them that takes the place of several of its own."""
        (read, _), run, shift = factor, run_of(factor.read, self._axis, self._length), factor.shift(dtype)
        if run is None:
            what = f"{self._axis.name} does not run through one dimension of `{read}` from its start to its end."
            raise Refusal(what, "Choose another reduction axis.")
        if shift is None:
            raise Refusal(f"{dtype} cannot hold the {read.dtype} values of {read.source.name}.")
        shape, indices = list(read.source.shape), list(read.indices)
        runs = shape[run.dimension] // self._length if constant_value(self._length) else 1
        shape[run.dimension] = self._words_in_run * runs
        indices[run.dimension] = form_of(run.number * self._words_in_run + self._axis.var).to_expr()
        name, axes, at = self._elementwise(f"{read.source.name}.words", shape)
        words = self._add(name, axes, Formula((self._word(read.source, at, run.dimension, -shift),)))
        if shift:
            name, axes, at = self._elementwise(f"{read.source.name}.{dtype}", shape)
            words = self._add(name, axes, Formula((words(*at) ^ self._repeated(-128),)))
        return words(*indices)

    def _repeated(self, value: int) -> Expr:
        bits = WORD_BITS // self._parts
        return ops.const(dtypes.wrap(sum(value % (1 << bits) << at for at in range(0, WORD_BITS, bits)), "int32"))

    def summed(self, first: Expr | None, second: Expr | None) -> Formula:
        """Return the sum of the dot products of two words. One that is left out is all ones."""
        sides = [self._repeated(1) if side is None else side for side in (first, second)]
        if semantics.DOT_PRODUCTS[self._instruction] != self._taken:
            sides.reverse()
        axes, values = _renewed(self._op.reduce_axis, self._ranges)
        spans = {axis: axis.dom for axis in axes if axis.dom is not None}
        return replace(
            self._op.formula, values=(substitute(ops.binary(self._instruction, *sides), values),), spans=spans
        )

    def stored(self, name: str, formula: Formula, *, everywhere: bool = False) -> Expr:
        """Define a stage for a sum, over the spatial axes that it needs, and return the read of it."""
        used = [axis for axis in self._op.axis if everywhere or axis.var in formula.values[0].free]
        axes, values = _renewed(used, self._ranges)
        return self._add(name, axes, formula.map(lambda expr: substitute(expr, values)))(*(axis.var for axis in used))


def with_dot_products(
    op: ComputeOp, axis: IterVar, taken: tuple[str, str], *, derived: bool
) -> tuple[list[ComputeOp], Formula]:
    """Return the stages to add before `op`, and its new formula. Its factors are taken as the two dtypes."""
    factors = factors_of(op)
    if not factors:
        raise Refusal(
            f"{op.name} is not a plain int32 sum of products of two 8-bit or int16 values.",
            "Each is a read that is converted to int32, from which an offset may be taken.",
        )
    if not any(axis is own for own in op.reduce_axis):
        raise Refusal(f"The reduction axes of {op.name} are: {', '.join(each.name for each in op.reduce_axis)}.")
    rewriter = _Rewriter(op, axis, taken, derived=derived)
    a, b = map(rewriter.words, factors, taken)
    p, q = map(Factor.offset_in, factors, taken)
    formula = rewriter.summed(a, b)
    if p is ZERO and q is ZERO:
        return rewriter.stages, formula
    total = rewriter.stored(f"{op.name}.dots", formula, everywhere=True)
    if p is not ZERO:
        terms = ops.as_data(ops.product(span.extent for span in op.formula.spans.values()), "int32")
        sums = rewriter.stored(f"{factors[1].read.source.name}.sums", rewriter.summed(None, b))
        total -= p * (sums if q is ZERO else sums - terms * q)
    if q is not ZERO:
        total -= q * rewriter.stored(f"{factors[0].read.source.name}.sums", rewriter.summed(a, None))
    return rewriter.stages, Formula((total,))
