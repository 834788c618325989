"""Type inference. A call's type is that of the tensors that its operator makes of placeholders."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom.base.errors import ProgramError, TenloomError, explain
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import SizeVar
from tenloom.ir.expr import Var as Size
from tenloom.relay.expr import Attributes, Call, Expr, Function, If, Tuple, TupleGetItem, Var
from tenloom.relay.macros import MacroCall
from tenloom.relay.operator import Operator, attribute_key
from tenloom.relay.types import FuncType, TensorType, TupleType, Type
from tenloom.relay.visit import post_order
from tenloom.te.define import placeholder
from tenloom.te.tensor import ComputeOp, Tensor
from tenloom.te.tensor import post_order as stages_of

_REMEMBERED_CALLS = 4096


@dataclass(frozen=True)
class CallKey:
    """All that decides what a call computes."""

    op: Operator
    types: tuple[Type, ...]
    identity: Hashable
    attrs: Attributes = field(compare=False)


@dataclass(frozen=True, eq=False)
class Instance:
    """An operator applied to placeholders. Calls that compute the same share one."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    type: Type
    sizes: tuple[Size, ...]  # The symbolic sizes that it depends on.


def flattened(value: Any) -> Iterator[Any]:
    """Yield the items within nested lists and tuples."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from flattened(item)
    else:
        yield value


def placeholders(whole: Type, name: str) -> Any:
    """Return a placeholder for a tensor type, or a list of them for a tuple."""
    if isinstance(whole, TupleType):
        return [placeholders(part, f"{name}{position}") for position, part in enumerate(whole.fields)]
    if not isinstance(whole, TensorType):
        raise ProgramError(f"{name} is a function, not data")
    return placeholder(whole.shape, whole.dtype, name)


def _type_of(result: Any) -> Type:
    if isinstance(result, tuple):
        return TupleType(map(_type_of, result))
    if not isinstance(result, Tensor):
        raise ProgramError(f"the operator returns a {type(result).__name__}, not a tensor")
    return TensorType(result.shape, result.dtype)


def _sizes(inputs: Sequence[Tensor], outputs: Sequence[Tensor], attributes: Sequence[Scalar]) -> tuple[Size, ...]:
    found: set[Size] = set()
    for expr in (*attributes, *(extent for tensor in inputs for extent in tensor.shape)):
        found |= expr.free
    for op in stages_of(tensor.op for tensor in outputs):
        found.update(*(extent.free for extent in op.shape))
        if isinstance(op, ComputeOp):
            used = frozenset().union(*(expr.free for expr in op.formula.expressions()))
            found |= {var for var in used if isinstance(var, SizeVar)}
    return tuple(sorted(found, key=lambda var: var.serial))


@functools.lru_cache(_REMEMBERED_CALLS)
def _instance(key: CallKey) -> Instance:
    inputs = [placeholders(whole, name) for whole, name in zip(key.types, key.op._inputs(key.attrs), strict=True)]
    result = key.op._apply(inputs, key.attrs)
    whole, tensors, outputs = _type_of(result), tuple(flattened(inputs)), tuple(flattened(result))
    given = flattened([list(attrs.values()) for attrs in key.op._all_attributes(key.attrs)])
    return Instance(tensors, outputs, whole, _sizes(tensors, outputs, [v for v in given if isinstance(v, Scalar)]))


def key_of(call: Call) -> CallKey:
    """Return what identifies a call's computation."""
    return CallKey(call.op, tuple(arg.checked_type for arg in call.args), attribute_key(call.attrs), call.attrs)


def instance_of(call: Call) -> Instance:
    """Return a call's computation."""
    key = key_of(call)
    try:
        return _instance(key)
    except TenloomError as error:
        what = f"{call.op.name}({', '.join(map(repr, key.types))}) is malformed"
        raise ProgramError(explain(what, call.origin, str(error))) from error


def _type_weights(call: Call) -> None:
    data, rule = call.args[0]._type, call.op._weight_shapes
    if rule is not None and isinstance(data, TensorType):
        shapes = rule(data, call.attrs)
        for name, arg in zip(call.op._inputs(call.attrs), call.args, strict=True):
            if isinstance(arg, Var) and arg._type is None and name in shapes:
                arg._type = TensorType(shapes[name], arg._dtype or data.dtype)


def _known(node: Expr) -> Type:
    if node._type is None:
        assert isinstance(node, Var)
        raise ProgramError(
            explain(
                f"the variable {node.name_hint} has no shape, and none follows from how it is used",
                "",
                "Declare it with shape=, or give its operator channels, kernel_size or units.",
            )
        )
    return node._type


def _inferred(node: Expr) -> Type:
    if isinstance(node, MacroCall):
        return node._inferred()
    if isinstance(node, Call) and any(arg._type is None for arg in node.args):
        _type_weights(node)
    operands = [_known(operand) for operand in node._operands]
    match node:
        case Call():
            return instance_of(node).type
        case Tuple():
            return TupleType(operands)
        case TupleGetItem():
            whole = operands[0]
            if not isinstance(whole, TupleType) or not -len(whole.fields) <= node.index < len(whole.fields):
                raise ProgramError(f"a value of the type {whole} has no field {node.index}")
            return whole.fields[node.index]
        case If():
            condition, if_true, if_false = operands
            if not isinstance(condition, TensorType) or condition != TensorType([1] * len(condition.shape), "bool"):
                raise ProgramError(f"the condition of an If is {condition}, not a single boolean")
            if if_true != if_false:
                raise ProgramError(f"the branches of an If have different types: {if_true} and {if_false}")
            return if_true
    assert isinstance(node, Function)
    if node._declared not in (None, operands[-1]):
        raise ProgramError(f"the function returns {operands[-1]}, but is declared to return {node._declared}")
    return FuncType(map(_known, node.params), operands[-1])


def infer(root: Expr) -> None:
    """Give a type to every node that `root` depends on."""
    for node in post_order(root, lambda each: each._type is None):
        if node._type is None and not isinstance(node, Var):
            node._type = _inferred(node)
    _known(root)


def is_looked_up(instance: Instance, at: int) -> bool:
    """Tell whether a computation only takes rows of one of its inputs, and chooses them by data."""
    source = instance.inputs[at]
    readers = [op for op in stages_of(each.op for each in instance.outputs) if source in op.input_tensors]
    if not readers or not all(isinstance(op, ComputeOp) and op.num_outputs == 1 for op in readers):
        return False
    reads = [x.indices for op in readers if isinstance(op, ComputeOp) for x in op.formula.loads() if x.source is source]
    return all([bool(index.reads) for index in indices] == [True, *[False] * (len(indices) - 1)] for indices in reads)
