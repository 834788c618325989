"""ResNet, with activations before the convolutions (He et al., 2016)."""

from collections.abc import Sequence

from tenloom.base.errors import ArgumentError
from tenloom.relay.expr import Expr, Function
from tenloom.relay.op import nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import (
    activated,
    batch_norm_infer,
    chosen,
    classified,
    closed,
    conv_kernel_layout,
    convolved,
    image,
)

__all__ = ["get_net", "get_workload"]

_EPSILON = 2e-5
_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}


def _stages(num_layers: int, height: int) -> tuple[Sequence[int], int, bool]:
    """Return the units in each stage, the first stage's width, and whether the units are bottlenecks."""
    if height > 28:
        return chosen("num_layers", num_layers, _UNITS), 64, num_layers >= 50
    bottleneck = num_layers >= 164
    units, rest = divmod(num_layers - 2, 9 if bottleneck else 6)
    if rest or units < 1:
        what = f"there is no ResNet of {num_layers} layers for images of 28 rows or fewer"
        raise ArgumentError.here(what, "Choose 6n + 2, or from 164 on, 9n + 2.")
    return (units,) * 3, 16, bottleneck


def _unit(data: Expr, name: str, width: int, stride: int, bottleneck: bool, projects: bool, layout: str) -> Expr:
    convolutions = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3), (width, 3)]
    x = entry = activated(data, f"{name}_bn1", layout, epsilon=_EPSILON)
    for number, (channels, window) in enumerate(convolutions, 1):
        if number > 1:
            x = activated(x, f"{name}_bn{number}", layout, epsilon=_EPSILON)
        x = convolved(x, f"{name}_conv{number}", channels, window, stride if number == 1 else 1, layout=layout)
    return x + (convolved(entry, f"{name}_sc", channels, 1, stride, layout=layout) if projects else data)


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """Return the network, whose result is the probability of each class."""
    conv_kernel_layout(layout)
    height, axis = image_shape[layout.index("H") - 1], layout.index("C")
    stages, width, bottleneck = _stages(num_layers, height)
    x = batch_norm_infer(
        image(batch_size, image_shape, dtype), name="bn_data", axis=axis, epsilon=_EPSILON, scale=False
    )
    if height <= 32:
        x = convolved(x, "conv0", width, 3, layout=layout)
    else:
        x = activated(convolved(x, "conv0", width, 7, 2, layout=layout), "bn0", layout, epsilon=_EPSILON)
        x = nn.max_pool2d(x, (3, 3), (2, 2), padding=(1, 1), layout=layout)
    for stage, units in enumerate(stages):
        for unit in range(units):
            name, stride = f"stage{stage + 1}_unit{unit + 1}", 2 if stage and not unit else 1
            x = _unit(x, name, width << stage, stride, bottleneck, not unit, layout)
    return closed(nn.softmax(classified(activated(x, "bn1", layout, epsilon=_EPSILON), "fc1", num_classes, layout)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    """Return the network as a module, with random parameters. `image_shape` is in the order of `layout`."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
