"""The operators of neural networks."""

from typing import Any

from tenloom import topi as _topi
from tenloom.classic.spellings import renaming as _renaming
from tenloom.classic.tvm.topi import paths as _paths
from tenloom.classic.tvm.topi.nn import util, utils
from tenloom.classic.tvm.topi.nn.blocked import conv2d_NCHWc
from tenloom.te import Tensor
from tenloom.topi.sizes import axes_of, same_shape

add, fast_softmax = _topi.add, _topi.nn.softmax
conv2d = _renaming(_topi.nn.conv2d, layout="data_layout")
conv1d = _renaming(_topi.nn.conv1d, layout="data_layout")
depthwise_conv2d_NCHWc = conv2d_NCHWc_int8 = conv2d_NCHWc


def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """Standardise along some axes. `gamma` and `beta` lie along those if they fit, and else along axis 1."""
    along_them = same_shape(gamma.shape, [data.shape[each] for each in sorted(axes_of("instance_norm", axis, data))])
    return (_topi.nn.layer_norm if along_them else _topi.nn.instance_norm)(data, gamma, beta, axis, epsilon)


__all__ = [
    "add", "conv1d", "conv2d", "conv2d_NCHWc", "conv2d_NCHWc_int8", "depthwise_conv2d_NCHWc", "fast_softmax",
    "instance_norm", "util", "utils",
]  # fmt: skip
__all__ += _paths.adopt(__name__, _topi.nn)
__all__ += _paths.adopt(__name__, utils)

_paths.add_submodules(
    __name__,
    "batch_matmul batch_norm conv1d conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose dense "
    "depthwise_conv2d dilate elemwise flatten layer_norm pad pooling softmax upsampling",
)
