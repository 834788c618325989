"""MobileNet (Howard et al., 2017)."""

from collections.abc import Sequence

from tenloom.relay.expr import Function
from tenloom.relay.op import nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import activated, classified, closed, convolved, image

__all__ = ["get_workload", "mobile_net"]

# The channels and the stride of each block.
_EARLY = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2))
_MIDDLE = ((512, 1),) * 5
_LATE = ((1024, 2), (1024, 1))


def mobile_net(
    num_classes: int = 1000,
    data_shape: Sequence[int] = (1, 3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
    is_shallow: bool = False,
    layout: str = "NCHW",
) -> Function:
    """Return the network, with `alpha` times the usual channels. Its result is the probability of each class."""
    channels = int(32 * alpha)
    x = convolved(image(data_shape[0], data_shape[1:], dtype), "conv_block_1_conv", channels, 3, 2, layout=layout)
    x = activated(x, "conv_block_1_bn", layout)
    for number, (usual, stride) in enumerate((*_EARLY, *(() if is_shallow else _MIDDLE), *_LATE), 1):
        name = f"separable_conv_block_{number}"
        x = convolved(x, f"{name}_depthwise_conv1", channels, 3, stride, groups=channels, layout=layout)
        channels = int(usual * alpha)
        x = convolved(activated(x, f"{name}_bn1", layout), f"{name}_conv2", channels, 1, layout=layout)
        x = activated(x, f"{name}_bn2", layout)
    return closed(nn.softmax(classified(x, "fc", num_classes, layout)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """Return the network as a module, with random parameters. `image_shape` is in the order of `layout`."""
    return create_workload(mobile_net(num_classes, (batch_size, *image_shape), dtype, layout=layout))
