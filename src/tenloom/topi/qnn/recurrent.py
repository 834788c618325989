"""The steps of an LSTM in fixed point. Their data has 16 bits, and is held in int32."""

from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi import reduction
from tenloom.topi.qnn import fixed_point
from tenloom.topi.qnn.fixed_point import inverse_root, select
from tenloom.topi.sizes import as_size, refuse
from tenloom.topi.stages import combined, mapped


def sigmoid16(data: Tensor) -> Tensor:
    """Return the sigmoid with 15 fraction bits, of data with 12."""
    return mapped(data, fixed_point.sigmoid16, "T_sigmoid16")


def tanh16(data: Tensor, integer_bits: int) -> Tensor:
    """Return the tanh with 15 fraction bits, of data with `15 - integer_bits`."""
    return mapped(data, lambda x: fixed_point.tanh16(x, integer_bits), "T_tanh16")


def halved(data: Tensor, times: int) -> Tensor:
    """Divide by `2 ** times`, rounding ties away from zero."""
    return mapped(data, lambda x: fixed_point.halved(x, times), "T_halved")


def layer_norm16(data: Tensor, gamma: Tensor, beta: Tensor, least_variance: int) -> Tensor:
    """Standardize the last axis with 10 fraction bits, multiply by `gamma`, add `beta`, and round those bits away.

    A variance below 1 counts as `least_variance`.
    """
    count = as_size(data.shape[-1])
    if not isinstance(count, int) or count < 1:
        raise refuse("layer_norm16", f"the last axis has the size {count}", "Give it a fixed one.")
    total = reduction.sum(mapped(data, lambda x: x.astype("int64"), "T_cast"), -1, keepdims=True)
    squares = reduction.sum(mapped(data, lambda x: (x * x).astype("int64"), "T_square"), -1, keepdims=True)
    mean = mapped(total, lambda x: select(x < 0, -(-x * 2**10 // count), x * 2**10 // count), "T_mean")

    def variance(squared: Expr, middle: Expr) -> Expr:
        whole = ((squared * (2**20 // count) - middle * middle) >> 20).astype("int32")
        result: Expr = select(whole < 1, least_variance, whole)
        return result

    spread = combined("variance", variance, squares, mean)
    multiplier = mapped(spread, lambda x: inverse_root(x)[0], "T_inverse_root")
    shift = mapped(spread, lambda x: inverse_root(x)[1], "T_inverse_root_shift")

    def element(x: Expr, middle: Expr, factor: Expr, exponent: Expr, weight: Expr, bias: Expr) -> Expr:
        standard = fixed_point.scaled(x * 2**10 - middle.astype("int32"), factor, exponent, "double")
        result: Expr = fixed_point.halved(standard * weight.astype("int32") + bias, 10)
        return result

    return combined("layer_norm16", element, data, mean, multiplier, shift, gamma, beta)
