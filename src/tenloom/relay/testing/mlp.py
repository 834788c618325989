"""A perceptron with two hidden layers."""

from collections.abc import Sequence

from tenloom.relay.expr import Expr, Function
from tenloom.relay.op import nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import closed, dense_add_bias, image

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int, num_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28), dtype: str = "float32"
) -> Function:
    """Return the network, whose result is the probability of each class."""
    x: Expr = nn.batch_flatten(image(batch_size, image_shape, dtype))
    x = nn.relu(dense_add_bias(x, units=128, name="fc1"))
    x = nn.relu(dense_add_bias(x, units=64, name="fc2"))
    return closed(nn.softmax(dense_add_bias(x, units=num_classes, name="fc3")))


def get_workload(
    batch_size: int = 1, num_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28), dtype: str = "float32"
) -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
