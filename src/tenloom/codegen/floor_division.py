"""`//` and `%` of floats, in terms of operators that every target has."""

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr


def is_float_floor_division(expr: Expr) -> bool:
    """Tell whether an expression is a `floordiv` or a `floormod` of floats."""
    return expr.op in ("floordiv", "floormod") and expr.dtype in dtypes.FLOATS


def expand_floor_division(expr: Expr) -> Expr:
    """Return what NumPy computes. It starts from the exact `fmod`, since `a / b` may round up to a whole number."""
    dtype = dtypes.promote(expr.dtype, "float32")
    a, b = (ops.cast(dtype, arg) for arg in expr.args)
    zero, one = ops.const(0.0, dtype), ops.const(1.0, dtype)

    def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        return ops.conditional("select", condition, then, otherwise)

    rest = ops.binary("mod", a, b)
    is_exact, signs_differ = rest.equal(zero), (rest < zero) ^ (b < zero)
    if expr.op == "floormod":
        result = select(is_exact, select(b < zero, ops.const(-0.0, dtype), zero), select(signs_differ, rest + b, rest))
    else:
        near = (a - rest) / b - select(signs_differ & ~is_exact, one, zero)
        below = ops.unary("floor", near)
        whole = select(near - below > ops.const(0.5, dtype), below + one, below)
        result = select(b.equal(zero), a / b, select(near.equal(zero), a / b * zero, whole))
    return ops.cast(expr.dtype, result)
