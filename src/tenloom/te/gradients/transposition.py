"""The transpose of a read: each element gets the sum of the adjoints of the points that read it.

A sum with conditions is slow, so there are three ways to be rid of them. A window pads its operand with zeros, and is
a convolution again. Otherwise the contraction comes first, with no conditions, and what is left only moves values.
A few terms are written out.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, Expr, IntImm, Load, Var, index_const
from tenloom.ir.visit import loads, rewrite_loads, subexpressions, substitute, unchecked
from tenloom.te import reduction
from tenloom.te.gradients.boxes import Box, box_of, inside, reduced, span_over, tabulate, within_bounds
from tenloom.te.gradients.derivatives import Adjoint, or_zero
from tenloom.te.gradients.inversion import readers_of, split_divided
from tenloom.te.gradients.layouts import stored_in_order
from tenloom.te.tensor import Tensor

_MOST_WRITTEN_OUT = 16
# A shorter contraction does not repay storing its results.
_SHORTEST_CONTRACTION = 4
_SMALL_IMAGE = 256


class _Sum(NamedTuple):
    """For each point of `element`, the sum of `term` over the points of `over` at which `where` holds."""

    element: Box
    over: Box
    term: Expr
    where: Expr

    @property
    def analyzer(self) -> Analyzer:
        return inside({**self.element, **self.over}, _sizes(self.term))

    def simplified(self) -> "_Sum":
        analyzer = self.analyzer
        where = analyzer.simplify(self.where)
        return self._replace(term=analyzer.assuming(where).simplify(self.term), where=where)


def _sizes(expr: Expr) -> list[Expr]:
    return [size for load in loads(expr) for size in load.source.shape]


def _volume(extents: Iterable[Expr]) -> float:
    return math.prod(extent.value if isinstance(extent, IntImm) else math.inf for extent in extents)


def _gathered(box: Box, indices: Sequence[Expr], adjoint: Adjoint, element: Box) -> _Sum:
    found = readers_of(box, indices, element, adjoint.guards)
    return _Sum(element, found.free, substitute(adjoint.value, found.values), ops.all_of(found.conditions)).simplified()


def _factors(term: Expr) -> list[Expr]:
    return [each for arg in term.args for each in _factors(arg)] if term.op in ("mul", "cast", "neg") else [term]


def _is_safe(analyzer: Analyzer, reads: Iterable[Load]) -> bool:
    return all(analyzer.holds(within_bounds(load)) for load in reads)


def _zero_padded(load: Load, total: _Sum) -> Load | None:
    """Return the same read of a copy with enough zeros around it."""
    analyzer, shape, shifts = total.analyzer, [], []
    for index, size in zip(load.indices, load.source.shape, strict=True):
        if analyzer.holds((index >= 0) & (index < size)):
            shape.append(size)
            shifts.append(0)
            continue
        span = span_over(index, {**total.element, **total.over})
        if span is None or span.low.terms or any(part.op.startswith("floor") for part in subexpressions(index)):
            return None
        shape.append(Analyzer().simplify(ops.binary("max", (span.high - span.low + 1).to_expr(), 0)))
        shifts.append(-span.low.const)
    box = box_of([f"i{n}" for n in range(len(shape))], map(inside(total.element).simplify, shape))
    read = Load(load.source, [var - shift for var, shift in zip(box, shifts, strict=True)])
    value = inside(box, load.source.shape).simplify(or_zero(within_bounds(read), read))
    (padded,) = tabulate(f"{load.source.name}.padded", box, [value])
    return Load(padded, [at + shift for at, shift in zip(load.indices, shifts, strict=True)])


def _as_convolution(total: _Sum) -> _Sum | None:
    """Return a sum of products with no conditions, if they only keep one factor's read in range."""
    factors, analyzer = _factors(total.term), total.analyzer
    if not total.over or total.where.reads or any(each.reads and not isinstance(each, Load) for each in factors):
        return None
    outside = [load for load in loads(total.term) if not _is_safe(analyzer, [load])]
    if len(outside) != 1 or any(index.reads for index in outside[0].indices):
        return None
    if not analyzer.assuming(analyzer.simplify(within_bounds(outside[0]))).holds(total.where):
        return None
    if (padded := _zero_padded(outside[0], total)) is None:
        return None
    # The kernel is flipped, so that the window runs forwards through the larger operand.
    position = form_of(ops.row_major(padded.indices, padded.source.shape))
    backwards = [v for v in total.over if (step := position.stride(v)) and analyzer.proves(-step - 1)]
    term = rewrite_loads(total.term, lambda load: padded if load is outside[0] else load)
    term = substitute(term, {var: total.over[var] - 1 - var for var in backwards})
    return total._replace(term=term, where=TRUE).simplified()


