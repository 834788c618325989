"""Well-known networks with random parameters, for tests and benchmarks. The input of each is `data`."""

import functools
from collections.abc import Callable

from tenloom.relay.testing import (
    dcgan,
    densenet,
    dqn,
    inception_v3,
    init,
    layers,
    lstm,
    mlp,
    mobilenet,
    resnet,
    squeezenet,
    synthetic,
    vgg,
)
from tenloom.relay.testing.calibration import calibrate
from tenloom.relay.testing.init import Workload, create_workload

__all__ = [
    "NETWORKS", "calibrate", "create_workload", "dcgan", "densenet", "dqn", "inception_v3", "init", "layers", "lstm",
    "mlp", "mobilenet", "network", "resnet", "squeezenet", "synthetic", "vgg",
]  # fmt: skip

_WORKLOADS: dict[str, Callable[..., Workload]] = {
    "dcgan": dcgan.get_workload,
    "densenet121": densenet.get_workload,
    "dqn": dqn.get_workload,
    "inception_v3": inception_v3.get_workload,
    "mlp": mlp.get_workload,
    "mobilenet": mobilenet.get_workload,
    **{f"resnet{n}": functools.partial(resnet.get_workload, num_layers=n) for n in (18, 34, 50, 101, 152)},
    "squeezenet": functools.partial(squeezenet.get_workload, version="1.1"),
    **{f"vgg{n}": functools.partial(vgg.get_workload, num_layers=n) for n in (11, 13, 16, 19)},
}

NETWORKS = tuple(_WORKLOADS)


def network(name: str, batch_size: int = 1) -> Workload:
    """Return one of `NETWORKS` as a module, with parameters that are calibrated for normally distributed inputs."""
    workload = layers.chosen("the network", name, _WORKLOADS)
    module, params = workload(batch_size=1)
    return module if batch_size == 1 else workload(batch_size=batch_size)[0], calibrate(module, params)
