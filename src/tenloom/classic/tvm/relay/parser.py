"""`tvm.relay.parser`, also `tvm.parser`."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay import op, qnn
from tenloom.classic.tvm.relay.transform import InferType
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Expr
from tenloom.relay.operator import _operators
from tenloom.relay.parser import Parser, call_operator

__all__ = ["fromtext", "parse", "parse_expr"]


def _call(name: str, args: Sequence[Expr], attrs: Mapping[str, Any]) -> Any:
    """Take a call for classic TVM's, unless it has every parameter of Tenloom's operator, as `astext` writes it."""
    own = _operators.get(name)
    if own is not None and len(own._signature.parameters) == len(args) + len(attrs):
        return call_operator(name, args, attrs)
    if name == "variance" and len(args) == 2:
        return op.variance(args[0], with_mean=args[1], **attrs)
    home, path = (qnn, name.removeprefix("qnn.")) if name.startswith("qnn.") else (op, name)
    try:
        classic = operator.attrgetter(path)(home)
    except AttributeError:
        classic = own
    if classic is own or (own is not None and getattr(classic, "__wrapped__", None) is own):
        return call_operator(name, args, attrs)
    return classic(*args, **attrs)


def parse_expr(source: str) -> Any:
    """Read a value or a function."""
    found = Parser(source, "string", _call).read()
    if not isinstance(found, Expr):
        raise ProgramError.here("this text is a module, not an expression", "Use parse.")
    return found


def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: Mapping[str, Any] | None = None,
) -> IRModule:
    """Read a module, add it to `init_module`, and infer its types. The table has the values of `meta[kind][n]`."""
    found = Parser(source, source_name, _call, init_meta_table).read()
    functions = IRModule.from_expr(found) if isinstance(found, Expr) else found
    module: IRModule = InferType()(IRModule({**(init_module or {}), **functions}))
    return module


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """Read a module."""
    return parse(source, source_name)
