"""The operator library, with its names for each kind of target."""

from functools import partial as _partial

from tenloom import topi as _topi
from tenloom.classic import paths as _paths
from tenloom.classic.tvm.topi import backends as _backends
from tenloom.classic.tvm.topi import image, nn, tag, testing, util, utils

fast_erf, fast_exp, fast_tanh = _topi.erf, _topi.exp, _topi.tanh
scatter = _topi.scatter_elements
scatter_add = _partial(_topi.scatter_elements, reduction="add")

__all__ = [
    "fast_erf", "fast_exp", "fast_tanh", "image", "nn", "scatter", "scatter_add", "tag", "testing", "util", "utils",
]  # fmt: skip
__all__ += _paths.adopt(__name__, _topi)

_backends.install(__name__)
_paths.add_submodules(
    __name__, "broadcast einsum math reduction scan scatter scatter_elements searchsorted sort tensor transform"
)
