"""The operators of neural networks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tenloom import topi as _topi
from tenloom.classic import absent as _absent
from tenloom.classic import paths as _paths
from tenloom.classic.spellings import renaming as _renaming
from tenloom.classic.tvm.topi.nn import _further, util, utils, winograd_util
from tenloom.classic.tvm.topi.nn.blocked import conv2d_NCHWc
from tenloom.classic.tvm.topi.nn.winograd_util import convolve_transformed
from tenloom.te import Tensor
from tenloom.topi import simulated as _simulated
from tenloom.topi import sparse as _sparse
from tenloom.topi.image import windows as _windows
from tenloom.topi.nn import bits as _bits
from tenloom.topi.sizes import axes_of, axis_of, replaced, same_shape
from tenloom.topi.stages import BROADCAST, Position, define

add, fast_softmax = _topi.add, _topi.nn.softmax
conv2d = _renaming(_topi.nn.conv2d, layout="data_layout")
conv1d = _renaming(_topi.nn.conv1d, layout="data_layout")
depthwise_conv2d_NCHWc = conv2d_NCHWc_int8 = conv2d_NCHWc


def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """Standardise along some axes. `gamma` and `beta` lie along those if they fit, and else along axis 1."""
    along_them = same_shape(gamma.shape, [data.shape[each] for each in sorted(axes_of("instance_norm", axis, data))])
    return (_topi.nn.layer_norm if along_them else _topi.nn.instance_norm)(data, gamma, beta, axis, epsilon)


def pool(data: Tensor, kernel: Any, stride: Any, padding: Any, pool_type: str, *options: Any, **named: Any) -> Tensor:
    """Pool H and W: the form that `pool2d` had in v0.7, without a dilation."""
    return _topi.nn.pool2d(data, kernel, stride, 1, padding, pool_type, *options, **named)


def conv2d_winograd_nchw(
    data: Tensor, weight: Tensor, strides: Any, padding: Any, dilation: Any, out_dtype: Any, pre_computed: Any = False
) -> Tensor:
    """Convolve, by the compiler's choice of algorithm, or by weights [6, 6, channels, filters] for tiles of 4."""
    if not pre_computed:
        return _topi.nn.conv2d_nchw(data, weight, strides, padding, dilation, out_dtype)
    return convolve_transformed(data, _topi.transpose(weight, [0, 1, 3, 2]), 4, strides, padding, dilation, out_dtype)


def conv2d_winograd_nhwc(
    data: Tensor, weight: Tensor, strides: Any, padding: Any, dilation: Any, out_dtype: Any, pre_computed: Any = False
) -> Tensor:
    """The same with the channels last. Transformed weights are [6, 6, filters, channels]."""
    if not pre_computed:
        return _topi.nn.conv2d_nhwc(data, weight, strides, padding, dilation, out_dtype)
    result = convolve_transformed(_topi.transpose(data, [0, 3, 1, 2]), weight, 4, strides, padding, dilation, out_dtype)
    return _topi.transpose(result, [0, 2, 3, 1])


conv2d_winograd_nchw_without_weight_transform = partial(conv2d_winograd_nchw, pre_computed=True)
conv2d_winograd_nhwc_without_weight_transform = partial(conv2d_winograd_nhwc, pre_computed=True)


def fifo_buffer(data: Tensor, buffer: Tensor, axis: int) -> Tensor:
    """Return a buffer with some data appended along an axis, and as much dropped from its front."""
    joined = _topi.concatenate([buffer, data], axis)
    along = axis_of("fifo_buffer", axis, buffer)
    return define(buffer.shape, lambda at: joined(*replaced(at, along, at[along] + data.shape[along])), "T_fifo_buffer")


correlation_nchw = _windows.correlation_nchw
sparse_add, sparse_dense, sparse_transpose = _sparse.sparse_add, _sparse.sparse_dense, _sparse.sparse_transpose
bitserial_conv2d_nchw = partial(_bits.bitserial_conv2d, data_layout="NCHW")
bitserial_conv2d_nhwc = partial(_bits.bitserial_conv2d, data_layout="NHWC")


def _scale_shift(*channel_axes: int) -> Callable[..., Tensor]:
    def function(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
        """Multiply each channel by one number, and add another."""

        def element(at: Position) -> Any:
            channel = [at[axis] for axis in channel_axes]
            return Input(*at) * Scale(*channel) + Shift(*channel)

        return define(Input.shape, element, "ScaleShift", BROADCAST)

    return function


scale_shift_nchw, scale_shift_nhwc, scale_shift_nchwc = _scale_shift(1), _scale_shift(3), _scale_shift(1, 4)

__all__ = [
    "add", "conv1d", "conv2d", "conv2d_NCHWc", "conv2d_NCHWc_int8", "depthwise_conv2d_NCHWc", "fast_softmax",
    "instance_norm", "pool", "scale_shift_nchw", "scale_shift_nchwc", "scale_shift_nhwc", "util", "utils",
]  # fmt: skip
__all__ += ["bitserial_conv2d_nchw", "bitserial_conv2d_nhwc", "correlation_nchw", "fifo_buffer"]
__all__ += ["conv2d_winograd_nchw", "conv2d_winograd_nhwc", *_paths.adopt(__name__, winograd_util)]
__all__ += ["conv2d_winograd_nchw_without_weight_transform", "conv2d_winograd_nhwc_without_weight_transform"]
__all__ += ["sparse_add", "sparse_dense", "sparse_transpose", *_paths.adopt(__name__, _bits)]
__all__ += [*_paths.adopt(__name__, _further), *_paths.adopt(__name__, _simulated)]
__all__ += _paths.adopt(__name__, _topi.nn)
__all__ += _paths.adopt(__name__, utils)
__getattr__ = _absent.attributes(__name__)

_paths.add_submodules(
    __name__,
    "batch_matmul batch_norm conv1d conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose dense "
    "deformable_conv2d depth_to_space depthwise_conv2d dilate elemwise flatten group_norm instance_norm layer_norm "
    "local_response_norm loss mapping pad pooling rms_norm softmax space_to_depth upsampling",
)
_paths.add_submodules(
    __name__, "bitserial_conv2d bitserial_dense bitserial_util bnn correlation fifo_buffer lstm qnn sparse"
)
