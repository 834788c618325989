"""`tvm.relay.base`."""

from typing import Any

from tenloom.classic.tvm.ir.spans import SequentialSpan, SourceName, Span
from tenloom.ir.stmt import IRModule
from tenloom.relay.expr import Expr
from tenloom.relay.printer import to_text

__all__ = ["SequentialSpan", "SourceName", "Span", "astext", "pretty_print"]


def astext(obj: Any, show_meta_data: bool = True) -> str:
    """Return a graph or a module as `parse` reads it. Without the metadata, constants have no elements."""
    if isinstance(obj, IRModule) and not all(isinstance(each, Expr) for each in obj.values()):
        return obj.script()
    return f'#[version = "0.0.5"]\n{to_text(obj, with_data=show_meta_data, implied=["axis"])}\n'


def pretty_print(obj: Any) -> str:
    """Return a graph, a module or a type as text."""
    return str(obj)
