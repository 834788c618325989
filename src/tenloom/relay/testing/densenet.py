"""DenseNet (Huang et al., 2016)."""

from collections.abc import Sequence

from tenloom.relay.expr import Function
from tenloom.relay.op import concatenate, nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import activated, chosen, classified, closed, convolved, image

__all__ = ["get_net", "get_workload"]

# The channels that each layer adds, and the layers in each block.
_SIZES = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
}


def get_net(densenet_size: int, classes: int, batch_size: int, image_shape: Sequence[int], dtype: str) -> Function:
    """Return the network, whose result is a score for each class."""
    growth, blocks = chosen("densenet_size", densenet_size, _SIZES)
    channels = 2 * growth
    x = activated(convolved(image(batch_size, image_shape, dtype), "conv0", channels, 7, 2), "bn0")
    x = nn.max_pool2d(x, (3, 3), (2, 2), padding=(1, 1))
    for block, count in enumerate(blocks, 1):
        if block > 1:
            channels //= 2
            x = convolved(activated(x, f"transition{block}_bn"), f"transition{block}_conv", channels, 1)
            x = nn.avg_pool2d(x, (2, 2), (2, 2))
        for name in (f"block{block}_layer{number + 1}" for number in range(count)):
            narrow = convolved(activated(x, f"{name}_bn1"), f"{name}_conv1", 4 * growth, 1)
            x = concatenate([x, convolved(activated(narrow, f"{name}_bn2"), f"{name}_conv2", growth, 3)], axis=1)
        channels += count * growth
    return closed(classified(activated(x, "bn1"), "fc", classes))


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(densenet_size, classes, batch_size, image_shape, dtype))
