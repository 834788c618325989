"""Operators that resample images."""

from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi, shaped_by
from tenloom.relay.operator import Operator
from tenloom.te import Tensor

__all__ = ["affine_grid", "crop_and_resize", "grid_sample", "resize", "resize1d", "resize2d", "resize3d", "roi_align"]


def _resizing(letters: str) -> Operator:
    name = f"resize{len(letters)}d"

    def compute(
        data: Tensor,
        size: Any,
        roi: Any = None,
        layout: str = f"NC{letters}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
    ) -> Any:
        sampling = method, coordinate_transformation_mode, rounding_method, cubic_alpha, cubic_exclude
        return getattr(topi.image, name)(data, roi, size, layout, *sampling, extrapolation_value, out_dtype)

    compute.__name__, compute.__doc__ = name, f"Resize the axes {letters} of a layout, as `resize` does."
    return shaped_by(f"image.{name}", "size", "roi")(compute)


resize = from_topi("image.resize", topi.image.resize, static="size axes roi scales")
resize1d = _resizing("W")
resize2d = _resizing("HW")
resize3d = _resizing("DHW")
grid_sample = from_topi("image.grid_sample", topi.image.grid_sample)
affine_grid = from_topi("image.affine_grid", topi.image.affine_grid, static="target_shape")
roi_align = from_topi("image.roi_align", topi.image.roi_align)
crop_and_resize = from_topi("image.crop_and_resize", topi.image.crop_and_resize, static="crop_size")
