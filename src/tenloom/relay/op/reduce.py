"""Reductions. No `axis`, or an empty one, means all the axes. `exclude` reduces those that are not named."""

from collections.abc import Callable
from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi
from tenloom.relay.operator import Operator, operator
from tenloom.te import Tensor
from tenloom.topi.sizes import axes_of

__all__ = [
    "all", "any", "argmax", "argmin", "collapse_sum_like", "collapse_sum_to", "logsumexp", "max", "mean", "mean_std",
    "mean_variance", "min", "prod", "std", "sum", "variance",
]  # fmt: skip


def _axes(name: str, data: Tensor, axis: Any, exclude: bool) -> list[int]:
    named = axes_of(name, axis, data) if axis is not None else []
    return [each for each in range(data.ndim) if not named or (each in named) != bool(exclude)]


def _reduction(name: str, function: Callable[..., Tensor]) -> Operator:
    def compute(data: Tensor, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
        return function(data, _axes(name, data, axis, exclude), keepdims)

    compute.__name__, compute.__doc__ = name, function.__doc__
    return operator(name)(compute)


def _search(name: str, function: Callable[..., Tensor]) -> Operator:
    def compute(
        data: Tensor,
        axis: Any = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
        dtype: Any = "int32",
    ) -> Tensor:
        return function(data, _axes(name, data, axis, exclude), keepdims, select_last_index, dtype)

    compute.__name__, compute.__doc__ = name, function.__doc__
    return operator(name)(compute)


def _spread(name: str, *, root: bool, with_its_mean: bool) -> Operator:
    def compute(
        data: Tensor,
        axis: Any = None,
        keepdims: bool = False,
        exclude: bool = False,
        unbiased: bool = False,
        with_mean: Tensor | None = None,
    ) -> Any:
        axes = _axes(name, data, axis, exclude)
        spread = topi.variance(data, axes, keepdims, unbiased, with_mean)
        spread = topi.sqrt(spread) if root else spread
        return (topi.mean(data, axes, keepdims), spread) if with_its_mean else spread

    what = ("the mean and " if with_its_mean else "") + ("the standard deviation" if root else "the variance")
    compute.__name__, compute.__doc__ = name, f"Return {what} along some axes, about `with_mean` if it is given."
    return operator(name)(compute)


sum = _reduction("sum", topi.sum)
prod = _reduction("prod", topi.prod)
max = _reduction("max", topi.max)
min = _reduction("min", topi.min)
all = _reduction("all", topi.all)
any = _reduction("any", topi.any)
mean = _reduction("mean", topi.mean)
logsumexp = _reduction("logsumexp", topi.logsumexp)
argmax = _search("argmax", topi.argmax)
argmin = _search("argmin", topi.argmin)
variance = _spread("variance", root=False, with_its_mean=False)
std = _spread("std", root=True, with_its_mean=False)
mean_variance = _spread("mean_variance", root=False, with_its_mean=True)
mean_std = _spread("mean_std", root=True, with_its_mean=True)
collapse_sum_to = from_topi("collapse_sum_to", topi.collapse_sum, "data", "shape", static="shape")


@operator("collapse_sum_like")
def collapse_sum_like(data: Tensor, collapse_type: Tensor) -> Tensor:
    """Add up the axes along which another tensor would have been broadcast to this one."""
    return topi.collapse_sum(data, collapse_type.shape)
