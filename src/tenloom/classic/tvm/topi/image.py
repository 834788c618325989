"""Operators that resample images."""

from typing import Any

from tenloom.classic import paths as _paths
from tenloom.te import Tensor
from tenloom.topi import image as _image
from tenloom.topi.image.windows import dilation2d


def resize(
    data: Tensor,
    size: Any,
    layout: str = "NCHW",
    method: str = "bilinear",
    coordinate_transformation_mode: str = "half_pixel",
    out_dtype: Any = None,
) -> Tensor:
    """Resize H and W: the form that `resize2d` had in v0.7."""
    return _image.resize2d(data, None, size, layout, method, coordinate_transformation_mode, out_dtype=out_dtype)


def dilation2d_nchw(
    input: Tensor, filter: Tensor, stride: Any, padding: Any, dilations: Any, out_dtype: Any = None
) -> Tensor:
    """Dilate NCHW by a filter of CHW."""
    return dilation2d(input, filter, stride, padding, dilations, "NCHW", "IHW", out_dtype)


def dilation2d_nhwc(
    input: Tensor, filter: Tensor, stride: Any, padding: Any, dilations: Any, out_dtype: Any = None
) -> Tensor:
    """Dilate NHWC by a filter of HWC."""
    return dilation2d(input, filter, stride, padding, dilations, "NHWC", "HWI", out_dtype)


__all__ = ["dilation2d_nchw", "dilation2d_nhwc", "resize"]
__all__ += _paths.adopt(__name__, _image)

_paths.add_submodules(__name__, "grid_sample resize")
