"""The computes that caching and `rfactor` put in the place of a stage's compute."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.values import ValueRanges, contains
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import CONDITIONALS, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Range
from tenloom.ir.visit import rewrite, rewrite_loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.plan import Plan, Tiling
from tenloom.te.primitive import Refusal
from tenloom.te.tensor import ComputeOp, Operation, Tensor


def _axis(name: str, extent: Expr, *, reduces: bool = False) -> IterVar:
    return IterVar(name, Range(ZERO, extent), reduces=reduces)


def _dtypes(op: ComputeOp) -> list[str]:
    return [tensor.dtype for tensor in op._outputs]


def _inside(axes: Sequence[IterVar]) -> Analyzer:
    analyzer = Analyzer()
    for axis in axes:
        assert axis.dom is not None
        analyzer = analyzer.within(axis.var, axis.dom.min, axis.dom.extent)
    return analyzer


def _has_fixed_range(axis: IterVar) -> bool:
    return axis.dom is not None and not any(end.free or end.reads for end in (axis.dom.min, axis.dom.extent))


def whole_tiling(op: ComputeOp, plan: Plan) -> Tiling:
    """Return the extents of the loops of a stage that is computed whole."""
    extents = dict(zip(op.axis, op.shape, strict=True))
    extents.update({axis: span.extent for axis, span in op._checked.formula.spans.items()})
    return Tiling(plan.relations, extents, Analyzer().with_sizes(op.shape).simplify)


def copy_of(tensor: Tensor, name: str) -> ComputeOp:
    """Return a compute that copies those of a tensor's elements that exist."""
    axes = [_axis(f"ax{position}", extent) for position, extent in enumerate(tensor.shape)]
    position = [axis.var for axis in axes]
    formula = Formula((Load(tensor, position),))
    if isinstance(tensor.op, ComputeOp):
        values: dict[Var, Expr] = {axis.var: at for axis, at in zip(tensor.op.axis, position, strict=True)}
        formula = replace(formula, domain=substitute(tensor.op.formula.domain, values))
    return ComputeOp(name, axes, formula, [tensor.dtype], derived=True)


def tiled_cache(op: ComputeOp, plan: Plan, name: str) -> tuple[ComputeOp, ComputeOp]:
    """Return `op` with one dimension for each spatial loop, and the compute that copies it back."""
    tiling, formula = whole_tiling(op, plan), op._checked.formula
    axes = {leaf: _axis(f"{leaf.name}.c", tiling.extents[leaf]) for leaf in plan.leaves if not leaf.reduces}
    positions = tiling.from_leaves({leaf: axes.get(leaf, leaf).var for leaf in plan.leaves})
    analyzer = _inside(list(axes.values()))
    values = {axis.var: analyzer.simplify(positions[axis]) for axis in op.axis}
    inside = _inside([*axes.values(), *(axis for axis in op.reduce_axis if _has_fixed_range(axis))])

    def simplified(load: Load) -> Expr:
        return load.with_args([index if index.reads else inside.simplify(index) for index in load.indices])

    moved = formula.map(lambda expr: rewrite_loads(substitute(expr, values), simplified))
    domain = analyzer.simplify(ops.all_of([*tiling.tail_guards(positions, reduces=False), moved.domain]))
    cache = ComputeOp(name, list(axes.values()), replace(moved, domain=domain), _dtypes(op), op.tag, derived=True)

    located = tiling.from_roots({axis: axis.var for axis in (*op.axis, *op.reduce_axis)})
    indices = [_inside(op.axis).simplify(located[leaf]) for leaf in axes]
    copies = tuple(Load(tensor, indices) for tensor in cache._outputs)
    return cache, op._with_formula(Formula(copies, domain=formula.domain))


