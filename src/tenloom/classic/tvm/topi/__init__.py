"""The operator library, with its names for each kind of target."""

from functools import partial as _partial
from typing import Any as _Any

from tenloom import topi as _topi
from tenloom.classic import absent as _absent
from tenloom.classic import paths as _paths
from tenloom.classic.tvm.topi import _signatures, image, nn, random, sparse, tag, testing, util, utils, vision
from tenloom.classic.tvm.topi import backends as _backends
from tenloom.te import Tensor as _Tensor

fast_erf, fast_exp, fast_tanh = _topi.erf, _topi.exp, _topi.tanh
scatter = _topi.scatter_elements
scatter_add = _partial(_topi.scatter_elements, reduction="add")


def sum(data: _Tensor, axis: _Any = None, keepdims: bool = False) -> _Tensor:
    """Add the elements along some axes. The result has their dtype, so a sum of booleans is an "or"."""
    return (_topi.any if data.dtype == "bool" else _topi.sum)(data, axis, keepdims)


__all__ = [
    "fast_erf", "fast_exp", "fast_tanh", "image", "nn", "scatter", "scatter_add", "sum", "tag", "testing", "util",
    "utils",
]  # fmt: skip
__all__ += ["random", "sparse", "vision", *_paths.adopt(__name__, _signatures)]
__all__ += _paths.adopt(__name__, _topi)

_backends.install(__name__)
_paths.add_submodules(
    __name__,
    "argwhere broadcast einsum math reduction scan scatter scatter_elements searchsorted signal sort sparse_reshape "
    "stft tensor transform unique",
)
__getattr__ = _absent.attributes(__name__)
