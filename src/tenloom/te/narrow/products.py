"""A float32 GEMM or convolution, with each operand seen as rows that run along one reduction axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tenloom.analysis.layout import unravelled
from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, Load, Var, constant_value
from tenloom.ir.stmt import Range
from tenloom.ir.visit import loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.define import compute
from tenloom.te.replacing import with_formula
from tenloom.te.tensor import ComputeOp, Tensor

Row = Sequence[Expr]


class Blocks(NamedTuple):
    """How rows of some length are cut. The last block may be partial."""

    length: Expr
    size: int

    @property
    def number(self) -> Expr:
        """How many blocks a row has."""
        return ops.ceildiv(self.length, self.size)

    def padded(self, element: Callable[[Expr], Expr], block: Any, offset: Any) -> Expr:
        """Return an element of a block, or zero past the row's end."""
        k = ops.convert(block * self.size + offset)
        value, is_whole = element(k), constant_value(self.length % self.size) == 0
        return value if is_whole else ops.conditional("if_then_else", k < self.length, value, ops.const(0, value.dtype))


@dataclass(frozen=True)
class Rows:
    """`element(row, k)` for each row within `shape`. The sum reads `own`. In memory, k lies at `position`."""

    name: str
    shape: Row
    own: Row
    position: int
    element: Callable[[Row, Expr], Expr]

    def arranged(self, row: Row, *along: Any) -> list[Any]:
        """Return a position or a shape that has something else in the place of k."""
        return [*row[: self.position], *along, *row[self.position :]]

    def define(self, suffix: str, along: Sequence[Any], element: Callable[..., Any]) -> Any:
        """Define a stage with the extents `along` in the place of k. `element` takes a row, and then those indices."""
        first, last = self.position, self.position + len(along)
        shape = self.arranged(self.shape, *along)
        return compute(shape, lambda *at: element([*at[:first], *at[last:]], *at[first:last]), f"{self.name}.{suffix}")

    def read(self, table: Tensor, row: Row, *along: Any) -> Expr:
        """Read a stage that `define` made."""
        return table(*self.arranged(row, *along))

    def flattened(self, other: Expr) -> Rows:
        """Number the rows along one axis, as a GEMM's tiles do, unless they slide or the other factor follows them."""
        if self.position < len(self.shape) or not all(at.op == "var" and at not in other.free for at in self.own):
            return self

        def element(row: Row, k: Expr) -> Expr:
            return self.element(unravelled(row, self.shape), k)

        shape, own = ops.product(self.shape), ops.row_major(self.own, self.shape)
        return Rows(self.name, [shape], [own], 1, element) if self.shape[1:] else self


def dimension_along(read: Load, axis: IterVar) -> int | None:
    """Return the dimension of a tensor that an axis covers, if the read uses it in no other."""
    places = [at for at, index in enumerate(read.indices) if axis.var in index.free]
    if len(places) != 1 or read.indices[places[0]] is not axis.var or axis.dom is None:
        return None
    return places[0] if form_of(read.source.shape[places[0]]).same_as(form_of(axis.dom.extent)) else None


def _rows_of_source(read: Load, axis: IterVar) -> Rows | None:
    """A window reads each of its source's rows many times, so those are the rows."""
    at, shape = dimension_along(read, axis), read.source.shape
    if at is None or any(index.reads for index in read.indices):
        return None
    others = [*read.indices[:at], *read.indices[at + 1 :]]
    return Rows(
        read.source.name, [*shape[:at], *shape[at + 1 :]], others, at,
        lambda row, k: read.source(*row[:at], k, *row[at:]),
    )  # fmt: skip


@dataclass(frozen=True)
class Product:
    """A stage that sums the products of two factors: a matmul, an einsum or a convolution."""

    op: ComputeOp
    factors: tuple[Expr, Expr]

    @staticmethod
    def of(op: ComputeOp) -> Product | None:
        """Describe a stage, if it is a plain sum of products of float32."""
        formula, own = op.formula, {axis.var for axis in op._ranges()}
        term, spans = formula.values[0], formula.spans.values()
        if (
            formula.combiner is None
            or formula.combiner.operator != "add"
            or (term.op, term.dtype) != ("mul", "float32")
        ):
            return None
        if formula.where is not TRUE or formula.domain is not TRUE or formula.init:
            return None
        if any(span.min is not ZERO or span.extent.reads or span.extent.free & own for span in spans):
            return None
        first, second = term.args
        reducing = {axis.var for axis in formula.spans}
        is_product = first is not second and all(each.reads and each.free & reducing for each in term.args)
        # Without its taps, a 1x1 convolution shows no window.
        units: dict[Var, Expr] = {axis.var: ZERO for axis, span in op._ranges().items() if span.extent is ONE}
        return Product(op, (substitute(first, units), substitute(second, units))) if is_product else None

    def rows_of(self, factor: Expr, axis: IterVar) -> Rows:
        """Return a factor, or any part of one, as rows along a reduction axis."""
        ranges, reads = self.op._ranges(), loads(factor)
        own = {each.var for each in ranges}
        slides = isinstance(factor, Load) and any(len(index.free & own) > 1 for index in factor.indices)
        if slides and isinstance(factor, Load) and (found := _rows_of_source(factor, axis)):
            return found
        largest = max(reads, key=lambda load: len(load.free))

        def dimension(each: IterVar) -> int:
            return max((at for at, index in enumerate(largest.indices) if each.var in index.free), default=-1)

        used = sorted((each for each in ranges if each.var in factor.free or each is axis), key=dimension)
        others = [each for each in used if each is not axis]

        def element(row: Row, k: Expr) -> Expr:
            values: dict[Var, Expr] = {each.var: ops.convert(at) for each, at in zip(others, row, strict=True)}
            return substitute(factor, values | {axis.var: k})

        position = next(at for at, each in enumerate(used) if each is axis)
        shape = [ranges[each].extent for each in others]
        return Rows(largest.source.name, shape, [each.var for each in others], position, element)

    def loosened(self) -> Tensor:
        """Return the stage with multiplications whose operands a schedule may round, as to TF32."""
        return with_formula(self.op, replace(self.op.formula, values=(ops.binary("loose_mul", *self.factors),)))

    def summing(self, axis: IterVar, extents: Sequence[Any], term: Callable[..., Expr]) -> Tensor:
        """Return the stage with other terms. `axis` gives way to innermost ones of some extents, which `term` takes."""
        op, spans = self.op, [Range(ZERO, ops.convert(extent)) for extent in extents]
        new = {IterVar(f"{axis.name}{at}", span, reduces=True): span for at, span in enumerate(spans)}
        value = term(*(ZERO if span.extent is ONE else each.var for each, span in new.items()))
        kept = {each: span for each, span in op.formula.spans.items() if each is not axis}
        kept |= {each: span for each, span in new.items() if span.extent is not ONE}
        return with_formula(op, replace(op.formula, values=(value,), spans=kept or new))
