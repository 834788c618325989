"""Rewrites a reduction in which data picks the one element that takes each term, as in a histogram or a segment sum."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import identity_of
from tenloom.ir.combiners import FOLDS
from tenloom.ir.expr import CONDITIONALS, ONE, TRUE, ZERO, Expr, Load, Var, constant_value
from tenloom.ir.stmt import Buffer, Range
from tenloom.ir.visit import loads, rewrite, rewrite_loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.extern import ExternOp
from tenloom.te.formula import Formula
from tenloom.te.primitive import Refusal
from tenloom.te.reduction import max as greatest
from tenloom.te.rewrites import unconditional_parts
from tenloom.te.tensor import ComputeOp, Operation
from tenloom.tir.ir_builder import IRBuilder

# A float32 sum of more terms than this is kept in float64.
_LONGEST_PLAIN_SUM = 1024


@dataclass
class Scatter:
    """How data picks an element's position along some axes."""

    term: Expr
    conditions: list[Expr]  # The term counts where all hold.
    factors: list[Expr]  # Floats that are multiplied by zero where it does not, which is no use unless they are finite.
    equal: dict[IterVar, tuple[Expr, Expr]] = field(
        default_factory=dict
    )  # The position, and the condition that says so.
    between: dict[IterVar, tuple[Expr, Expr]] = field(default_factory=dict)  # The conditions of the two edges.


def _take_apart(term: Expr, identity: Expr, is_sum: bool) -> Scatter:
    """Find conditions outside which a term changes nothing."""
    if term.op in CONDITIONALS and term.args[2] is identity:
        inner = _take_apart(term.args[1], identity, is_sum)
        return Scatter(inner.term, [*ops.conjuncts(term.args[0]), *inner.conditions], inner.factors)
    if is_sum and term.op == "cast":
        if term.args[0].dtype == "bool":
            return Scatter(ops.const(1, term.dtype), list(ops.conjuncts(term.args[0])), [])
        inner = _take_apart(term.args[0], ops.const(0, term.args[0].dtype), is_sum)
        return Scatter(ops.cast(term.dtype, inner.term), inner.conditions, inner.factors)
    for mask, factor in (term.args, term.args[::-1]) if is_sum and term.op == "mul" else ():
        if (inner := _take_apart(mask, identity, is_sum)).conditions:
            floats = [factor] if factor.dtype in dtypes.FLOATS else []
            return Scatter(inner.term * factor, inner.conditions, [*inner.factors, *floats])
    return Scatter(term, [], [])


def _position(data: Expr, side: Expr, axis: IterVar) -> Expr | None:
    """Return the value of an axis for which `side`, the axis plus a constant, equals some data."""
    extent = axis.dom and constant_value(axis.dom.extent)
    while side.op == "cast" and side.dtype in dtypes.INTEGERS:
        is_narrow = dtypes.BITS[side.dtype] < 32 or side.dtype in dtypes.UNSIGNED
        if is_narrow and (
            side.args[0] is not axis.var or (extent or math.inf) > dtypes.integer_range(side.dtype)[1] + 1
        ):
            return None
        side = side.args[0]
    if data.dtype not in dtypes.INTEGERS or not side.is_index or (offset := form_of(side) - form_of(axis.var)).terms:
        return None
    return data.astype("int64") - offset.const


def _as_ascending(condition: Expr) -> Expr:
    """Spell `a > b` as `b < a`."""
    mirrored = {"gt": "lt", "ge": "le"}.get(condition.op)
    return ops.binary(mirrored, *condition.args[::-1]) if mirrored else condition


def _stays_inside(load: Load, op: ComputeOp) -> bool:
    """Tell whether a read is in range at every position of a stage."""
    analyzer = Analyzer()
    for axis, span in op._ranges().items():
        analyzer = analyzer.within(axis.var, span.min, span.extent)
    sides = zip(load.indices, load.source.shape, strict=True)
    return all(not at.reads and analyzer.holds(at >= 0) and analyzer.holds(at < size) for at, size in sides)


def _is_next_edge(axis: IterVar, lower: Expr, upper: Expr) -> bool:
    def unchecked(edge: Expr) -> Expr:
        return Analyzer().simplify(rewrite(edge, lambda part: part.args[0] if part.op == "checked" else part))

    return unchecked(substitute(lower.args[0], {axis.var: axis.var + 1})) is unchecked(upper.args[1])


