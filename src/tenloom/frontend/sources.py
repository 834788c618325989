"""From anything that stands for a model to a graph function."""

from collections.abc import Mapping
from typing import Any

from tenloom import relay
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.ir.stmt import IRModule
from tenloom.relay.compiler import bind_parameters, main_function


def to_function(
    source: Any, shapes: Mapping[str, Any] | None = None, values: Mapping[str, Any] | None = None
) -> relay.Function:
    """Import a model, with its weights as constants. The arguments are those of `tenloom.compile`."""
    if isinstance(source, relay.Expr | IRModule):
        if shapes:
            raise ArgumentError(explain("shapes= does not apply to a relay graph", user_line()))
        return bind_parameters(main_function(source), values or {})
    from tenloom.frontend.onnx import from_onnx

    return from_onnx(source, shapes, values)
