"""Changes to a graph that `build` has no need of, but classic programs ask for."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay._deferred import known
from tenloom.classic.tvm.relay._macros import name_of
from tenloom.relay import op
from tenloom.relay.expr import Attributes, Call, Constant, Expr, Function, Tuple, Var
from tenloom.relay.inference import key_of
from tenloom.relay.macros import MacroCall, expanded
from tenloom.relay.operator import _operators
from tenloom.relay.passes.constants import leaves
from tenloom.relay.passes.fusion import Fused
from tenloom.relay.passes.integers import compute_in_integers
from tenloom.relay.passes.movement import PERMUTE, VIEW
from tenloom.relay.passes.simplify import simplified
from tenloom.relay.visit import post_order, rewrite


def in_classic_operators(node: Expr) -> Expr:
    """Give the passes' own reshapes and transpositions the operators that programs know."""
    if isinstance(node, Call) and node.op is VIEW:
        return op.reshape(node.args[0], node.attrs.shape, any(size == 0 for size in node.attrs.shape))
    return op.transpose(node.args[0], node.attrs.axes) if isinstance(node, Call) and node.op is PERMUTE else node


def _sealed(node: Expr) -> Expr:
    """Hide an operator that a pass derived. It may have the name of a plain one, by which passes would mistake it."""
    if not isinstance(node, Call) or _operators.get(node.op.name) is node.op:
        return node
    return Call(Fused(len(node.args), [(key_of(node), tuple(range(len(node.args))))]), node.args, Attributes())


def group_of(call: Call) -> Function:
    """Return the calls that make one kernel as a function."""
    params = [Var(f"p{position}", arg.checked_type) for position, arg in enumerate(call.args)]
    values: list[Expr] = list(params)

    def value(operand: Any) -> Expr:
        if isinstance(operand, tuple):
            return Tuple(map(value, operand))
        if isinstance(operand, int):
            return values[operand]
        elements = np.frombuffer(operand.bits, dtypes.to_numpy(operand.type.dtype))
        return Constant(elements.reshape(operand.type.concrete_shape))

    for key, operands in call.op._steps if isinstance(call.op, Fused) else [(call, tuple(range(len(params))))]:
        values.append(in_classic_operators(Call(key.op, map(value, operands), key.attrs)))
    return Function(params, values[-1], attrs={"Primitive": 1})


def as_function_call(node: Expr) -> Expr:
    """Return the call of a kernel as a call of a primitive function."""
    if not isinstance(node, Call):
        return node
    return MacroCall(rewrite(group_of(node), lambda each, original: _sealed(each)), node.args)


def defused(node: Expr) -> Expr:
    """Return the calls that a call of a primitive function stands for."""
    is_primitive = isinstance(node, MacroCall) and isinstance(node.op, Function) and "Primitive" in node.op.attrs
    return node.expansion if isinstance(node, MacroCall) and is_primitive else node


def folded(node: Expr, fold_qnn: bool) -> Any:
    """Return the value of a call on constants. That of a quantized operator is computed only with `fold_qnn`."""
    if name_of(node).startswith("qnn.") and not fold_qnn:
        return node
    if isinstance(node, MacroCall) and all(isinstance(leaf, Constant) for leaf in leaves(Tuple(node.args))):
        value = rewrite(expanded(node), lambda each, original: known(each))
        return value if all(isinstance(leaf, Constant) for leaf in leaves(value)) else node
    return known(node)


def _requantizing(function: Function) -> list[Call]:
    """Return the calls that quantize what is computed from dequantized values."""
    dequantized, found = set[Expr](), []
    for node in post_order(function):
        if name_of(node) == "qnn.dequantize" or not dequantized.isdisjoint(node._operands):
            dequantized.add(node)
            found += [node] if isinstance(node, Call) and node.op.name == "qnn.quantize" else []
    return found


def in_integers(function: Function, hard_fail: bool) -> Any:
    """Compute in integers between each dequantize and quantize. Where that succeeds, ties go to the even neighbour."""
    ends, originals = set(_requantizing(function)), dict[int, tuple[Attributes, Attributes]]()

    def to_even(node: Any, original: Expr) -> Any:
        if original not in ends:
            return node
        attrs = Attributes({**node.attrs, "rounding": "even"})
        originals[id(attrs)] = attrs, node.attrs
        return Call(node.op, node.args, attrs)

    def restored(node: Any, original: Expr) -> Any:
        is_left = isinstance(node, Call) and id(node.attrs) in originals
        return Call(node.op, node.args, originals[id(node.attrs)][1]) if is_left else node

    result = compute_in_integers(rewrite(function, to_even))
    if hard_fail and _requantizing(result):
        raise ProgramError.here("floats remain between a dequantize and a quantize", "Pass hard_fail=False.")
    return rewrite(result, restored)


def with_own_padding(node: Expr) -> Expr:
    """Let a convolution add the zeros that a `pad` before it does."""
    return simplified(node, node) if name_of(node) in ("nn.conv1d", "nn.conv2d", "nn.conv3d") else node


def without_dropout(node: Expr) -> Expr:
    """Return the data of a dropout."""
    return node._operands[0] if name_of(node) == "nn.dropout" else node


def bias_as_add(node: Expr) -> Expr:
    """Return a `bias_add` as a broadcasting `add`."""
    if not isinstance(node, Call) or node.op.name != "nn.bias_add":
        return node
    data, bias = node.args
    after = (-1 - node.attrs.axis) % len(data.checked_type.shape)
    return data + (op.expand_dims(bias, 1, after) if after else bias)
