"""The generator of DCGAN (Radford et al., 2015)."""

from collections.abc import Sequence

from tenloom.base.errors import ArgumentError
from tenloom.relay.expr import Expr, Function, var
from tenloom.relay.op import nn, reshape, tanh
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import activated, closed, conv2d_transpose, image

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int, random_len: int = 100, oshape: Sequence[int] = (3, 64, 64), ngf: int = 128, dtype: str = "float32"
) -> Function:
    """Return the network, which makes an image of `random_len` numbers. Its last hidden layer has `ngf` channels."""
    if tuple(oshape[1:]) != (64, 64):
        raise ArgumentError.here(f"oshape is {oshape}, but this network makes images of 64 by 64")
    x: Expr = nn.relu(nn.dense(image(batch_size, [random_len], dtype), var("g1_weight"), 8 * ngf * 16))
    x = reshape(x, (0, -1, 4, 4))
    for number, channels in enumerate((4 * ngf, 2 * ngf, ngf, oshape[0]), 2):
        window = {"kernel_size": (4, 4), "strides": (2, 2), "padding": (1, 1)}
        x = conv2d_transpose(x, None, name=f"g{number}_deconv", channels=channels, **window)
        x = activated(x, f"g{number}_batch_norm") if number < 5 else tanh(x)
    return closed(x)


def get_workload(
    batch_size: int = 1,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    *,
    dtype: str = "float32",
) -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(batch_size, random_len, oshape, ngf, dtype))
