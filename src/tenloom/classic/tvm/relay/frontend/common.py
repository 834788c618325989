"""`tvm.relay.frontend.common`: what importers ask of a graph."""

from collections.abc import Mapping
from typing import Any

from tenloom.classic.tvm.relay.build_module import create_executor
from tenloom.classic.tvm.relay.expr import var
from tenloom.relay.expr import Expr
from tenloom.relay.types import TensorType
from tenloom.topi.sizes import as_sizes

__all__ = ["infer_channels", "infer_shape", "infer_type", "infer_value", "new_var"]

new_var = var


def infer_type(node: Expr) -> Expr:
    """Return a value, with its `checked_type` inferred."""
    node.checked_type  # noqa: B018
    return node


def infer_shape(inputs: Expr) -> Any:
    """Return a tensor's shape, with ints for the constants, or else the type of a tuple."""
    kind = inputs.checked_type
    return tuple(as_sizes(kind.shape)) if isinstance(kind, TensorType) else kind


def infer_channels(inputs: Expr, transpose: bool = False) -> Any:
    """Return the first size of a weight, or if `transpose`, the second."""
    return infer_shape(inputs)[int(transpose)]


def infer_value(input_val: Expr, params: Mapping[str, Any]) -> Any:
    """Compute a value, given an array for each of its variables."""
    return create_executor("graph", params=params).evaluate(input_val._as_function())()
