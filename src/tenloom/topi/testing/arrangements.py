"""References for the operators that move elements without changing them."""

import itertools
from typing import Any

import numpy as np

from tenloom.topi.testing.convolutions import Array

__all__ = [
    "batch_to_space_nd_python", "depth_to_space_python", "gather_nd_python", "gather_python", "matrix_set_diag",
    "one_hot", "searchsorted_ref", "sequence_mask", "slice_axis_python", "space_to_batch_nd_python",
    "space_to_depth_python", "strided_set_python", "strided_slice_python",
]  # fmt: skip


def _slices(rank: int, begin: Any, end: Any, strides: Any, by_size: bool, axes: Any) -> tuple[slice, ...]:
    cuts = [slice(None)] * rank
    along = range(rank) if axes is None else axes
    for axis, first, last, step in itertools.zip_longest(along, begin, end, [] if strides is None else strides):
        if by_size:
            last, step = None if last is None or last < 0 else (first or 0) + last, 1
        cuts[axis] = slice(first, last, step)
    return tuple(cuts)


def strided_slice_python(
    data: Array, begin: Any, end: Any, strides: Any, slice_mode: str = "end", axes: Any = None
) -> Array:
    """Slice the leading axes, or those named. With `slice_mode="size"`, `end` holds lengths."""
    return data[_slices(data.ndim, begin, end, strides, slice_mode == "size", axes)]


def strided_set_python(data: Array, v: Array, begin: Any, end: Any, strides: Any) -> Array:
    """Return the data with a slice of it replaced."""
    result = data.copy()
    result[_slices(data.ndim, begin, end, strides, False, None)] = v
    return result


def slice_axis_python(data: Array, axis: int, begin: int, end: int | None = None) -> Array:
    """Slice one axis. An `end` of 0 is the end of the axis."""
    return strided_slice_python(data, [begin], [end or None], None, axes=[axis])


def gather_python(data: Array, axis: int, indices: Array) -> Array:
    """Read each element from the same position, but for its index along one axis."""
    position: list[Any] = list(np.indices(indices.shape))
    position[axis] = indices.astype("int64")
    return np.asarray(data[tuple(position)])


def gather_nd_python(a_np: Array, indices_np: Array) -> Array:
    """Read slices at the coordinates that run along the first axis of the indices."""
    return np.asarray(a_np[tuple(indices_np.astype("int64"))])


def one_hot(indices: Array, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any) -> Array:
    """Add an axis that holds `on_value` at each index, and `off_value` elsewhere."""
    hits = np.moveaxis(np.equal.outer(indices, np.arange(depth)), -1, axis)
    return np.asarray(np.where(hits, on_value, off_value), dtype)


def sequence_mask(data: Array, valid_length: Array, mask_value: Any, axis: int) -> Array:
    """Overwrite what follows the end of each sequence. Time is axis 0 or 1, and the batch is the other."""
    result = data.copy()
    for sequence, length in zip(np.moveaxis(result, 1 - axis, 0), valid_length, strict=True):
        sequence[int(length) :] = mask_value
    return result


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    """Spread the channels of NCHW data over blocks of space."""
    batch, channels, height, width = data.shape
    places = block_size**2
    depth = channels // places
    result = np.empty((batch, depth, height * block_size, width * block_size), data.dtype)
    for n, (y, x) in enumerate(np.ndindex(block_size, block_size)):
        own = slice(n * depth, (n + 1) * depth) if mode == "DCR" else slice(n, None, places)
        result[:, :, y::block_size, x::block_size] = data[:, own]
    return result


def space_to_depth_python(data: Array, block_size: int) -> Array:
    """Gather blocks of space of NCHW data into the channels."""
    return np.concatenate([data[:, :, y::block_size, x::block_size] for y, x in np.ndindex(block_size, block_size)], 1)


def _places(block_shape: Any) -> list[tuple[slice, ...]]:
    return [
        (slice(None), *map(slice, place, itertools.repeat(None), block_shape)) for place in np.ndindex(*block_shape)
    ]


def space_to_batch_nd_python(
    data: Array, block_shape: Any, pad_before: Any, pad_after: Any, pad_value: Any = 0
) -> Array:
    """Pad the axes after the batch, and make a batch entry of each place in a block."""
    margins = [(0, 0), *zip(pad_before, pad_after, strict=True), *[(0, 0)] * (data.ndim - 1 - len(block_shape))]
    padded = np.pad(data, margins, constant_values=pad_value)
    return np.concatenate([padded[place] for place in _places(block_shape)])


def batch_to_space_nd_python(data: Array, block_shape: Any, crop_begin_list: Any, crop_end_list: Any) -> Array:
    """Interleave batch entries into blocks of space, and crop."""
    places = _places(block_shape)
    sizes = [size * block for size, block in itertools.zip_longest(data.shape[1:], block_shape, fillvalue=1)]
    result = np.empty((len(data) // len(places), *sizes), data.dtype)
    for place, part in zip(places, np.split(data, len(places)), strict=True):
        result[place] = part
    return strided_slice_python(result, [0, *crop_begin_list], [None, *(-n or None for n in crop_end_list)], None)


def matrix_set_diag(input_np: Array, diagonal: Array, k: Any = 0, align: str = "RIGHT_LEFT") -> Array:
    """Replace a diagonal of each matrix, or the band from `k[0]` to `k[1]`, given from the highest down."""
    low, high = int(np.ravel(k)[0]), int(np.ravel(k)[-1])
    result, band = input_np.copy(), diagonal[..., None, :] if low == high else diagonal
    rows, columns = np.indices(input_np.shape[-2:])
    for offset in range(low, high + 1):
        on_it, values = columns - rows == offset, band[..., high - offset, :]
        length = int(on_it.sum())
        right = align.split("_")[offset < 0] == "RIGHT" or (offset == 0 and "RIGHT" in align)
        result[..., on_it] = values[..., values.shape[-1] - length :] if right else values[..., :length]
    return result


def searchsorted_ref(sorted_sequence: Array, values: Array, right: bool, out_dtype: Any) -> Array:
    """Return where each value would go in a sorted sequence, or in the one of its own row."""
    rows = sorted_sequence if sorted_sequence.ndim == 1 else sorted_sequence[..., None, :]
    return np.asarray((rows <= values[..., None] if right else rows < values[..., None]).sum(-1), out_dtype)