def find_scatter(op: ComputeOp, formula: Formula) -> Scatter | None:
    """Return how a reduction, whose formula is given with inlined stages expanded, can be scattered."""
    combiner, own = formula.combiner, {axis.var for axis in (*op.axis, *formula.spans)}
    if combiner is None or combiner.operator not in FOLDS or formula.domain is not TRUE:
        return None
    if any(end.reads or end.free & own for span in formula.spans.values() for end in (span.min, span.extent)):
        return None
    found = _take_apart(
        formula.values[0], identity_of(combiner.operator, formula.values[0].dtype), combiner.operator == "add"
    )
    found.conditions = list(map(_as_ascending, [*ops.conjuncts(formula.where), *found.conditions]))
    # A `where` may also pick by a formula of the term's position, as the gradient of a resize does.
    picks, reducing = set(ops.conjuncts(formula.where)), {axis.var for axis in formula.spans}
    always = set(unconditional_parts(found.conditions[:1]))

    def is_safe(expr: Expr) -> bool:
        """Tell whether something can be evaluated for every term, and not only under the conditions before it."""
        return expr in always or all(load in always or _stays_inside(load, op) for load in loads(expr))

    for axis in op.axis:
        taken = {each.var for each in (axis, *found.equal, *found.between)}
        relevant = [each for each in found.conditions if axis.var in each.free]
        if not relevant:
            continue
        first = relevant[0]
        for data, side in (first.args, first.args[::-1]) if first.op == "eq" else ():
            is_pick = data.reads or (first in picks and not data.free.isdisjoint(reducing))
            if is_pick and taken.isdisjoint(data.free) and (position := _position(data, side, axis)) is not None:
                found.equal[axis] = position, first
        bounds = [each for each in relevant if each.op in ("lt", "le")]
        for lower, upper in (bounds, bounds[::-1]) if len(bounds) == 2 and axis not in found.equal else ():
            data, moving = lower.args[1], (lower.args[0].free | upper.args[1].free) & own
            is_apart = data.reads and taken.isdisjoint(data.free) and moving == {axis.var}
            if data is upper.args[0] and is_apart and axis.dom and constant_value(axis.dom.extent):
                found.between[axis] = lower, upper
    picked = {axis.var for axis in (*found.equal, *found.between)}
    deciding = [*(at for at, _ in found.equal.values()), *(lower.args[1] for lower, _ in found.between.values())]
    deciding += found.factors
    edges = [lower.args[0] for lower, _ in found.between.values()]
    for axis, (lower, upper) in found.between.items():  # An upper edge is safe if it is the next lower one.
        edges += [] if _is_next_edge(axis, lower, upper) else [upper.args[1]]
    is_apart = all(picked.isdisjoint(each.free) for each in deciding)
    return found if picked and is_apart and all(map(is_safe, (*deciding, *edges))) else None


def _copies(axes: Sequence[IterVar], *, reduces: bool) -> tuple[list[IterVar], dict[Var, Expr]]:
    """Return new axes that start at zero, and the values of the old ones."""
    spans = [axis.dom for axis in axes if axis.dom is not None]
    new = [
        IterVar(axis.name, Range(ZERO, span.extent), reduces=reduces) for axis, span in zip(axes, spans, strict=True)
    ]
    return new, {old.var: span.min + axis.var for old, span, axis in zip(axes, spans, new, strict=True)}


def _anywhere(name: str, condition: Expr, axes: Sequence[IterVar]) -> ComputeOp:
    reducing, values = _copies([axis for axis in axes if axis.var in condition.free], reduces=True)
    found = greatest(substitute(condition, values).astype("int32"), axis=reducing, init=0)
    return ComputeOp(name, [], Formula.of_body((found,)), ["int32"], derived=True)


def _edges_overlap(axis: IterVar, lower: Expr, upper: Expr) -> Expr:
    """Tell whether a bin's edges are not both below the next bin, so that a search could miss a term."""
    assert axis.dom is not None
    following = substitute(lower.args[0], {axis.var: axis.var + 1})
    ends_first = ops.binary("lt" if lower.op == upper.op == "le" else "le", upper.args[1], following)
    return (axis.var < axis.dom.extent - 1) & ~((lower.args[0] <= following) & ends_first)


def _searched(name: str, axis: IterVar, lower: Expr, axes: Sequence[IterVar]) -> tuple[ComputeOp, Expr]:
    """Return the stage that finds, by bisection, the last bin whose lower edge each term passes, and its value."""
    assert axis.dom is not None
    used = [each for each in axes if each.var in lower.free and each is not axis]
    span, low = constant_value(axis.dom.extent) or 1, ops.convert(0)
    while span > 1:
        half = span // 2
        low, span = ops.conditional("select", substitute(lower, {axis.var: low + half}), low + half, low), span - half
    new, values = _copies(used, reduces=False)
    stage = ComputeOp(name, new, Formula((ops.cast("int32", substitute(low, values)),)), ["int32"], derived=True)
    return stage, Load(stage.output(0), [each.var - each.dom.min for each in used if each.dom]).astype("int64")


