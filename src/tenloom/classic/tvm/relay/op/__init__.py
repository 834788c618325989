"""`tvm.relay.op`."""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.paths import add_submodules, adopt
from tenloom.classic.tvm.relay._deferred import deferring_all
from tenloom.classic.tvm.relay._macros import get
from tenloom.classic.tvm.relay._registered import OpPattern, register_alter_op_layout, register_legalize
from tenloom.classic.tvm.relay._registered import register_op_attr as register_op_attr
from tenloom.classic.tvm.relay.op import _forms, _further, annotation, image, nn, random, vision
from tenloom.classic.tvm.relay.ty import dtype_of
from tenloom.relay import gradients as _gradients
from tenloom.relay import op as _op
from tenloom.relay.expr import Expr
from tenloom.relay.operator import Operator as Operator
from tenloom.relay.qnn import Encoding
from tenloom.relay.qnn.scaling import multiplied

_gradient_levels: dict[str, int] = {}


def sum(data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """Add the elements along some axes. The result has their dtype, so a sum of booleans is an "or"."""
    return (_op.any if dtype_of(data) == "bool" else _op.sum)(data, axis, keepdims, exclude)


def register_gradient(op_name: str, fgradient: Any = None, level: int = 10) -> Any:
    """Give an operator a gradient, unless it has one of a higher level. With no function, this is a decorator."""

    def register(rule: Any) -> Any:
        if level >= _gradient_levels.get(op_name, level):
            _gradients.register_gradient(op_name)(rule)
            _gradient_levels[op_name] = level
        return rule

    return register if fgradient is None else register(fgradient)


def scatter(data: Expr, indices: Expr, updates: Expr, axis: int) -> Expr:
    """`scatter_elements`, by its earlier name."""
    return _op.scatter_elements(data, indices, updates, axis, "update")


def scatter_add(data: Expr, indices: Expr, updates: Expr, axis: int) -> Expr:
    """`scatter_elements` that adds, by its earlier name."""
    return _op.scatter_elements(data, indices, updates, axis, "add")


def fixed_point_multiply(data: Expr, multiplier: int, shift: int) -> Expr:
    """Multiply int32 data by `multiplier * 2 ** (shift - 31)`, rounding once, with ties upward."""
    return multiplied(data, multiplier, shift, Encoding(1, 0, "int32"), "single").values


__all__ = [
    "OpPattern", "annotation", "fixed_point_multiply", "get", "image", "nn", "random", "register_alter_op_layout",
    "register_gradient", "register_legalize", "scatter", "scatter_add", "sum", "vision",
]  # fmt: skip
__all__ += adopt(__name__, _further)
__all__ += adopt(__name__, _op)
globals().update(deferring_all(globals()))
globals().update(_forms.with_forms(globals(), _forms.TOP))
add_submodules(__name__, "algorithm op reduce tensor transform")
__getattr__ = absent.attributes(__name__)
