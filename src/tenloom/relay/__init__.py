"""Models as typed graphs of operators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tenloom.relay import op, qnn
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, const, layer, var
from tenloom.relay.functions import bind_parameters, main_function
from tenloom.relay.gradients import gradient, register_gradient
from tenloom.relay.op import image as image
from tenloom.relay.op import nn as nn
from tenloom.relay.op.creation import *  # noqa: F403
from tenloom.relay.op.elementwise import *  # noqa: F403
from tenloom.relay.op.fourier import *  # noqa: F403
from tenloom.relay.op.indexing import *  # noqa: F403
from tenloom.relay.op.ordering import *  # noqa: F403
from tenloom.relay.op.products import *  # noqa: F403
from tenloom.relay.op.reduce import *  # noqa: F403
from tenloom.relay.op.transform import *  # noqa: F403
from tenloom.relay.operator import Operator, get_operator, operator
from tenloom.relay.parser import from_text
from tenloom.relay.printer import to_text
from tenloom.relay.types import Any, FuncType, TensorType, TupleType
from tenloom.relay.visit import bind, free_vars

if TYPE_CHECKING:
    from tenloom.runtime.model import Model

__all__ = [
    "Any",
    "Call",
    "Constant",
    "Expr",
    "FuncType",
    "Function",
    "If",
    "Operator",
    "TensorType",
    "Tuple",
    "TupleGetItem",
    "TupleType",
    "Var",
    "bind",
    "build",
    "const",
    "free_vars",
    "from_text",
    "get_operator",
    "gradient",
    "layer",
    "op",
    "operator",
    "qnn",
    "register_gradient",
    "to_text",
    "var",
]
__all__ += op.__all__  # Imported from each of its modules, which is how type checkers come to see them.


def build(
    graph: object, target: object = None, params: Mapping[str, object] | None = None, *, records: object = None
) -> Model:
    """Compile a function, or a module's `main`. The inputs that `params` names become constants.

    Kernels take their schedules from the tuning `records`, where those have any.
    """
    from tenloom.api.building import build_graph  # The manual has it here, but no module of this package uses it.

    return build_graph(bind_parameters(main_function(graph), params or {}), target, records)
