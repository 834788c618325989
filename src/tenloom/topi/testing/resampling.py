"""References for the operators that sample images between their elements."""

from typing import Any

import numpy as np

from tenloom.topi.testing.convolutions import Array

__all__ = ["resize1d_python", "resize2d_python", "resize3d_python"]


def _keys(distance: Array, alpha: float) -> Any:
    near, far = np.polyval([alpha + 2, -alpha - 3, 0, 1], distance), alpha * np.polyval([1, -5, 8, -4], distance)
    return np.select([distance <= 1, distance < 2], [near, far])


def _resize_matrix(size: int, count: int, method: str, mode: str, rounding: str) -> Array:
    """Return the weight of each source element in each result."""
    index = np.arange(count)
    places = {
        "asymmetric": index * size / count,
        "half_pixel": (index + 0.5) * size / count - 0.5,
        "pytorch_half_pixel": ((index + 0.5) * size / count - 0.5) * (count > 1),
        "tf_half_pixel_for_nn": (index + 0.5) * size / count,
        "align_corners": index * (size - 1) / max(count - 1, 1),
    }[mode][:, None]
    neighbours = np.arange(-3, size + 3)
    if method == "nearest_neighbor":
        rounding = rounding or ("round" if mode == "align_corners" else "floor")
        shift = 0 if rounding in ("floor", "ceil") else 0.5
        upwards = rounding in ("ceil", "round_prefer_floor")
        weights = neighbours == (np.ceil(places - shift) if upwards else np.floor(places + shift))
    else:
        distance = abs(neighbours - places)
        weights = _keys(distance, -0.5) if method.endswith("cubic") else np.maximum(1 - distance, 0)
    return np.asarray(weights @ np.eye(size)[neighbours.clip(0, size - 1)])


def resize2d_python(
    data: Array,
    scale: Any,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "align_corners",
    rounding_method: str = "",
) -> Array:
    """Scale the axes that a layout calls D, H and W, each to the nearest whole size."""
    letters, result = [letter for letter in layout if letter.isalpha()], data.astype("float64")
    for letter, factor in zip("DHW"[-len(scale) :], scale, strict=True):
        axis, rules = letters.index(letter), (method, coordinate_transformation_mode, rounding_method)
        matrix = _resize_matrix(data.shape[axis], int(data.shape[axis] * factor + 0.5), *rules)
        result = np.moveaxis(np.tensordot(matrix, result, (1, axis)), 0, axis)
    return np.ascontiguousarray(result)


def resize1d_python(data: Array, scale: Any, layout: str = "NCW", *rules: str, **named_rules: str) -> Array:
    """Like `resize2d_python`, for W alone."""
    return resize2d_python(data, scale, layout, *rules, **named_rules)


def resize3d_python(data: Array, scale: Any, layout: str = "NCDHW", *rules: str, **named_rules: str) -> Array:
    """Like `resize2d_python`, for D, H and W."""
    return resize2d_python(data, scale, layout, *rules, **named_rules)
