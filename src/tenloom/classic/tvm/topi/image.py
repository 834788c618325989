"""Operators that resample images."""

from typing import Any

from tenloom.classic import paths as _paths
from tenloom.te import Tensor
from tenloom.topi import image as _image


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


__all__ = ["resize"]
__all__ += _paths.adopt(__name__, _image)

_paths.add_submodules(__name__, "grid_sample resize")
