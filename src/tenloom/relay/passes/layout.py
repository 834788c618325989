"""Moves channels innermost, where vectors want them, from the first convolution to the last.

No operator needs a second definition for this. Its tensor expressions are rewritten with their dimensions
in the new order, so a user's own operator follows the layout too. Transpositions remain only at the edges.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.auto.structure import uses
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import IntImm, Load
from tenloom.ir.visit import rewrite_loads
from tenloom.relay.expr import Attributes, Call, Expr, Function, Tuple
from tenloom.relay.operator import Operator
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.movement import PERMUTE, inverse, permute
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.te.define import placeholder
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, Tensor, post_order

# With fewer channels than this, vectors are better filled along the image's lines.
_FEW_CHANNELS = 8
_FOLLOWERS = (Pattern.ELEMENTWISE, Pattern.INJECTIVE, Pattern.REDUCTION, Pattern.WINDOW)


def channels_last(rank: int) -> tuple[int, ...]:
    """Return the permutation that moves the second dimension to the end."""
    return (0, *range(2, rank), 1)


def _in_memory_order(formula: Formula) -> Formula:
    """Order a reduction's axes as they lie in the first tensor that it reads."""
    axes = list(formula.spans)
    ends = [end for span in formula.spans.values() for end in (span.min, span.extent)]
    if formula.combiner is None or formula.combiner.operator is None or any(uses(end, axes) for end in ends):
        return formula
    indices = next((load.indices for load in formula.loads() if uses(load, axes)), ())
    axes.sort(key=lambda axis: max((at for at, index in enumerate(indices) if uses(index, [axis])), default=-1))
    return replace(formula, spans={axis: formula.spans[axis] for axis in axes})


class ChannelsLast(Operator):
    """Another operator, giving its result with channels last. So are the tensors that `moved` marks."""

    def __init__(self, inner: Operator, rank: int, moved: tuple[bool, ...], moves_result: bool) -> None:
        super().__init__(inner.name, inner._compute)
        self._inner, self._order, self._moved, self._moves_result = inner, channels_last(rank), moved, moves_result

    def _apply(self, tensors: Sequence[Any], attrs: Attributes) -> Any:
        flags, order = iter(self._moved), self._order
        stored: dict[Tensor, tuple[Tensor, bool]] = {}

        def logical(tensor: Any) -> Any:
            if isinstance(tensor, list):
                return [logical(each) for each in tensor]
            moved = next(flags)
            shape = [tensor.shape[at] for at in inverse(order)] if moved else tensor.shape
            stand_in = placeholder(shape, tensor.dtype, tensor.name)
            stored[stand_in] = tensor, moved
            return stand_in

        def redirect(load: Load) -> Scalar:
            source, moved = stored[load.source]
            return Load(source, [load.indices[at] for at in order] if moved else load.indices)

        result = self._inner._apply([logical(tensor) for tensor in tensors], attrs)
        for op in post_order([result.op]):
            if isinstance(op, ComputeOp):
                follows = len(op.shape) == len(order) and any(stored[each][1] for each in op.input_tensors)
                moved = self._moves_result if op is result.op else follows
                formula = _in_memory_order(op.formula.map(lambda expr: rewrite_loads(expr, redirect)))
                axes = [op.axis[at] for at in order] if moved else op.axis
                new = ComputeOp(op.name, axes, formula, [each.dtype for each in op._outputs], op.tag, op.attrs)
                stored.update({old: (new.output(old.value_index), moved) for old in op._outputs})
        return stored[result][0]


_channels_last_operator = functools.cache(ChannelsLast)


def _is_channels_last(value: Expr) -> bool:
    """Tell whether a value is only the usual view of one that is stored with channels last."""
    if not isinstance(value, Call) or value.op is not PERMUTE or len(value.attrs.axes) < 3:
        return False
    return bool(value.attrs.axes == inverse(channels_last(len(value.attrs.axes))))


def _has_many_channels(value: Expr) -> bool:
    channels = value.checked_type.shape[1]
    return not isinstance(channels, IntImm) or channels.value >= _FEW_CHANNELS


def _is_convolution(call: Call) -> bool:
    layouts = call.attrs.get("data_layout"), call.attrs.get("out_layout") or call.attrs.get("data_layout")
    plain = layouts[0] in ("NCW", "NCHW", "NCDHW") and layouts[0] == layouts[1]
    return "conv" in call.op.name and plain and pattern_of(call) is not Pattern.OPAQUE


def _converted(call: Call, rank: int, moving: set[Expr], moves_result: bool) -> Expr:
    def converted(value: Expr) -> Expr:
        if isinstance(value, Tuple):
            return Tuple(map(converted, value.fields))
        return permute(value, channels_last(rank)) if value in moving else value

    flags = tuple(leaf in moving for arg in call.args for leaf in leaves(arg))
    result = Call(_channels_last_operator(call.op, rank, flags, moves_result), map(converted, call.args), call.attrs)
    return permute(result, inverse(channels_last(rank))) if moves_result else result


def _rule(node: Expr, original: Expr) -> Expr:
    if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
        return node
    if node.op is PERMUTE:
        return permute(node.args[0], node.attrs.axes)
    operands = [leaf for arg in node.args for leaf in leaves(arg)]
    if not all(isinstance(each.checked_type, TensorType) for each in operands):
        return node
    rank = len(node.checked_type.shape)
    if _is_convolution(node):
        data = node.args[0]
        moving = {data} if _is_channels_last(data) or _has_many_channels(data) else set()
        return _converted(node, rank, moving, True) if _has_many_channels(node) else node
    ranks = {len(each.checked_type.shape) for each in operands if _is_channels_last(each)}
    if ranks == {rank} and pattern_of(node) in _FOLLOWERS:
        return _converted(node, rank, {each for each in operands if len(each.checked_type.shape) == rank}, True)
    return node


def move_channels_last(function: Function) -> Function:
    """Run the pass."""
    result: Function = rewrite(function, _rule)
    return result
