"""Measures of a compute's structure that the rules share."""

import itertools
import math
from collections.abc import Iterable, Sequence

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, Var
from tenloom.ir.semantics import APPROXIMATE
from tenloom.ir.visit import loads, subexpressions, substitute
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.tensor import ComputeOp

# What a symbolic extent is taken to be, when a rule has to weigh it.
TYPICAL_EXTENT = 1024
_FEWEST_TO_PLAN_FOR = 16

_WORK_PER_THREAD = 1 << 15

MOST_UNROLLED_TAPS = 16
# With fewer filters or channels than this, vectors are better filled some other way.
FEW_FILTERS = 8
# Up to this stride, whole vectors are loaded and their lanes picked.
DENSE_STRIDE = 4
_LONGEST_MIXED_AXIS = 16

_COSTS = {"load": 0, "var": 0, "const": 0, "div": 4, "sqrt": 4, "if_then_else": 2} | dict.fromkeys(APPROXIMATE, 16)


def extent_of(axis: IterVar) -> Expr:
    """Return the extent of one of an operation's own axes."""
    assert axis.dom is not None
    return axis.dom.extent


def is_fixed(axes: Iterable[IterVar]) -> bool:
    """Tell whether every extent is a constant."""
    return all(isinstance(extent_of(axis), IntImm) for axis in axes)


def size_of(*axes: IterVar) -> int:
    """Return the product of extents, taking a symbolic one as typical and an empty one as 1."""
    extents = [extent_of(axis) for axis in axes]
    return math.prod(max(1, extent.value) if isinstance(extent, IntImm) else TYPICAL_EXTENT for extent in extents)


def fewest_of(axes: Sequence[IterVar], otherwise: int) -> int:
    """Return how many values some axes have if every symbol is 1, as a batch often is, or a guess if that is few."""
    total = ops.product(map(extent_of, axes))
    if isinstance(total, IntImm):
        return max(1, total.value)
    least = Analyzer().simplify(substitute(total, dict.fromkeys(total.free, ONE)))
    return least.value if isinstance(least, IntImm) and least.value >= _FEWEST_TO_PLAN_FOR else otherwise


def is_image(axes: Sequence[IterVar]) -> bool:
    """Tell whether some axes count the pixels of an image of symbolic size."""
    extents = [extent_of(axis) for axis in axes if not is_fixed([axis])]
    return len(extents) > 2 or sum(extent.op != "var" for extent in extents) > 1


def may_be_few(axes: Sequence[IterVar]) -> bool:
    """Tell whether some axes count tokens or a batch, of which there is often one, and not an image's pixels."""
    return not is_fixed(axes) and not is_image(axes) and fewest_of(axes, 0) == 0


def useful_threads(machine: Machine, work: int) -> int:
    """Return how many threads are worth waking for some work, which is counted in scalar additions."""
    return max(1, min(machine.threads, work // _WORK_PER_THREAD))


def is_short_row(size: Expr) -> bool:
    """Tell whether rows of some length fill vectors so badly that several are better reduced side by side."""
    return isinstance(size, IntImm) and 1 < size.value < 4 * FEW_FILTERS and size.value % (2 * FEW_FILTERS) > 0


def moving(axes: Iterable[IterVar]) -> list[IterVar]:
    """Return the axes that have more than one value."""
    return [axis for axis in axes if extent_of(axis) is not ONE]


def uses(expr: Expr, axes: Iterable[IterVar]) -> bool:
    """Tell whether an expression depends on any of the axes."""
    return any(axis.var in expr.free for axis in axes)


def slides(load: Load, op: ComputeOp) -> bool:
    """Tell whether a read is a window: one of its indices adds a reduction axis to a spatial one."""
    return any(uses(index, moving(op.reduce_axis)) and uses(index, moving(op.axis)) for index in load.indices)


def uses_position(expr: Expr, axes: Sequence[IterVar]) -> bool:
    """Tell whether an expression uses axes other than as the subscripts of reads."""
    pending, seen = [expr], set()
    while pending:
        part = pending.pop()
        if id(part) not in seen and not isinstance(part, Load) and uses(part, axes):
            if not part.args:
                return True
            seen.add(id(part))
            pending.extend(part.args)
    return False


def cost_of(*exprs: Expr) -> int:
    """Estimate the instructions that computing on data takes, in units of one addition."""
    return sum(_COSTS.get(part.op, 1) for part in subexpressions(*exprs) if part.reads and not part.is_index)


def mixing_axes(op: ComputeOp) -> list[IterVar]:
    """Return the short axes that select among linear combinations of one tensor, as in Winograd's transforms."""
    value = op.formula.values[0]
    if op.reduce_axis or value.op != "select":
        return []
    reads = loads(value)
    if len(reads) < 3 or len({load.source for load in reads}) > 1:
        return []
    short = [axis for axis in op.axis if is_fixed([axis]) and size_of(axis) <= _LONGEST_MIXED_AXIS]
    return [axis for axis in short if uses(value.args[0], [axis]) and not any(uses(load, [axis]) for load in reads)]


def _position(load: Load) -> Expr:
    return ops.row_major(load.indices, load.source.shape)


def stride_of(load: Load, *axes: IterVar) -> int | None:
    """Return how far a read moves in memory for each step through the axes, taken as one fused axis.

    None means that it does not move evenly, or by a constant.
    """
    fused = Var("fused")
    analyzer = Analyzer().assuming(*(extent_of(axis) >= 1 for axis in axes))
    analyzer = analyzer.within(fused, ZERO, ops.product(map(extent_of, axes)))
    values: dict[Var, Expr] = {}
    rest: Expr = fused
    for axis in reversed(axes):
        extent = ONE if extent_of(axis) is ZERO else extent_of(axis)
        values[axis.var], rest = rest % extent, rest // extent
    stride = analyzer.form(substitute(_position(load), values)).stride(fused)
    return None if stride is None or stride.terms else stride.const


def moves_evenly(load: Load, axis: IterVar) -> bool:
    """Tell whether each step along an axis moves a read by the same amount, which may be symbolic."""
    return form_of(_position(load)).stride(axis.var) is not None or stride_of(load, axis) is not None


def collapses(load: Load, axes: Sequence[IterVar]) -> bool:
    """Tell whether a read moves evenly through the axes, taken as one fused axis."""
    position = form_of(_position(load))
    strides: list[Linear | None] = [position.stride(axis.var) for axis in axes]
    steps = itertools.pairwise(zip(strides, axes, strict=True))
    return (
        all(
            outer is not None and inner is not None and outer.same_as(inner * form_of(extent_of(axis)))
            for (outer, _), (inner, axis) in steps
        )
        or stride_of(load, *axes) is not None
    )


def ceildiv(a: int, b: int) -> int:
    """Divide, rounding up."""
    return -(-a // b)


def even_block(total: int, most: int) -> int:
    """Return the block size, at most `most`, that cuts `total` into the fewest and most equal parts."""
    return ceildiv(total, ceildiv(total, max(1, most)))