def _stage(name: str, total: _Sum) -> Tensor:
    count = _volume(total.over.values())
    is_compared = any(each.op == "eq" and each.reads for each in ops.conjuncts(total.where))
    if total.over and (total.where is TRUE or is_compared or not count <= _MOST_WRITTEN_OUT):
        return reduced(name, total.element, total.over, reduction.sum, total.term, total.where)
    analyzer, term = inside(total.element, _sizes(total.term)), or_zero(total.where, total.term)
    points = itertools.product(*(map(index_const, range(int(_volume([size])))) for size in total.over.values()))
    terms = [analyzer.simplify(substitute(term, dict(zip(total.over, point, strict=True)))) for point in points]
    return tabulate(name, total.element, [functools.reduce(operator.add, terms or [ops.const(0, term.dtype)])])[0]


def _contracted_first(name: str, box: Box, indices: Sequence[Expr], adjoint: Adjoint) -> tuple[Box, Adjoint]:
    """Sum over the variables that the indices do not use. Return the other variables, and the sums."""
    used: list[Var] = [var for index in indices for var in box if var in index.free]
    # A window's taps go outside its positions, which then stay together as the columns of a product.
    is_tap = {var: any(_is_tap(var, index, box) for index in indices) for var in used}
    first_window = next((at for at, var in enumerate(used) if any(_is_window(each, var, box) for each in indices)), 0)
    used[first_window:] = sorted(used[first_window:], key=lambda var: not is_tap[var])
    kept = {var: box[var] for var in used}
    over = {var: extent for var, extent in box.items() if var not in kept}
    if _volume(over.values()) < _SHORTEST_CONTRACTION or any(extent.reads for extent in kept.values()):
        return box, adjoint
    where = ops.all_of(adjoint.guards)
    is_outer = where.free.isdisjoint(over)
    if not is_outer and any(index.reads for index in indices):
        return box, adjoint
    can_wait = is_outer and _is_safe(inside(box, _sizes(adjoint.value)), loads(adjoint.value))
    total = _Sum(kept, over, adjoint.value, TRUE if can_wait else where).simplified()
    if any(is_tap.values()):
        total = _with_batch_in_columns(total)
    sums = _stage(f"{name}.terms", total)
    return kept, Adjoint(sums(*total.element), adjoint.guards if is_outer else ())


def _with_batch_in_columns(total: _Sum) -> _Sum:
    """Join small images into one row of a product, which fills its vectors and reads the weights only once."""
    reads, positions = loads(total.term), list(total.element)
    images = [load for load in reads if positions[-1] in load.free]
    if len(reads) != 2 or len(images) != 1 or total.where is not TRUE:
        return total
    weights = next(load for load in reads if load is not images[0])
    columns = [var for var in positions if var not in weights.free]
    if len(columns) < 2 or _volume(total.element[var] for var in columns[1:]) > _SMALL_IMAGE:
        return total
    copy = stored_in_order(images[0], columns)
    element = {var: total.element[var] for var in sorted(positions, key=lambda var: var not in weights.free)}
    return total._replace(element=element, term=rewrite_loads(total.term, lambda x: copy if x is images[0] else x))


def _is_window(index: Expr, var: Var, box: Box) -> bool:
    return var in index.free and len(index.free & box.keys()) > 1


def _is_tap(var: Var, index: Expr, box: Box) -> bool:
    longest = max((each for each in box if each in index.free), key=lambda each: _volume([box[each]]), default=var)
    return var in index.free and var is not longest


def transposed(name: str, box: Box, indices: Sequence[Expr], adjoint: Adjoint, shape: Sequence[Expr]) -> Tensor:
    """Return the tensor of a shape in which each point of a box adds an adjoint at some indices."""
    indices = [inside(box, shape).simplify(unchecked(ops.as_index(index))) for index in indices]
    box, split = split_divided(box, indices)
    indices = [inside(box, shape).simplify(substitute(index, split)) for index in indices]
    adjoint = Adjoint(substitute(adjoint.value, split), tuple(substitute(each, split) for each in adjoint.guards))
    element = box_of([f"ax{n}" for n in range(len(shape))], shape)
    total = _gathered(box, indices, adjoint, element)
    if total.where is not TRUE:
        total = _as_convolution(total) or total
    if total.where is not TRUE and total.over:
        box, adjoint = _contracted_first(name, box, indices, adjoint)
        total = _gathered(box, indices, adjoint, element)
    return _stage(name, total)
