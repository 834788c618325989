"""SqueezeNet (Iandola et al., 2016)."""

from collections.abc import Sequence

from tenloom.relay.expr import Expr, Function
from tenloom.relay.op import concatenate, nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import biased, chosen, closed, convolved, image

__all__ = ["get_net", "get_workload"]

_SQUEEZED_CHANNELS = (16, 16, 32, 32, 48, 48, 64, 64)
# The first convolution's channels and window, and the modules that begin with pooling.
_VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}


def _layer(data: Expr, name: str, channels: int, window: int, stride: int = 1) -> Expr:
    return nn.relu(biased(convolved(data, name, channels, window, stride), name))


def get_net(batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str) -> Function:
    """Return the network, whose result is the probability of each class."""
    channels, window, pooled = chosen("version", version, _VERSIONS)
    x = _layer(image(batch_size, image_shape, dtype), "conv1", channels, window, 2)
    for number, squeezed in enumerate(_SQUEEZED_CHANNELS, 1):
        if number in pooled:
            x = nn.max_pool2d(x, (3, 3), (2, 2))
        x = _layer(x, f"fire{number}_input", squeezed, 1)
        sides = _layer(x, f"fire{number}_left", 4 * squeezed, 1), _layer(x, f"fire{number}_right", 4 * squeezed, 3)
        x = concatenate(sides, axis=1)
    x = _layer(nn.dropout(x), "conv_final", num_classes, 1)
    return closed(nn.softmax(nn.batch_flatten(nn.global_avg_pool2d(x))))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