def factored(
    op: ComputeOp, plan: Plan, loop: IterVar, factor_axis: int, keep_axes: bool, widen: bool
) -> tuple[ComputeOp, ComputeOp]:
    """Return a reduction over every loop but one, and the reduction over that loop that finishes it."""
    tiling, formula = whole_tiling(op, plan), op._checked.formula
    own = {axis.var for axis in (*op.axis, *formula.spans)}
    reducing = {axis.var for axis in formula.spans}
    nested = any(reducing & (span.min.free | span.extent.free) for span in formula.spans.values())
    if nested or own & tiling.extents[loop].free or tiling.extents[loop].reads:
        raise Refusal("The range of this reduction depends on another axis.", "Use a fixed range with where=.")

    axes = {
        leaf: _axis(leaf.name, tiling.extents[leaf], reduces=leaf is not loop) for leaf in plan.leaves if leaf.reduces
    }
    if keep_axes:
        whole = [leaf for leaf, span in formula.spans.items() if leaf in axes and leaf is not loop and span.min is ZERO]
        for leaf, axis in axes.items():
            axis.var = leaf.var if leaf is not loop and leaf.dom is None else axis.var
        kept = {leaf: leaf for leaf in whole if leaf.dom is not None and leaf.dom.extent is tiling.extents[leaf]}
        axes = {leaf: axes[leaf] for leaf in formula.spans if leaf in axes} | axes | kept
    positions = tiling.from_leaves({leaf: axes.get(leaf, leaf).var for leaf in plan.leaves})
    values: dict[Var, Expr] = {axis.var: span.min + positions[axis] for axis, span in formula.spans.items()}
    guards = _inside(list(axes.values())).simplify(ops.all_of(tiling.tail_guards(positions, reduces=True)))
    assert formula.combiner is not None
    terms = tuple(substitute(value, values) for value in formula.values)
    combiner, terms = formula.combiner.widened(terms) if widen else (formula.combiner, terms)
    partial = replace(
        formula,
        values=terms,
        combiner=combiner,
        spans={axis: axis.dom for axis in axes.values() if axis.reduces and axis.dom is not None},
        where=ops.all_of([guards, substitute(formula.where, values)]),
        init=(),
    )
    spatial = op.axis
    spatial.insert(factor_axis, axes[loop])
    partials = ComputeOp(f"{op.name}.rf", spatial, partial, [var.dtype for var in combiner.lhs], derived=True)

    across = _axis(f"{loop.name}.v", tiling.extents[loop], reduces=True)
    indices = [across.var if axis is axes[loop] else axis.var for axis in spatial]
    terms = tuple(map(ops.cast, _dtypes(op), [Load(tensor, indices) for tensor in partials._outputs]))
    spans = {across: Range(ZERO, tiling.extents[loop])}
    return partials, op._with_formula(Formula(terms, formula.combiner, spans, init=formula.init, domain=formula.domain))


def widened(op: ComputeOp) -> tuple[ComputeOp, ComputeOp]:
    """Return a reduction of 16-bit floats in float32, and the compute that rounds it."""
    formula = op._checked.formula
    combiner, terms = formula.combiner.widened(formula.values) if formula.combiner else (None, ())
    if combiner is formula.combiner or len(terms) > 1:
        raise Refusal(f"{op.name} is not a reduction of one 16-bit float that accumulates in float32.")
    axes = [_axis(axis.name, extent) for axis, extent in zip(op.axis, op.shape, strict=True)]
    values: dict[Var, Expr] = {old.var: new.var for old, new in zip(op.axis, axes, strict=True)}
    changed = replace(
        formula, values=terms, combiner=combiner, init=tuple(each.astype("float32") for each in formula.init)
    )
    if any(
        not values.keys().isdisjoint(end.free) for span in formula.spans.values() for end in (span.min, span.extent)
    ):
        raise Refusal("The range of this reduction depends on its position.")
    wide = ComputeOp(
        f"{op.name}.wide", axes, changed.map(lambda expr: substitute(expr, values)), ["float32"], op.tag, derived=True
    )
    rounded = ops.cast(op.output(0).dtype, Load(wide.output(0), [axis.var for axis in op.axis]))
    return wide, op._with_formula(Formula((rounded,), domain=formula.domain))


def unconditional_parts(roots: Sequence[Expr]) -> Iterator[Expr]:
    """Yield each part of the expressions that is evaluated whenever they are, parents first."""
    seen: set[int] = set()
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        if id(expr) not in seen:
            seen.add(id(expr))
            yield expr
            lazy = expr.op in CONDITIONALS or (expr.dtype == "bool" and expr.op in ("and", "or"))
            pending.extend(reversed(expr.args[:1] if lazy else expr.args))


def operands_of(op: Operation) -> list[Expr]:
    """Return the parts of an operation's expression that can be packed into a buffer."""
    values = op._checked.formula.values if isinstance(op, ComputeOp) else ()
    return [part for part in unconditional_parts(values) if part.reads and not part.is_index]


def _ranges(op: ComputeOp) -> Mapping[IterVar, Range]:
    spatial = {axis: Range(ZERO, extent) for axis, extent in zip(op.axis, op.shape, strict=True)}
    return {**spatial, **op._checked.formula.spans}


def _held_as(operand: Expr, dtype: str | None) -> Expr:
    if dtype is None:
        return operand
    if dtype not in dtypes.INTEGERS or operand.dtype not in dtypes.INTEGERS:
        raise Refusal(f"Only integers can be stored as another dtype, not {operand.dtype} as {dtype}.")
    low, high = ValueRanges().of(operand)
    if not contains(dtypes.integer_range(dtype), (low, high)):
        raise Refusal(f"`{operand}` can be from {low} to {high}, which {dtype} cannot hold.")
    return ops.cast(dtype, operand)


