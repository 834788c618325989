"""Reading the text of a graph, with classic TVM's operators."""

import inspect
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.classic.tvm.relay import op, qnn
from tenloom.classic.tvm.relay._macros import MACROS, called
from tenloom.relay.expr import Expr
from tenloom.relay.operator import _operators
from tenloom.relay.parser import Parser, call_operator


def _is_complete(own: Any, args: Sequence[Expr], attrs: Mapping[str, Any]) -> bool:
    """Tell whether a call has every parameter of an operator, as `astext` writes it."""
    parameters = set(own._signature.parameters)
    return parameters >= attrs.keys() and len(parameters - attrs.keys() - {"axis"}) == len(args)


def _call(name: str, args: Sequence[Expr], attrs: Mapping[str, Any]) -> Any:
    own = _operators.get(name)
    if own is not None and _is_complete(own, args, attrs):
        return call_operator(name, args, attrs)
    if name in MACROS:
        return called(MACROS[name], args, attrs)
    if name == "variance" and len(args) == 2:
        return op.variance(args[0], with_mean=args[1], **attrs)
    home, path = (qnn, name.removeprefix("qnn.")) if name.startswith("qnn.") else (op, name)
    try:
        classic = operator.attrgetter(path)(home)
    except AttributeError:
        classic = own
    if classic is own:
        return call_operator(name, args, attrs)
    names = [name for name in inspect.signature(classic).parameters if name not in attrs]
    return classic(**dict(zip(names[: len(args)], args, strict=True)), **attrs)


def read(text: str, source_name: str, tables: Mapping[str, Any] | None = None) -> Any:
    """Return a module if the text has definitions, and else a function or a value."""
    return Parser(text, source_name, _call, tables).read()
