"""Canonicalizes a graph to fewer and simpler operators, so that later passes see one form of each."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.ir.expr import ONE, IntImm
from tenloom.relay.expr import Attributes, Call, Constant, Expr, Function, If, Tuple, TupleGetItem
from tenloom.relay.operator import get_operator
from tenloom.relay.passes.movement import VIEW, is_call, permute, view
from tenloom.relay.patterns import Pattern, pattern_of, permutation_of
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite, users
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.stages import working_dtype

_MOST_DEVIATIONS = 32
_CONVOLUTIONS = "nn.conv1d", "nn.conv2d", "nn.conv3d"


def single_value(node: Expr) -> Any:
    """Return the element of a constant that has just one, or else None."""
    return node._array.item() if isinstance(node, Constant) and node._size == 1 else None


def _along(vector: Expr, axis: int, data: Expr) -> Expr:
    rank = len(data.checked_type.shape)
    return view(vector, [*vector.checked_type.shape, *[ONE] * (rank - 1 - axis % rank)])


def _has_small_mean(mean: Expr, variance: Expr, epsilon: float) -> bool:
    """Tell whether `x * scale + shift` is known not to cancel many more bits than `(x - mean) * scale + beta`."""
    if not isinstance(mean, Constant) or not isinstance(variance, Constant):
        return False
    means, variances = (each._array.astype("float64") for each in (mean, variance))
    return bool(np.all(means**2 < _MOST_DEVIATIONS**2 * (variances + epsilon)))


def _without_bias(call: Call) -> Call:
    """Take a small constant bias before a batch norm off its mean, so that its scale can reach the weights."""
    (data, gamma, beta, mean, variance), attrs = call.args, call.attrs
    if not isinstance(data, Call) or data.op.name != "nn.bias_add" or len(data.args) != 2:
        return call
    layer, bias = data.args
    if bias.checked_type != mean.checked_type or (data.attrs.axis - attrs.axis) % len(data.checked_type.shape):
        return call
    if mean.checked_type.dtype in dtypes.HALVES or not isinstance(mean, Constant) or not isinstance(bias, Constant):
        return call
    if not all(_has_small_mean(each, variance, attrs.epsilon) for each in (mean, bias)):
        return call
    return Call(call.op, [layer, gamma, beta, Constant(mean._array - bias._array), variance], attrs)


def _batch_norm(call: Call) -> Expr:
    (mean, variance), attrs, dtype = call.args[3:], call.attrs, call.args[0].checked_type.dtype
    wide = working_dtype(dtype)
    data, gamma, beta, middle, spread = (each if wide == dtype else each.astype(wide) for each in call.args)
    deviation = get_operator("sqrt")(spread + Constant(np.array(attrs.epsilon, wide)))
    scale = (gamma if attrs.scale else Constant(np.ones((), wide))) / deviation
    if _has_small_mean(mean, variance, attrs.epsilon):
        shift = (beta if attrs.center else Constant(np.zeros((), wide))) - middle * scale
        result = data * _along(scale, attrs.axis, data) + _along(shift, attrs.axis, data)
    else:
        result = (data - _along(middle, attrs.axis, data)) * _along(scale, attrs.axis, data)
        result = result + _along(beta, attrs.axis, data) if attrs.center else result
    return result if wide == dtype else result.astype(dtype)


def _power(call: Call) -> Expr:
    base, exponent = call.args[0], single_value(call.args[1])
    if exponent not in (1, 2, 3) or base.checked_type != call.checked_type:
        return call
    if exponent == 3 and base.checked_type.dtype in dtypes.HALVES:
        return call  # The square would be rounded to 16 bits.
    return base if exponent == 1 else base * base if exponent == 2 else base * base * base


def _as_group_norm(call: Call) -> Expr:
    """Match an instance norm of channels that a reshape has gathered into groups, as PyTorch exports a group norm."""
    (rows, *parameters), attrs = call.args, call.attrs
    if not is_call(rows, VIEW) or attrs.axis != 1:
        return call
    data, (batch, groups, *_) = rows._operands[0], rows.checked_type.shape
    shape = data.checked_type.shape
    if len(shape) < 3 or shape[0] is not batch or not isinstance(groups, IntImm) or not isinstance(shape[1], IntImm):
        return call
    if not 0 < groups.value <= shape[1].value or shape[1].value % groups.value:
        return call
    gamma, beta = (get_operator("repeat")(each, shape[1].value // groups.value, 0) for each in parameters)
    norm = get_operator("nn.group_norm")(data, gamma, beta, groups, 1, attrs.epsilon, attrs.center, attrs.scale)
    return view(norm, rows.checked_type.shape)


def _with_own_padding(call: Call) -> Expr:
    """Let a convolution add the zeros that a `pad` before it does, as TensorFlow's exports have them."""
    (padded, weight), attrs = call.args, call.attrs
    if not isinstance(padded, Call) or padded.op.name != "nn.pad" or isinstance(attrs.padding, str):
        return call
    value = single_value(padded.args[1]) if len(padded.args) > 1 else padded.attrs.pad_value
    widths, layout = padded.attrs.get("pad_width", ()), attrs.data_layout
    if padded.attrs.pad_mode != "constant" or repr(value) not in ("0", "0.0") or len(widths) != len(layout):
        return call
    spatial = [widths[layout.index(letter)] for letter in "DHW" if letter in layout]
    amounts = [amount for pair in widths for amount in pair]
    if not all(isinstance(each, int) and each >= 0 for each in amounts) or sum(map(sum, spatial)) < sum(amounts):
        return call
    own = window_padding("conv", attrs.padding, [1] * len(spatial))
    padding = tuple(amount + pair[side] for side in (0, 1) for amount, pair in zip(own[side], spatial, strict=True))
    return Call(call.op, [padded.args[0], weight], Attributes({**attrs, "padding": padding}))


