"""VGG (Simonyan and Zisserman, 2014)."""

from collections.abc import Sequence

from tenloom.relay.expr import Expr, Function
from tenloom.relay.op import nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import activated, biased, chosen, closed, convolved, dense_add_bias, image

__all__ = ["get_net", "get_workload"]

_CHANNELS = (64, 128, 256, 512, 512)
_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Function:
    """Return the network, whose result is the probability of each class."""
    x: Expr = image(batch_size, image_shape, dtype)
    for stage, count in enumerate(chosen("num_layers", num_layers, _CONVOLUTIONS)):
        for position in range(count):
            place = f"{stage + 1}_{position + 1}"
            x = biased(convolved(x, f"conv{place}", _CHANNELS[stage], 3), f"conv{place}")
            x = activated(x, f"bn{place}") if batch_norm else nn.relu(x)
        x = nn.max_pool2d(x, (2, 2), (2, 2))
    x = nn.batch_flatten(x)
    for name in ("fc6", "fc7"):
        x = nn.dropout(nn.relu(dense_add_bias(x, units=4096, name=name)))
    return closed(nn.softmax(dense_add_bias(x, units=num_classes, name="fc8")))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm))
