"""What programs register for an operator, and the rewrites that call it."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError
from tenloom.classic.spellings import add_members
from tenloom.classic.tvm.relay._layouts import POINTWISE, with_conversions
from tenloom.classic.tvm.relay._macros import get, name_of
from tenloom.relay import op as _op
from tenloom.relay.expr import Call, Expr, Function
from tenloom.relay.inference import placeholders
from tenloom.relay.operator import Operator
from tenloom.relay.visit import rewrite

ALTER_LAYOUT, LEGALIZE = "FTVMAlterOpLayout", "FTVMLegalize"
# Classic TVM takes these from a registration. Here they follow from what an operator computes.
_DERIVED = ("FTVMCompute", "FTVMStrategy", "FShapeFunc", "TOpPattern", "FInferCorrectLayout", "FTVMConvertOpLayout")

_attributes: dict[tuple[str, str], tuple[int, Any]] = {}  # The level and the value, by operator and key.


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Give an operator an attribute, unless it has one of a higher level. Without a value, this is a decorator."""
    if value is None:
        return lambda given: register_op_attr(op_name, attr_key, given, level)
    if attr_key in _DERIVED:
        raise ArgumentError.here(
            f"{attr_key} follows from what an operator computes", "Define one with tenloom.relay.operator."
        )
    key = get(op_name).name, attr_key
    if key in _attributes and _attributes[key][0] == level:
        raise ArgumentError.here(f"{op_name} has {attr_key} at level {level} already", "Give a higher level.")
    if key not in _attributes or _attributes[key][0] < level:
        _attributes[key] = level, value
    return value


def register_alter_op_layout(op_name: str, alter_layout: Any = None, level: int = 10) -> Any:
    """Register `function(attrs, inputs, tensors, result_type)`, which `AlterOpLayout` asks for a new call."""
    return register_op_attr(op_name, ALTER_LAYOUT, alter_layout, level)


def register_legalize(op_name: str, legal_op: Any = None, level: int = 10) -> Any:
    """Register `function(attrs, inputs, types)`, which `Legalize` asks for a replacement of each call."""
    return register_op_attr(op_name, LEGALIZE, legal_op, level)


class OpPattern(IntEnum):
    """Classic TVM's kinds of operator. Patterns may ask for them, though fusion goes by what each call computes."""

    ELEMWISE, BROADCAST, INJECTIVE, COMM_REDUCE, OUT_ELEMWISE_FUSABLE = range(5)
    TUPLE, OPAQUE = 7, 8


def _input_count(op: Operator) -> int:
    """Return how many of an operator's parameters are tensors."""
    return sum("Tensor" in str(each.annotation) for each in op._signature.parameters.values())


def _pattern(op: Operator) -> OpPattern:
    name = op.name.removeprefix("nn.")
    if op.name in POINTWISE or name in ("bias_add", "prelu", "broadcast_to", "broadcast_to_like", "expand_dims"):
        is_unary = op.name in POINTWISE and _input_count(op) <= 1
        return OpPattern.ELEMWISE if is_unary else OpPattern.BROADCAST
    if name in (*_op.transform.__all__, "batch_flatten", "pad", "take", "upsampling"):
        return OpPattern.INJECTIVE
    if name in _op.reduce.__all__:
        return OpPattern.COMM_REDUCE
    is_anchor = any(part in name for part in ("conv", "dense", "matmul", "pool", "softmax"))
    return OpPattern.OUT_ELEMWISE_FUSABLE if is_anchor else OpPattern.OPAQUE


def get_attr(op: Operator, attr_name: str) -> Any:
    """Return an operator's attribute, or None."""
    return _pattern(op) if attr_name == "TOpPattern" else _attributes.get((op.name, attr_name), (0, None))[1]


class TempOpAttr:
    """Gives an operator an attribute inside a `with`."""

    def __init__(self, op_name: str, attr_key: str, attr_value: Any) -> None:
        self._key, self._value = (op_name, attr_key), attr_value

    def __enter__(self) -> "TempOpAttr":
        earlier = _attributes.get(self._key)
        register_op_attr(*self._key, self._value, earlier[0] + 1 if earlier else 10)
        self._earlier = {self._key: earlier} if earlier else {}
        return self

    def __exit__(self, *exception: object) -> None:
        _attributes.pop(self._key, None)
        _attributes.update(self._earlier)


def _replaced(function: Function, key: str, ask: Callable[[Any, Any], Expr | None]) -> Function:
    def rule(node: Any, original: Expr) -> Any:
        registered = get_attr(node.op, key) if name_of(node) else None
        replacement = ask(registered, node) if registered else None
        return node if replacement is None else replacement

    result: Function = rewrite(function, rule) if any(each == key for _, each in _attributes) else function
    return result


def legalized(function: Function, key: str = LEGALIZE) -> Function:
    """Replace calls by what the functions registered under a key return."""
    return _replaced(
        function, key, lambda ask, call: ask(call.attrs, list(call.args), [x.checked_type for x in (*call.args, call)])
    )


def altered(function: Function) -> Function:
    """Replace calls by ones in the layouts that the registered functions choose, with conversions around them."""

    def ask(registered: Any, call: Call) -> Expr | None:
        tensors = [placeholders(arg.checked_type, "placeholder") for arg in call.args]
        replacement = registered(call.attrs, list(call.args), tensors, call.checked_type)
        return with_conversions(call, replacement) if isinstance(replacement, Call) else replacement

    return _replaced(function, ALTER_LAYOUT, ask)


def with_registered_rewrites(function: Function) -> Function:
    """Apply the rewrites that the `PassContext` enables, as a build does."""
    for name, level, change in (("Legalize", 1, legalized), ("AlterOpLayout", 3, altered)):
        function = change(function) if PassContext.current()._enables(name, level) else function
    return function


_MEMBERS = {
    "get_attr": get_attr,
    "has_attr": lambda op, attr_name: get_attr(op, attr_name) is not None,
    "set_attr": lambda op, attr_name, value, plevel=10: register_op_attr(op.name, attr_name, value, plevel),
    "reset_attr": lambda op, attr_name: _attributes.pop((op.name, attr_name), None),
    "num_inputs": property(_input_count),
}
add_members({Operator: _MEMBERS})
