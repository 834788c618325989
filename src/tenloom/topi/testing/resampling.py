"""References for the operators that sample images between their elements."""

from typing import Any

import numpy as np

from tenloom.topi.testing.convolutions import Array, each, margins

__all__ = [
    "affine_grid_python", "crop_and_resize_python", "deformable_conv2d_nchw_python", "deformable_conv2d_nhwc_python",
    "grid_sample_python", "resize1d_python", "resize2d_python", "resize3d_python",
]  # fmt: skip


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


def _folded(places: Array, size: int, padding: str, align_corners: bool) -> Array:
    if padding == "reflection":
        edge, span = (0, max(size - 1, 1)) if align_corners else (-0.5, size)
        places = edge + span - abs((places - edge) % (2 * span) - span)
    return places if padding == "zeros" else places.clip(0, size - 1)


def _weights(places: Array, size: int, method: str, padding: str = "zeros", align_corners: bool = True) -> Array:
    """Return the weight of each element of an axis in the value at each place."""
    elements = np.arange(size)
    if method.endswith("cubic"):
        neighbours = np.floor(places)[..., None] + np.arange(-1, 3)
        hits = _folded(neighbours, size, padding, align_corners)[..., None] == elements
        return np.asarray((_keys(abs(neighbours - places[..., None]), -0.75)[..., None] * hits).sum(-2))
    places = _folded(places, size, padding, align_corners)[..., None]
    return np.asarray(np.rint(places) == elements if method == "nearest" else np.maximum(1 - abs(places - elements), 0))


def _mixed(images: Array, weights: list[Array]) -> Array:
    """Sample (batch, channel, *space) by a weight (batch, *result, element) for each axis of the space."""
    letters = "dhw"[: len(weights)]
    equation = f"nc{letters}," + ",".join(f"n...{letter}" for letter in letters) + "->nc..."
    return np.asarray(np.einsum(equation, images.astype("float64"), *weights, optimize=True))


def grid_sample_python(
    data: Array,
    grid: Array,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Array:
    """Read images, with channels first, at the points of a grid (batch, coordinate, *result)."""
    weights = []
    for size, coordinate in zip(data.shape[2 - len(layout) :], np.moveaxis(grid, 1, 0)[::-1], strict=True):
        first, last = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        places = first + (coordinate.astype("float64") + 1) / 2 * (last - first)
        weights.append(_weights(places, size, method, padding_mode, align_corners))
    return _mixed(data, weights).astype(data.dtype)


def _spaced(first: Any, last: Any, count: int) -> Array:
    return np.linspace(first, last, count, axis=-1) if count > 1 else np.asarray((first + last) / 2)[..., None]


def affine_grid_python(data: Array, target_shape: Any) -> Array:
    """Apply matrices (batch, 2, 3) to points (x, y, 1) from -1 to 1."""
    points = np.meshgrid(*(_spaced(-1, 1, size) for size in target_shape), indexing="ij")
    return np.tensordot(data, np.stack([*points[::-1], np.ones(target_shape)]), 1)


def crop_and_resize_python(
    image: Array,
    boxes: Array,
    box_indices: Array,
    crop_size: Any,
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Array:
    """Resize boxes (top, left, bottom, right), given from 0 to 1, of the images that `box_indices` names."""
    images, corners = np.einsum(f"{layout}->NCHW", image)[box_indices], boxes.astype("float64").T
    ys, xs = (_spaced(corners[n], corners[n + 2], crop_size[n]) for n in (0, 1))
    shares = np.broadcast_arrays(ys[:, :, None], xs[:, None, :])
    weights = []
    for share, size in zip(shares, images.shape[2:], strict=True):
        places = share * (size - 1)
        weights.append(_weights(np.floor(places + 0.5) if "nearest" in method else places, size, "linear"))
    inside = (abs(np.stack(shares, 1) - 0.5) <= 0.5).all(1, keepdims=True)
    return np.asarray(np.einsum(f"NCHW->{layout}", np.where(inside, _mixed(images, weights), extrapolation_value)))


def deformable_conv2d_nchw_python(
    a_np: Array,
    offset_np: Array,
    w_np: Array,
    stride: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
) -> Array:
    """Convolve NCHW with OIHW, moving each tap by an offset (y, x) of its deformable group."""
    batch, window, sizes, steps, gaps = (
        len(a_np),
        w_np.shape[2:],
        offset_np.shape[2:],
        each(stride, 2),
        each(dilation, 2),
    )
    edges = margins(padding, tuple((size - 1) * gap + 1 for size, gap in zip(window, gaps, strict=True)))
    offsets = offset_np.astype("float64").reshape(batch * deformable_groups, *window, 2, *sizes)
    weights = []
    for n, (tap, place) in enumerate(zip(np.indices(window), np.indices(sizes), strict=True)):
        regular = np.add.outer(tap * gaps[n], place * steps[n] - edges[n][0])
        weights.append(_weights(regular + offsets[:, :, :, n], a_np.shape[2 + n], "linear"))
    columns = _mixed(a_np.reshape(len(offsets), -1, *a_np.shape[2:]), weights)
    filters = w_np.reshape(groups, len(w_np) // groups, -1)
    return np.asarray(filters @ columns.reshape(batch, groups, filters.shape[2], -1)).reshape(batch, -1, *sizes)


def deformable_conv2d_nhwc_python(a_np: Array, offset_np: Array, w_np: Array, *options: Any, **named: Any) -> Array:
    """Like `deformable_conv2d_nchw_python`, for NHWC and HWIO."""
    arrays = np.moveaxis(a_np, -1, 1), np.moveaxis(offset_np, -1, 1), w_np.transpose(3, 2, 0, 1)
    return np.moveaxis(deformable_conv2d_nchw_python(*arrays, *options, **named), 1, -1).copy()
