"""The rule for int8 and int16 GEMMs: they use the machine's dot-product instructions, such as VNNI and SDOT.

What is left is a contraction of int32 words, which the other rules tile and pack like one of floats.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tenloom.auto.structure import TYPICAL_EXTENT, ceildiv, extent_of, size_of
from tenloom.base import dtypes
from tenloom.ir import semantics
from tenloom.ir.expr import ZERO, constant_value
from tenloom.ir.words import WORD_BITS, joined_reads
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.dot_products import Factor, factors_of, run_of
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp, Tensor


class Plan(NamedTuple):
    """The reduction axis along which words are joined, and the dtype in which each factor is taken."""

    axis: IterVar
    taken: tuple[str, str]


def _best_axis(op: ComputeOp, factors: list[Factor], parts: int) -> IterVar | None:
    """Choose the axis that fills its words best, and then one whose words lie whole in memory."""
    merits = {}
    for axis in op.reduce_axis:
        runs = [run_of(each.read, axis, extent_of(axis)) for each in factors]
        if all(runs) and size_of(axis) > 1:
            last = sum(run.dimension == len(each.read.args) - 1 for run, each in zip(runs, factors, strict=True) if run)
            merits[axis] = size_of(axis) / ceildiv(size_of(axis), parts), last
    return max(merits, key=merits.__getitem__, default=None)


def plan_dot_products(op: ComputeOp, machine: Machine, is_constant: Callable[[Tensor], bool]) -> Plan | None:
    """Decide how a stage uses the machine's dot products, if it can."""
    factors = factors_of(op)

    def size(factor: Factor) -> int:
        source = factor.read.source
        return 0 if is_constant(source) else math.prod(constant_value(each) or TYPICAL_EXTENT for each in source.shape)

    def extra_work(taken: tuple[str, str]) -> tuple[int, int]:
        """A zero point in one factor needs the sums of the other. A change of sign costs less."""
        sides = list(zip(factors, taken, factors[::-1], strict=True))
        summed = sum(size(other) for each, dtype, other in sides if each.offset_in(dtype) is not ZERO)
        return summed, sum(size(each) for each, dtype, _ in sides if each.shift(dtype))

    for instruction in filter(semantics.DOT_PRODUCTS.__contains__, machine.dot_products if factors else ()):
        first, second = semantics.DOT_PRODUCTS[instruction]
        orders = [
            taken
            for taken in ((first, second), (second, first))
            if None not in map(Factor.shift, factors, taken)
        ]  # fmt: skip
        axis = _best_axis(op, factors, WORD_BITS // dtypes.BITS[first])
        if orders and axis is not None:
            return Plan(axis, min(orders, key=extra_work))
    return None


def use_dot_products(schedule: Schedule, machine: Machine) -> None:
    """Rewrite every stage that can use them, but for those inside a scan."""
    for stage in list(schedule.stages):
        if isinstance(stage.op, ComputeOp) and stage.group is None:
            plan = plan_dot_products(stage.op, machine, lambda tensor: False)
            if plan is not None:
                schedule.use_dot_products(stage.op.output(0), plan.axis, *plan.taken)


def is_word_view(op: ComputeOp) -> bool:
    """Tell whether a stage's words already lie whole in the tensor that it reads, so that one load gives each."""
    reads = joined_reads(op.formula.values[0]) if op.formula.combiner is None else []
    if not reads or len(reads) * dtypes.BITS[reads[0].dtype] != WORD_BITS:
        return False
    return all(at is axis.var for read in reads for at, axis in zip(read.indices[:-1], op.axis, strict=False))
