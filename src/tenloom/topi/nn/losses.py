"""Losses."""

from tenloom import te
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi import broadcast
from tenloom.topi import reduction as reductions
from tenloom.topi.sizes import need_choice, need_rank, need_shape, replaced
from tenloom.topi.stages import Position, as_subscript, converted, define, need_float, scalar, working_dtype

__all__ = ["nll_loss"]


def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor, reduction: str = "mean", ignore_index: int = -100
) -> Tensor:
    """Negative log-likelihood loss: minus the prediction for each target class, times that class's weight.

    Classes run along axis 1. `reduction` is "none", "sum" or "mean", which divides the sum by the total weight used.
    """
    need_choice("nll_loss", "reduction", reduction, ("none", "sum", "mean"))
    need_float("nll_loss", predictions)
    need_rank("nll_loss", predictions, 1, or_more=True)
    axis, dtype = min(1, predictions.ndim - 1), working_dtype(predictions.dtype)
    need_shape("nll_loss", targets, replaced(predictions.shape, axis))
    need_shape("nll_loss", weights, [predictions.shape[axis]])

    def counted(at: Position, loss: bool) -> Expr:
        target = as_subscript(targets(*at))
        weight = weights(target).astype(dtype)
        value = -predictions(*at[:axis], target, *at[axis:]).astype(dtype) * weight if loss else weight
        return te.if_then_else(target != ignore_index, value, scalar(0, dtype))

    result = define(targets.shape, lambda at: counted(at, loss=True), "T_nll_loss")
    if reduction != "none":
        result = reductions.sum(result)
    if reduction == "mean":
        used = define(targets.shape, lambda at: counted(at, loss=False), "T_nll_weight")
        result = broadcast.divide(result, reductions.sum(used))
    return converted(result, predictions.dtype)
