"""`tvm.relay.op.nn`, also `tvm.relay.nn`."""

import functools
from typing import Any

from tenloom.classic import absent
from tenloom.classic.paths import add_submodules, adopt
from tenloom.classic.tvm.relay._deferred import deferring_all
from tenloom.classic.tvm.relay._macros import macro
from tenloom.classic.tvm.relay.op import _forms, _further_nn
from tenloom.relay.expr import Expr, Tuple
from tenloom.relay.op import log, mean, multiply, negative, ones_like, sum
from tenloom.relay.op import nn as _nn

fast_softmax = _nn.softmax


def dropout_raw(data: Expr, rate: float = 0.5) -> Expr:
    """Return the data, and the mask of what is kept, which in inference is everything."""
    return Tuple([_nn.dropout(data, rate), ones_like(data)])


get_pad_tuple1d, get_pad_tuple2d, get_pad_tuple3d = (functools.partial(_forms.pad_tuple, rank) for rank in (1, 2, 3))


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
__all__ += ["get_pad_tuple1d", "get_pad_tuple3d", *adopt(__name__, _further_nn)]
__all__ += adopt(__name__, _nn)
globals().update(deferring_all(globals()))
globals().update(_forms.with_forms(globals(), _forms.NN))
contrib_conv2d_nchwc = contrib_depthwise_conv2d_nchwc = globals()["conv2d"]
add_submodules(__name__, "nn util utils")
__getattr__ = absent.attributes(__name__)
