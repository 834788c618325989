"""`tvm.relay.parser`, also `tvm.parser`."""

from collections.abc import Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay._reading import read
from tenloom.classic.tvm.relay.transform import InferType
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Expr

__all__ = ["fromtext", "parse", "parse_expr"]


def parse_expr(source: str) -> Any:
    """Read a value or a function."""
    found = read(source, "string")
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
    found = read(source, source_name, init_meta_table)
    functions = IRModule.from_expr(found) if isinstance(found, Expr) else found
    module: IRModule = InferType()(IRModule({**(init_module or {}), **functions}))
    return module


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """Read a module."""
    return parse(source, source_name)
