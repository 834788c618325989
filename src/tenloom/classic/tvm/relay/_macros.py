"""The operators that only classic programs see as one call, and the lookup of any operator by name."""

from collections.abc import Callable
from typing import Any

from tenloom.relay.expr import Call
from tenloom.relay.macros import Macro, MacroCall
from tenloom.relay.operator import Operator, _operators, get_operator

# These hide Tenloom's operators of the same names, such as `qnn.dequantize`, which take other parameters.
MACROS: dict[str, Macro] = {}
AnyCall = Call | MacroCall


def macro(name: str, kind: type[Macro] = Macro) -> Callable[[Callable[..., Any]], Macro]:
    """Make a function of graph values into an operator."""

    def define(expand: Callable[..., Any]) -> Macro:
        MACROS[name] = kind(name, expand)
        return MACROS[name]

    return define


def get(op_name: str) -> Operator:
    """Return an operator by its name, such as `nn.conv2d`."""
    return MACROS.get(op_name) or get_operator(op_name)


def names() -> list[str]:
    """Return the name of every operator."""
    return list({**_operators, **MACROS})


def name_of(node: Any) -> str:
    """Return the name of the operator that a node calls, or else an empty string."""
    return node.op.name if isinstance(node, AnyCall) and isinstance(node.op, Operator) else ""


def called(op: Operator, args: Any, attrs: Any) -> Any:
    """Call an operator. Attributes that are left out take their defaults."""
    values = list(args)
    return op._call(values, op._attributes(dict(attrs or {}), len(values)))
