"""What kind of computation a call is, read from its tensor expressions."""

import enum
import weakref
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.auto.structure import moving, uses, uses_position
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Load
from tenloom.ir.expr import Expr as Scalar
from tenloom.relay.expr import Call
from tenloom.relay.inference import Instance, instance_of
from tenloom.relay.types import normal_size
from tenloom.te.tensor import ComputeOp, PlaceholderOp, post_order


class Pattern(enum.IntEnum):
    """The kinds, from the easiest to fuse to the hardest."""

    VIEW = enum.auto()  # The same bytes under another shape.
    ELEMENTWISE = enum.auto()  # Each element comes from those at its own position, with broadcasting.
    TRANSPOSITION = enum.auto()
    INJECTIVE = enum.auto()  # Each element comes from a few, anywhere.
    REDUCTION = enum.auto()
    WINDOW = enum.auto()  # A reduction over a sliding window, in which channels do not mix.
    CONTRACTION = enum.auto()  # A reduction that reads an operand again for each step of some spatial axis.
    OPAQUE = enum.auto()  # It has loops of its own.


_known: weakref.WeakKeyDictionary[Instance, Pattern] = weakref.WeakKeyDictionary()


def _is_aligned(load: Load, op: ComputeOp) -> bool:
    """Tell whether a read's indices are some of the operation's axes, in their order, or it looks a value up."""
    if len(load.indices) == 1 and load.indices[0].reads and not uses_position(load.indices[0], op.axis):
        return True
    axes = iter(op.axis)
    varying = [at for at, size in zip(load.indices, load.source.shape, strict=True) if size is not ONE]
    return all(any(at is axis.var for axis in axes) for at in varying)


def _keeps_bytes(load: Load, op: ComputeOp) -> bool:
    if normal_size(ops.product(load.source.shape)) is not normal_size(ops.product(op.shape)):
        return False
    analyzer = Analyzer().assuming(*(extent >= 1 for extent in (*op.shape, *load.source.shape)))
    for axis, extent in zip(op.axis, op.shape, strict=True):
        analyzer = analyzer.within(axis.var, ZERO, extent)
    own = ops.row_major([axis.var for axis in op.axis], op.shape)
    return analyzer.simplify(ops.row_major(load.indices, load.source.shape) - own) is ZERO


def _of_reduction(op: ComputeOp) -> Pattern:
    spatial, reducing = moving(op.axis), moving(op.reduce_axis)
    reads = [load for load in op.formula.loads() if uses(load, reducing)]
    unshared = [{axis for axis in spatial if not uses(load, [axis])} for load in reads]
    slides = any(uses(index, reducing) and uses(index, spatial) for load in reads for index in load.indices)
    if len(reads) > 1 and any(unshared) and (all(unshared) or not slides):
        return Pattern.CONTRACTION
    return Pattern.WINDOW if slides else Pattern.REDUCTION


def _of_stage(op: Any) -> Pattern:
    if not isinstance(op, ComputeOp):
        return Pattern.OPAQUE
    if op.reduce_axis:
        return _of_reduction(op)
    return Pattern.ELEMENTWISE if all(_is_aligned(load, op) for load in op.formula.loads()) else Pattern.INJECTIVE


def _classify(instance: Instance) -> Pattern:
    stages = [op for op in post_order(each.op for each in instance.outputs) if not isinstance(op, PlaceholderOp)]
    if len(instance.inputs) == len(instance.outputs) == 1 and len(stages) <= 1:
        if not stages:
            return Pattern.VIEW
        op = stages[0]
        if isinstance(op, ComputeOp) and not op.reduce_axis and isinstance(load := op.formula.values[0], Load):
            if _keeps_bytes(load, op):
                return Pattern.VIEW
            own: dict[Scalar, Scalar] = {axis.var: extent for axis, extent in zip(op.axis, op.shape, strict=True)}
            whole = all(own.get(at) is size for at, size in zip(load.indices, load.source.shape, strict=True))
            if whole and len(set(load.indices)) == len(load.indices) == len(own):
                return Pattern.TRANSPOSITION
    return max(map(_of_stage, stages), default=Pattern.ELEMENTWISE)


def pattern_of(call: Call) -> Pattern:
    """Return a call's kind."""
    instance = instance_of(call)
    if instance not in _known:
        # The algebra cannot always see through a reshape of symbolic sizes.
        _known[instance] = Pattern.VIEW if call.op.name == "view" else _classify(instance)
    return _known[instance]


def permutation_of(call: Call) -> tuple[int, ...]:
    """Return, for each dimension of a transposition's result, the dimension of its argument that it is."""
    op = instance_of(call).outputs[0].op
    assert isinstance(op, ComputeOp)
    indices = op.formula.values[0].args
    return tuple(next(position for position, at in enumerate(indices) if at is axis.var) for axis in op.axis)
