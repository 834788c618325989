"""Resizing by a factor."""

from collections.abc import Sequence

from tenloom.te import Tensor
from tenloom.topi.image.resizing import fraction, resize
from tenloom.topi.layouts import DataLayout
from tenloom.topi.sizes import refuse

__all__ = ["upsampling", "upsampling3d"]


def _scaled(data: Tensor, scales: Sequence[float], layout: str, method: str, coordinates: str) -> Tensor:
    axes = DataLayout("upsampling", layout, data).whole("DHW"[-len(scales) :])
    if not all(scale > 0 for scale in scales):
        raise refuse("upsampling", f"the scales {list(scales)} must be positive")
    ratios = [fraction(scale).as_integer_ratio() for scale in scales]
    size = [
        (2 * data.shape[axis] * top + bottom) // (2 * bottom) for axis, (top, bottom) in zip(axes, ratios, strict=True)
    ]
    return resize(data, size, axes, method, coordinates)


def upsampling(
    data: Tensor,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    """Upsample H and W by scale factors. Each new size is rounded to the nearest integer."""
    return _scaled(data, (scale_h, scale_w), layout, method, "align_corners" if align_corners else "asymmetric")


def upsampling3d(
    data: Tensor,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    """Upsample D, H and W by scale factors. Each new size is rounded to the nearest integer."""
    return _scaled(data, (scale_d, scale_h, scale_w), layout, method, coordinate_transformation_mode)
