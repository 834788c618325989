"""Inception v3 (Szegedy et al., 2015)."""

from collections.abc import Sequence
from typing import Any

from tenloom.relay.expr import Expr, Function
from tenloom.relay.op import concatenate, nn
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import activated, classified, closed, convolved, image

__all__ = ["get_net", "get_workload"]

# A tower is a tuple of steps. A step is a pooling, a convolution (channels, window, and a stride if it is
# not padded), or a list of towers whose results are concatenated.
_AVERAGE, _HALVE = "average", "halve"
_ROW, _COLUMN = (1, 7), (7, 1)
_STEM = ((32, 3, 2), (32, 3, 1), (64, 3), _HALVE, (80, 1), (192, 3, 1), _HALVE)


def _wide(pooled: int) -> list[Any]:
    return [((64, 1),), ((48, 1), (64, 5)), ((64, 1), (96, 3), (96, 3)), (_AVERAGE, (pooled, 1))]


def _factored(inner: int) -> list[Any]:
    twice = (inner, 1), (inner, _COLUMN), (inner, _ROW), (inner, _COLUMN), (192, _ROW)
    return [((192, 1),), ((inner, 1), (inner, _ROW), (192, _COLUMN)), twice, (_AVERAGE, (192, 1))]


def _forked() -> list[Any]:
    fork = [((384, (1, 3)),), ((384, (3, 1)),)]
    return [((320, 1),), ((384, 1), fork), ((448, 1), (384, 3), fork), (_AVERAGE, (192, 1))]


_MODULES = (
    *map(_wide, (32, 64, 64)),
    [((384, 3, 2),), ((64, 1), (96, 3), (96, 3, 2)), (_HALVE,)],
    *map(_factored, (128, 160, 160, 192)),
    [((192, 1), (320, 3, 2)), ((192, 1), (192, _ROW), (192, _COLUMN), (192, 3, 2)), (_HALVE,)],
    _forked(),
    _forked(),
)


def _tower(x: Expr, name: str, steps: Sequence[Any]) -> Expr:
    for position, step in enumerate(steps):
        place = f"{name}_{position}"
        if step == _AVERAGE:
            x = nn.avg_pool2d(x, (3, 3), padding=(1, 1), count_include_pad=True)
        elif step == _HALVE:
            x = nn.max_pool2d(x, (3, 3), (2, 2))
        elif isinstance(step, list):
            x = concatenate([_tower(x, f"{place}_tower{at}", tower) for at, tower in enumerate(step)], axis=1)
        else:
            x = convolved(x, f"{place}_conv", *step, padded=len(step) == 2)
            x = activated(x, f"{place}_bn", epsilon=2e-5, scale=False)
    return x


def get_net(batch_size: int, num_classes: int, image_shape: Sequence[int], dtype: str) -> Function:
    """Return the network, whose result is the probability of each class."""
    features = _tower(_tower(image(batch_size, image_shape, dtype), "stem", _STEM), "mixed", _MODULES)
    return closed(nn.softmax(classified(features, "fc1", num_classes)))


def get_workload(
    batch_size: int = 1, num_classes: int = 1000, image_shape: Sequence[int] = (3, 299, 299), dtype: str = "float32"
) -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
