"""Converts to a channels-last layout, which suits vectors, from the first convolution to the last.

A value in another layout is a transposition of what is stored. Each reader takes the stored tensor if it can, and
passes the transposition on. So does a reshape, whichever dimensions it splits or merges. They remain only at the edges.
"""

from collections.abc import Sequence

from tenloom.auto.structure import FEW_FILTERS, is_short_row, uses
from tenloom.ir.expr import ONE, IntImm
from tenloom.ir.expr import Expr as Size
from tenloom.relay.expr import Call, Constant, Expr, Function
from tenloom.relay.inference import instance_of
from tenloom.relay.operator import Operator
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.movement import PERMUTE, VIEW, inverse, is_call, order_of_view, permute, view_in_order
from tenloom.relay.passes.permuted import Order, in_orders
from tenloom.relay.patterns import Pattern, pattern_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.te.tensor import ComputeOp, post_order
from tenloom.topi.nn.norms import group_norm_channels_last

_FOLLOWERS = (Pattern.ELEMENTWISE, Pattern.INJECTIVE, Pattern.REDUCTION, Pattern.WINDOW)
_NORMS = {name: Operator(name, group_norm_channels_last) for name in ("nn.group_norm", "nn.instance_norm")}


def channels_last(rank: int) -> Order:
    """Return the permutation that moves the second dimension to the end."""
    return (0, *range(2, rank), 1)


def _shape(value: Expr) -> Sequence[Size]:
    shape: Sequence[Size] = value.checked_type.shape
    return shape


def _is_few(size: Size) -> bool:
    return isinstance(size, IntImm) and size.value < FEW_FILTERS


def _matters(order: Order, value: Expr) -> bool:
    """Tell whether an order puts any element of a value elsewhere."""
    moving = [at for at in order if _shape(value)[at] is not ONE]
    return moving != sorted(moving)


def _is_channels_last(value: Expr) -> bool:
    """Tell whether a value is only the usual view of one that is stored with channels last."""
    if not isinstance(value, Call) or value.op is not PERMUTE or len(value.attrs.axes) < 3:
        return False
    return bool(value.attrs.axes == inverse(channels_last(len(value.attrs.axes))))


def _sums_short_rows(call: Call, dimension: int) -> bool:
    """Tell whether a call reduces its first operand along one dimension alone, and that is short."""
    instance = instance_of(call)
    data, stages = instance.inputs[0], [op for op in post_order([instance.outputs[0].op]) if isinstance(op, ComputeOp)]
    if dimension >= data.ndim or not is_short_row(data.shape[dimension]):
        return False
    reads = [(op, load) for op in stages for load in op.formula.loads() if load.source is data]
    return any(len(op.reduce_axis) == 1 and uses(load.indices[dimension], op.reduce_axis) for op, load in reads)


def _is_convolution(call: Call) -> bool:
    layouts = call.attrs.get("data_layout"), call.attrs.get("out_layout") or call.attrs.get("data_layout")
    plain = layouts[0] in ("NCW", "NCHW", "NCDHW") and layouts[0] == layouts[1]
    return "conv" in call.op.name and plain and pattern_of(call) is not Pattern.OPAQUE


def _convolution(call: Call) -> Expr:
    data, order = call.args[0], channels_last(len(_shape(call)))
    if _is_few(_shape(call)[1]):
        return in_orders(call, {data: order}, ()) if _is_channels_last(data) else call
    return in_orders(call, {data: order} if _is_channels_last(data) or not _is_few(_shape(data)[1]) else {}, order)


def _norm(call: Call) -> Expr | None:
    data, attrs, rank = call.args[0], call.attrs, len(_shape(call))
    if not _is_channels_last(data) or attrs.axis % rank != 1 or not isinstance(channels := _shape(data)[1], IntImm):
        return None
    given = dict(zip(call.op._inputs(attrs), call.args, strict=True))
    gamma, beta = given.get("gamma") if attrs.scale else None, given.get("beta") if attrs.center else None
    stored, groups = permute(data, channels_last(rank)), attrs.get("num_groups", channels.value or 1)
    return permute(_NORMS[call.op.name](stored, gamma, beta, groups, attrs.epsilon), inverse(channels_last(rank)))


class _Layouts:
    def __init__(self) -> None:
        # The transpositions that stand for a layout. A model's own, as in attention, stay where they are.
        self._carried: set[Expr] = set()

    def rule(self, node: Expr, original: Expr) -> Expr:
        if not isinstance(node, Call) or not isinstance(node.checked_type, TensorType):
            return node
        operands = [leaf for arg in node.args for leaf in leaves(arg)]
        if not all(isinstance(each.checked_type, TensorType) for each in operands):
            return node
        if node.op is PERMUTE:
            result = permute(operands[0], node.attrs.axes)
            is_layout = operands[0] in self._carried or (
                isinstance(operands[0], Call) and "conv" in operands[0].op.name
            )
        else:
            result = self._in_layout(node, operands)
            is_layout = result is not node
        if is_layout and is_call(result, PERMUTE):
            self._carried.add(result)
        return result

    def _order(self, value: Expr) -> Order:
        is_layout = value in self._carried or _is_channels_last(value)
        return inverse(value.attrs.axes) if is_layout and isinstance(value, Call) else ()

    def _in_layout(self, call: Call, operands: Sequence[Expr]) -> Expr:
        if call.op is VIEW:
            return self._view(call)
        if _is_convolution(call):
            return _convolution(call)
        if call.op.name in _NORMS and (norm := _norm(call)) is not None:
            return norm
        return self._follower(call, operands) if any(map(self._order, operands)) else call

    def _view(self, call: Call) -> Expr:
        (data,), shape = call.args, _shape(call)
        if not is_call(data, PERMUTE) or len(shape) < 3:
            return call
        order, moves = order_of_view(data, shape)
        if data not in self._carried:
            is_wanted = not moves and order == channels_last(len(shape))  # Tokens become an image.
        else:
            is_wanted = not moves or not _is_few(shape[order[-1]])
        return view_in_order(data, shape) if is_wanted else call

    def _follower(self, call: Call, operands: Sequence[Expr]) -> Expr:
        rank, pattern = len(_shape(call)), pattern_of(call)
        alike = [each for each in operands if len(_shape(each)) == rank]
        # Something as small as a gate for each channel does not decide the layout of a whole image.
        leader = max(alike, key=lambda each: (_matters(self._order(each), each), bool(self._order(each))), default=call)
        order = self._order(leader)
        images = [each for each in alike if not isinstance(each, Constant) and _matters(order, each)]
        if pattern not in _FOLLOWERS or not order or (images and leader not in images):
            return call
        if pattern is Pattern.REDUCTION and _sums_short_rows(call, order[-1]):
            return call
        orders = dict.fromkeys(alike, order)
        if pattern is Pattern.ELEMENTWISE:
            for each in operands:
                skipped = rank - len(_shape(each))
                if skipped > 0 and _matters(own := tuple(at - skipped for at in order if at >= skipped), each):
                    orders[each] = own
        channels = _shape(call)[order[-1]]
        if channels is not ONE and _is_few(channels) and channels is not _shape(leader)[order[-1]]:
            return call
        return in_orders(call, orders, order)


def move_channels_last(function: Function) -> Function:
    """Run the pass."""
    result: Function = rewrite(function, _Layouts().rule)
    return result
