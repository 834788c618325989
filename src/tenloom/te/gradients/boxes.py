"""Boxes: the points at which a stage evaluates its terms, as variables that each count up from zero."""

from collections.abc import Iterable, Mapping, Sequence

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span, sweep
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Range
from tenloom.ir.visit import substitute
from tenloom.te import reduction
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, Tensor

# The extent of each variable. None depends on another variable of the box.
Box = Mapping[Var, Expr]


def box_of(names: Iterable[str], shape: Iterable[Expr]) -> dict[Var, Expr]:
    """Return new variables for the positions in a shape."""
    return {Var(name, extent.dtype): extent for name, extent in zip(names, shape, strict=True)}


def inside(box: Box, sizes: Iterable[Expr] = ()) -> Analyzer:
    """Return what is known at each point of a box, given also some extents of arrays."""
    analyzer = Analyzer().with_sizes([size for size in (*box.values(), *sizes) if not size.reads])
    for var, extent in box.items():
        analyzer = analyzer.within(var, ZERO, extent)
    return analyzer


def span_over(index: Expr, box: Box) -> Span | None:
    """Return bounds of an index that hold all over a box, if there are any."""
    if index.reads or any(box[var].reads for var in index.free if var in box):
        return None
    analyzer = inside(box)
    form = analyzer.form(index)
    low, high = analyzer.interval(form)
    if all(var in box and not box[var].free for var in index.free) and isinstance(low + high, int):
        return Span(Linear(low), Linear(high))
    return sweep(analyzer, form, {var: Span(Linear(), form_of(extent) - 1) for var, extent in box.items()})


def within_bounds(load: Load) -> Expr:
    """Return the condition that a read is in range."""
    sides = zip(load.indices, load.source.shape, strict=True)
    return ops.all_of((ops.as_index(at) >= 0) & (ops.as_index(at) < size) for at, size in sides)


def tabulate(name: str, box: Box, values: Sequence[Expr]) -> list[Tensor]:
    """Define a stage with an axis for each variable of a box. The values are as a compute's function gives them."""
    axes = [IterVar(var.name, Range(ZERO, extent)) for var, extent in box.items()]
    own: dict[Var, Expr] = {var: axis.var for var, axis in zip(box, axes, strict=True)}
    formula = Formula.of_body(tuple(values)).map(lambda expr: substitute(expr, own))
    return list(ComputeOp(name, axes, formula, [value.dtype for value in values])._outputs)


def reducing(box: Box) -> tuple[list[IterVar], dict[Var, Expr]]:
    """Return a reduction axis for each variable of a box, and the substitution that puts them in its place."""
    axes = [IterVar(var.name, Range(ZERO, extent), reduces=True) for var, extent in box.items()]
    return axes, {var: axis.var for var, axis in zip(box, axes, strict=True)}


def reduced(name: str, kept: Box, over: Box, reducer: reduction.Reducer, term: Expr, where: Expr = TRUE) -> Tensor:
    """Define a stage over one box, which reduces a term over another."""
    axes, own = reducing(over)
    return tabulate(name, kept, [reducer(substitute(term, own), axis=axes, where=substitute(where, own))])[0]


def boxed(op: ComputeOp) -> tuple[Box, Box, Formula]:
    """Return a stage's spatial box, its reduction box, and its formula in those.

    A range that depends on other axes is widened to hold them all, and the formula's `where` then cuts it short.
    """
    kept = {axis.var: extent for axis, extent in zip(op.axis, op.shape, strict=True)}
    over: dict[Var, Expr] = {}
    shifted: dict[Var, Expr] = {}
    limits: list[Expr] = []
    for axis, span in op.formula.spans.items():
        outer, extent = kept | over, substitute(span.extent, shifted)
        shifted[axis.var] = axis.var + substitute(span.min, shifted)
        if extent.free.isdisjoint(outer):
            over[axis.var] = extent
            continue
        if (bounds := span_over(extent, outer)) is not None:
            over[axis.var] = Analyzer().simplify(ops.binary("max", bounds.high.to_expr(), 0))
        else:
            longest = reduced(f"{op.name}.longest", {}, outer, reduction.max, extent, ops.all_of(limits))
            over[axis.var] = ops.binary("max", ops.as_index(longest()), 0)
        limits.append(axis.var < extent)
    where = ops.all_of([*limits, substitute(op.formula.where, shifted)])
    values = tuple(substitute(value, shifted) for value in op.formula.values)
    return kept, over, Formula(values, op.formula.combiner, where=where)