@contextlib.contextmanager
def _loops(
    builder: IRBuilder, axes: Sequence[IterVar], values: dict[Var, Expr], first: str = "serial", last: str = "serial"
) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        moving = [axis for axis in axes if axis.dom is not None and axis.dom.extent is not ONE]
        for axis in axes:
            assert axis.dom is not None
            kind = (
                first
                if first != "serial" and moving and axis is moving[0]
                else last
                if moving and axis is moving[-1]
                else "serial"
            )
            values[axis.var] = axis.dom.min + stack.enter_context(
                builder.for_range(0, axis.dom.extent, axis.name, axis.dtype, kind)
            )
        yield


def as_scatter(op: ComputeOp, formula: Formula) -> tuple[list[Operation], Formula]:
    """Return the stages to add, of which the last scatters, and the formula that copies its result."""
    found, combiner, axes = find_scatter(op, formula), formula.combiner, [*op.axis, *formula.spans]
    if found is None or combiner is None or combiner.operator is None:
        raise Refusal(f"{op.name} is not a histogram-like reduction, in which data picks the element for each term.")
    added: list[Operation] = []
    positions = {axis: at for axis, (at, _) in found.equal.items()}
    doubts = [~(abs(factor) < math.inf) for factor in found.factors]
    for axis, (lower, upper) in found.between.items():
        stage, positions[axis] = _searched(f"{op.name}.bin", axis, lower, axes)
        added.append(stage)
        doubts.append(_edges_overlap(axis, lower, upper))
    flags = [_anywhere(f"{op.name}.dense", doubt, axes) for doubt in doubts]
    is_dense = ops.any_of(Load(flag.output(0), []) > 0 for flag in flags)
    counts = ops.all_of(
        each for each in found.conditions if all(each is not known for _, known in found.equal.values())
    )

    operator, dtype, length = (
        combiner.operator,
        op.output(0).dtype,
        ops.product(span.extent for span in formula.spans.values()),
    )
    is_long = operator == "add" and dtype in dtypes.FLOATS and (constant_value(length) or math.inf) > _LONGEST_PLAIN_SUM
    totals = Buffer(
        f"{op.name}.scatter", op.shape, "float64" if is_long else "float32" if dtype in dtypes.HALVES else dtype
    )
    tensors = list(
        dict.fromkeys(load.source for load in loads(*formula.values, formula.where, is_dense, *positions.values()))
    )
    buffers = {tensor: Buffer(tensor.name, tensor.shape, tensor.dtype) for tensor in tensors}
    builder, values = IRBuilder(), dict[Var, Expr]()

    def here(expr: Expr) -> Expr:
        return rewrite_loads(substitute(expr, values), lambda load: Load(buffers[load.source], load.indices))

    def update(condition: Expr, term: Expr) -> None:
        at = [values[axis.var] for axis in op.axis]
        with builder.if_scope(here(condition)):
            builder.emit(totals.vstore(at, ops.binary(operator, totals.vload(at), here(term).astype(totals.dtype))))

    batch = [axis for axis in op.axis if any(axis.var in at.free for at in positions.values())]
    within = [axis for axis in op.axis if axis not in set(batch)]
    with _loops(builder, batch, values, first="parallel"):
        with _loops(builder, within, values, last="vectorize"):
            builder.emit(totals.vstore([values[axis.var] for axis in op.axis], identity_of(operator, totals.dtype)))
        with builder.if_scope(here(~is_dense)), _loops(builder, list(formula.spans), values):
            for axis, position in positions.items():
                values[axis.var] = builder.let(axis.name, ops.as_index(here(position)))
            inside = ops.all_of(
                (values[axis.var] >= 0) & (values[axis.var] < axis.dom.extent) for axis in positions if axis.dom
            )
            with (
                builder.if_scope(inside),
                _loops(builder, [axis for axis in within if axis not in positions], values, last="vectorize"),
            ):
                update(counts, found.term)
        if flags:
            with (
                builder.else_scope(),
                _loops(builder, list(formula.spans), values),
                _loops(builder, within, values, last="vectorize"),
            ):
                update(formula.where, formula.values[0])
    scatter = ExternOp(totals.name, tensors, list(buffers.values()), [totals], builder.get(), "", None)
    result: Expr = Load(scatter.output(0), [axis.var for axis in op.axis])
    (start,) = formula.init or combiner.identity_element
    if start is not identity_of(operator, dtype):
        result = ops.binary(operator, start.astype(totals.dtype), result)
    return [*added, *flags, scatter], Formula((result.astype(dtype),))
