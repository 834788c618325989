"""A small network with several kinds of layer, which compiles quickly."""

from collections.abc import Sequence

from tenloom.relay.expr import Function, var
from tenloom.relay.op import nn, reshape_like
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import activated, closed, convolved, image

__all__ = ["get_net", "get_workload"]


def get_net(input_shape: Sequence[int] = (1, 3, 24, 12), dtype: str = "float32") -> Function:
    """Return the network, whose result has the shape of its input."""
    _, channels, height, width = input_shape
    data = image(input_shape[0], input_shape[1:], dtype)
    x = activated(convolved(data, "conv", channels, 3), "bn") + data
    x = nn.dense(nn.batch_flatten(x), var("dense_weight"), channels * height * width)
    return closed(nn.softmax(reshape_like(x, data)))


def get_workload(input_shape: Sequence[int] = (1, 3, 24, 12), dtype: str = "float32") -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(input_shape, dtype))
