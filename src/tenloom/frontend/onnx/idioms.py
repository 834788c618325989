"""Operators that models write out in steps, where the whole is more accurate than the steps."""

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.sizes import dtype_of
from tenloom.relay.passes.simplify import single_value


def _call_of(name: str, value: relay.Expr) -> relay.Call | None:
    return value if isinstance(value, relay.Call) and value.op.name == name else None


def _reduction(name: str, value: relay.Expr) -> tuple[relay.Expr, tuple[int, ...]] | None:
    """Return the operand and the axes of a reduction that keeps its dimensions, and may work in a wider dtype."""
    narrowing = _call_of("cast", value)
    call = _call_of(name, narrowing.args[0] if narrowing else value)
    if call is None or not call.attrs["keepdims"] or not isinstance(call.attrs["axis"], tuple):
        return None
    widening = _call_of("cast", call.args[0]) if narrowing else None
    operand = widening.args[0] if widening else call.args[0]
    loses_nothing = dtypes.promote(dtype_of(value), dtype_of(call)) == dtype_of(call)
    return (operand, call.attrs["axis"]) if loses_nothing and dtype_of(operand) == dtype_of(value) else None


def as_log_softmax(a: relay.Expr, b: relay.Expr) -> relay.Expr | None:
    """Return `a - b` as one operator, if `a` is `x - max(x)` and `b` is `log(sum(exp(a)))`."""
    shift, logarithm = _call_of("subtract", a), _call_of("log", b)
    if shift is None or logarithm is None:
        return None
    x, top, total = shift.args[0], _reduction("max", shift.args[1]), _reduction("sum", logarithm.args[0])
    if top is None or total is None or top[0] is not x or top[1] != total[1] or len(top[1]) != 1:
        return None
    powers = _call_of("exp", total[0])
    return relay.nn.log_softmax(x, top[1][0]) if powers is not None and powers.args[0] is a else None


def _is_spectrum(value: relay.Expr) -> bool:
    while isinstance(value, relay.Call) and value.op.name in ("reshape", "window", "transpose", "restate"):
        value = value.args[0]
    return isinstance(value, relay.Call) and value.op.name in ("dft", "stft")


def with_upper_half_plane(condition: relay.Expr, chosen: relay.Expr) -> relay.Expr:
    """Return `y >= 0` for the test `y > 0` in PyTorch's export of a spectrum's phase, and any other condition as it is.

    The imaginary part of a real signal's first and last frequency is exactly zero here, and rounding noise of either
    sign elsewhere. Both phases are then as right, but only +pi is the one that the model was trained with.
    """
    test, total = _call_of("greater", condition), _call_of("add", chosen)
    if test is None or total is None or _call_of("atan", total.args[0]) is None or not _is_spectrum(test.args[0]):
        return condition
    return relay.greater_equal(*test.args) if single_value(test.args[1]) == 0 else condition
