"""`tvm.relay.op.nn`, also `tvm.relay.nn`."""

import functools
import inspect
from typing import Any

from tenloom.classic import absent
from tenloom.classic.paths import add_submodules, adopt
from tenloom.classic.tvm.relay._deferred import deferring_all
from tenloom.classic.tvm.relay._macros import macro
from tenloom.classic.tvm.relay.op import _further_nn
from tenloom.relay.expr import Expr, Tuple
from tenloom.relay.op import log, mean, multiply, negative, ones_like, sum
from tenloom.relay.op import nn as _nn
from tenloom.topi.nn.padding import window_padding

fast_softmax = _nn.softmax


def dropout_raw(data: Expr, rate: float = 0.5) -> Expr:
    """Return the data, and the mask of what is kept, which in inference is everything."""
    return Tuple([_nn.dropout(data, rate), ones_like(data)])


def _pad_tuple(rank: int, padding: Any) -> tuple[Any, ...]:
    """Return the padding before each axis, and then that after each."""
    before, after = window_padding(f"get_pad_tuple{rank}d", padding, [1] * rank)
    return (*before, *after)


def _spelled_out(operator: Any, rank: int) -> Any:
    """Give a window's attributes one form, in which programs read and compare them: a number for each axis or side."""

    @functools.wraps(operator, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        bound = inspect.signature(operator).bind(*args, **keywords)
        bound.apply_defaults()
        arguments = bound.arguments
        for name in ("strides", "dilation", "kernel_size", "pool_size"):
            if isinstance(arguments.get(name), int):
                arguments[name] = (arguments[name],) * rank
        if not isinstance(arguments["padding"], str):
            arguments["padding"] = _pad_tuple(rank, arguments["padding"])
        return operator(**arguments)

    return call


_WINDOWS = {
    name: _spelled_out(getattr(_nn, name), rank)
    for rank in (1, 2, 3)
    for name in (f"conv{rank}d", f"conv{rank}d_transpose", f"max_pool{rank}d", f"avg_pool{rank}d")
}
globals().update(_WINDOWS)
contrib_conv2d_nchwc = contrib_depthwise_conv2d_nchwc = _WINDOWS["conv2d"]
get_pad_tuple1d, get_pad_tuple2d, get_pad_tuple3d = (functools.partial(_pad_tuple, rank) for rank in (1, 2, 3))


@macro("nn.cross_entropy_with_logits")
def cross_entropy_with_logits(predictions: Expr, targets: Expr) -> Any:
    """Return the mean over a batch of the cross entropy, from the logarithms of probabilities."""
    return negative(mean(sum(multiply(predictions, targets), axis=1)))


@macro("nn.cross_entropy")
def cross_entropy(predictions: Expr, targets: Expr) -> Any:
    """Return the mean over a batch of the cross entropy, from probabilities."""
    return cross_entropy_with_logits(log(predictions), targets)


__all__ = [
    "contrib_conv2d_nchwc", "contrib_depthwise_conv2d_nchwc", "cross_entropy", "cross_entropy_with_logits",
    "dropout_raw", "fast_softmax", "get_pad_tuple2d",
]  # fmt: skip
__all__ += ["get_pad_tuple1d", "get_pad_tuple3d", *_WINDOWS, *adopt(__name__, _further_nn)]
__all__ += adopt(__name__, _nn)
globals().update(deferring_all(globals()))
add_submodules(__name__, "nn util utils")
__getattr__ = absent.attributes(__name__)
