"""The network of deep Q-learning (Mnih et al., 2015)."""

from collections.abc import Sequence

from tenloom.relay.expr import Expr, Function, var
from tenloom.relay.op import nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import closed, convolved, dense_add_bias, image

__all__ = ["get_net", "get_workload"]

# The channels, the window and the stride of each convolution.
_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


def get_net(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """Return the network, whose result is the value of each action."""
    x: Expr = image(batch_size, image_shape, dtype)
    for number, sizes in enumerate(_CONVOLUTIONS, 1):
        x = convolved(x, f"conv{number}", *sizes, padded=False, layout=layout)
        x = nn.relu(nn.bias_add(x, var(f"conv{number}_bias"), layout.index("C")))
    x = nn.relu(dense_add_bias(nn.batch_flatten(x), units=512, name="dense1"))
    return closed(dense_add_bias(x, units=num_actions, name="dense2"))


def get_workload(
    batch_size: int = 1,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """Return the network as a module, with random parameters. `image_shape` is in the order of `layout`."""
    return create_workload(get_net(batch_size, num_actions, image_shape, dtype, layout))
