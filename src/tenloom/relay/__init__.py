"""Models as typed graphs of operators."""

from tenloom.relay import op, qnn
from tenloom.relay.compiler import build
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var, const, layer, var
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
from tenloom.relay.types import Any, FuncType, TensorType, TupleType
from tenloom.relay.visit import bind, free_vars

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
    "get_operator",
    "layer",
    "op",
    "operator",
    "qnn",
    "var",
]
__all__ += op.__all__  # Imported from each of its modules, which is how type checkers come to see them.
