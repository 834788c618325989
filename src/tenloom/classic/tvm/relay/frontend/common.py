"""`tvm.relay.frontend.common`: what importers ask of a graph."""

import contextlib
import operator
from collections.abc import Mapping
from typing import Any

from tenloom.classic.tvm.error import OpNotImplemented
from tenloom.classic.tvm.relay import op
from tenloom.classic.tvm.relay.build_module import create_executor
from tenloom.classic.tvm.relay.expr import var
from tenloom.classic.tvm.relay.transform import FoldConstantExpr
from tenloom.relay.expr import Expr
from tenloom.relay.types import TensorType
from tenloom.topi.sizes import as_sizes

__all__ = ["fold_constant", "get_relay_op", "infer_channels", "infer_shape", "infer_type", "infer_value", "new_var"]

new_var, fold_constant = var, FoldConstantExpr


def get_relay_op(op_name: str) -> Any:
    """Return the function of an operator, by its path under `relay.op` or by its bare name."""
    homes = [op] if "." in op_name else [op, op.nn, op.image, op.vision]
    for home in homes:
        with contextlib.suppress(AttributeError):
            return operator.attrgetter(op_name)(home)
    raise OpNotImplemented.here(f"there is no operator {op_name!r}")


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