def _one_dtype(call: Call) -> bool:
    return len({arg.checked_type.dtype for arg in call.args}) == 1


def selected(node: Expr) -> Expr:
    """Return the field or the branch that a node is known to choose, or else the node."""
    if isinstance(node, TupleGetItem) and isinstance(node.tuple_value, Tuple):
        return node.tuple_value[node.index]
    if isinstance(node, If) and isinstance(node.cond, Constant):
        return node.true_branch if single_value(node.cond) else node.false_branch
    return node


def simplified(node: Expr, original: Expr) -> Expr:
    """Return the plain form of a node whose operands have theirs."""
    if not isinstance(node, Call):
        return selected(node)
    if node.op.name == "nn.bias_add" and len(node.args) == 2 and _one_dtype(node):
        return node.args[0] + _along(node.args[1], node.attrs.axis, node.args[0])
    if node.op.name == "power" and len(node.args) == 2:
        return _power(node)
    if node.op in map(get_operator, _CONVOLUTIONS) and len(node.args) == 2:
        return _with_own_padding(node)
    if node.op is get_operator("nn.instance_norm") and len(node.args) == 3:
        return _as_group_norm(node)
    if len(node.args) == 1 and all(isinstance(each.checked_type, TensorType) for each in (node, *node.args)):
        pattern = pattern_of(node)
        if pattern is Pattern.VIEW:
            return view(node.args[0], node.checked_type.shape)
        if pattern is Pattern.TRANSPOSITION:
            return permute(node.args[0], permutation_of(node))
    return node


def simplify_inference(function: Function) -> Function:
    """Write each batch norm, whose statistics are fixed, as a scale and a shift."""
    readers = users(function)

    def expanded(node: Expr, original: Expr) -> Expr:
        if isinstance(node, Call) and node.op.name == "nn.batch_norm" and len(node.args) == 5 and _one_dtype(node):
            is_sole_reader = len(readers[original._operands[0]]) == 1
            return Tuple([_batch_norm(_without_bias(node) if is_sole_reader else node), *node.args[3:]])
        return selected(node)

    result: Function = rewrite(function, expanded)
    return result


def simplify(function: Function) -> Function:
    """Run the pass."""
    result: Function = rewrite(function, simplified)
    return result