def packed_operand(
    op: ComputeOp, operand: Expr, axes: Sequence[IterVar], name: str, dtype: str | None = None
) -> tuple[ComputeOp, ComputeOp]:
    """Return a packed copy of `operand` over some of `op`'s axes, and `op` reading from that copy."""
    formula, ranges = op._checked.formula, _ranges(op)
    others = {axis.var for axis in ranges} - {axis.var for axis in axes}
    for var in operand.free & others:
        raise Refusal(f"`{operand}` depends on {var.name}.", "Add that axis to the list.")
    own = {axis.var for axis in ranges}
    if any(end.reads or own & end.free for span in ranges.values() for end in (span.min, span.extent)):
        raise Refusal("The range of this reduction depends on another axis or on data.", "Use cache_read.")

    # The operand is known to be valid only where the stage would have evaluated it.
    valid = [span.extent > 0 for axis, span in ranges.items() if axis.var in others]
    for condition in ops.conjuncts(ops.all_of([formula.domain, formula.where])):
        if condition.free.isdisjoint(others):
            valid.append(condition)
        elif not condition.free.isdisjoint(operand.free) or condition.reads:
            raise Refusal(f"`{operand}` is evaluated only where `{condition}`.", "Use cache_read.")

    new = [_axis(axis.name, ranges[axis].extent) for axis in axes]
    values: dict[Var, Expr] = {old.var: ranges[old].min + axis.var for old, axis in zip(axes, new, strict=True)}
    held = _held_as(operand, dtype)
    table_formula = Formula((substitute(held, values),), domain=substitute(ops.all_of(valid), values))
    table = ComputeOp(name, new, table_formula, [held.dtype], derived=True)
    entry = ops.cast(operand.dtype, Load(table.output(0), [axis.var - ranges[axis].min for axis in axes]))
    terms = tuple(rewrite(value, lambda part: entry if part is operand else part) for value in formula.values)
    return table, op._with_formula(replace(formula, values=terms))


def padded(op: ComputeOp, axis: IterVar, is_safe: Callable[[Load, Analyzer], bool]) -> ComputeOp:
    """Return `op` with harmless values where its tiles overhang along an axis."""
    formula = op._checked.formula
    edges = [part for part in ops.conjuncts(formula.domain) if axis.var in part.free]
    exists = ops.all_of(edges)
    domain = ops.all_of(part for part in ops.conjuncts(formula.domain) if axis.var not in part.free)
    if formula.combiner is None:
        values = [ops.conditional("if_then_else", exists, value, ops.const(0, value.dtype)) for value in formula.values]
        return op._with_formula(replace(formula, values=tuple(values), domain=domain))

    # An element past the edge repeats the reads of the first one in its tile, or else of the first of all.
    analyzer = _inside([*op.axis, *op.reduce_axis]).assuming(domain)
    moved = {axis.var} if analyzer.holds(substitute(exists, {axis.var: ZERO})) else exists.free
    first: dict[Var, Expr] = {
        own.var: ops.conditional("select", exists, own.var, 0) for own in op.axis if own.var in moved
    }

    def safe(expr: Expr) -> Expr:
        is_term = any(expr is value for value in formula.values) and not any(expr is at for at in formula.init)
        known = analyzer.assuming(formula.where) if is_term and not formula.where.reads else analyzer
        return rewrite_loads(expr, lambda load: load if is_safe(load, known) else substitute(load, first))

    if any(
        own.var in end.free for own in op.axis for span in formula.spans.values() for end in (span.min, span.extent)
    ):
        raise Refusal("The range of this reduction depends on its position.")
    if any(index.reads for load in formula.loads() for index in load.indices):
        raise Refusal(
            "This reduction reads at positions that depend on data.", "Use cache_operand on those reads first."
        )
    return op._with_formula(replace(formula.map(safe), domain=domain))


def with_reciprocal(op: ComputeOp) -> ComputeOp:
    """Return `op` multiplying by the reciprocal of what it divides by."""
    formula = op._checked.formula
    quotient = formula.values[0]
    if formula.combiner is not None or len(formula.values) > 1 or (quotient.op, quotient.dtype) != ("div", "float32"):
        raise Refusal(f"{op.name} is not a quotient of two float32 values.")
    dividend, divisor = quotient.args
    # A power of two brings the divisor to where its reciprocal neither overflows nor is subnormal.
    small = ops.conditional("select", abs(divisor) < 2.0**-126, 2.0**24, 1.0)
    scale = ops.conditional("select", abs(divisor) > 2.0**126, 0.25, small)
    return op._with_formula(replace(formula, values=(dividend * (1.0 / (divisor * scale)) * scale,)))
