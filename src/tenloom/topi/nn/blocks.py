"""Operators that move blocks of space into the channels or the batch, and back."""

from typing import Any

from tenloom import te
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.padding import pad
from tenloom.topi.sizes import (
    Size,
    as_sizes,
    constant,
    need_choice,
    need_rank,
    need_shape,
    per_axis,
    ravel,
    share,
    unravel,
    updated,
    volume,
)
from tenloom.topi.stages import Position, define, spans
from tenloom.topi.transform import reshape

__all__ = ["batch_to_space_nd", "col2im", "depth_to_space", "flatten", "space_to_batch_nd", "space_to_depth"]


def flatten(data: Tensor) -> Tensor:
    """Flatten all the axes after the first into one."""
    need_rank("flatten", data, 1, or_more=True)
    return reshape(data, [data.shape[0], volume(data.shape[1:])])


def _channels_and_space(
    name: str, data: Tensor, layout: str, block_size: Any, mode: str
) -> tuple[list[int], list[int]]:
    need_choice(name, "mode", mode, ("DCR", "CRD"))
    parsed = DataLayout(name, layout, data)
    return parsed.whole(["C", *parsed.spatial]), [constant(name, "block_size", block_size, 1)] * len(parsed.spatial)


def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Tensor:
    """Spread channels over blocks of space. The place in the block varies slowest ("DCR") or fastest ("CRD")."""
    axes, block = _channels_and_space("depth_to_space", data, layout, block_size, mode)
    depth = share("depth_to_space", data, axes[0], volume(block))

    def element(at: Position) -> Any:
        channel, within = at[axes[0]], ravel([at[axis] % block[0] for axis in axes[1:]], block)
        source = within * depth + channel if mode == "DCR" else channel * volume(block) + within
        return data(*updated(at, axes, [source, *(at[axis] // block[0] for axis in axes[1:])]))

    shape = updated(data.shape, axes, [depth, *(data.shape[axis] * block[0] for axis in axes[1:])])
    return define(shape, element, "depth_to_space")


def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Tensor:
    """Gather blocks of space into the channels: the inverse of `depth_to_space`."""
    axes, block = _channels_and_space("space_to_depth", data, layout, block_size, mode)
    depth, sizes = data.shape[axes[0]], [share("space_to_depth", data, axis, block[0]) for axis in axes[1:]]

    def element(at: Position) -> Any:
        if mode == "DCR":
            *within, channel = unravel(at[axes[0]], [*block, depth])
        else:
            channel, *within = unravel(at[axes[0]], [depth, *block])
        places = [at[axis] * block[0] + offset for axis, offset in zip(axes[1:], within, strict=True)]
        return data(*updated(at, axes, [channel, *places]))

    return define(updated(data.shape, axes, [depth * volume(block), *sizes]), element, "space_to_depth")


def _block(name: str, data: Tensor, block_shape: Any) -> list[int]:
    need_rank(name, data, len(block_shape) + 1, or_more=True)
    return [constant(name, "a block's size", size, 1) for size in block_shape]


def _margins(data: Tensor, block: list[int], amounts: Any, sign: int) -> list[Size]:
    return [0, *(sign * amount for amount in as_sizes(amounts)), *[0] * (data.ndim - 1 - len(block))]


def space_to_batch_nd(data: Tensor, block_shape: Any, pad_before: Any, pad_after: Any, pad_value: Any = 0.0) -> Tensor:
    """Pad the axes after the batch, and make a batch entry of each place in a block."""
    block = _block("space_to_batch_nd", data, block_shape)
    padded = pad(data, _margins(data, block, pad_before, 1), _margins(data, block, pad_after, 1), pad_value)
    sizes = [share("space_to_batch_nd", padded, axis, size) for axis, size in enumerate(block, 1)]

    def element(at: Position) -> Any:
        *within, batch = unravel(at[0], [*block, data.shape[0]])
        return padded(batch, *(at[n + 1] * size + within[n] for n, size in enumerate(block)), *at[len(block) + 1 :])

    return define([data.shape[0] * volume(block), *sizes, *data.shape[len(block) + 1 :]], element, "space_to_batch_nd")


def batch_to_space_nd(data: Tensor, block_shape: Any, crop_begin_list: Any, crop_end_list: Any) -> Tensor:
    """Interleave batch entries into blocks of space, and crop: the inverse of `space_to_batch_nd`."""
    block = _block("batch_to_space_nd", data, block_shape)
    batch, rest = share("batch_to_space_nd", data, 0, volume(block)), len(block) + 1

    def element(at: Position) -> Any:
        entry = ravel([*(at[axis] % size for axis, size in enumerate(block, 1)), at[0]], [*block, batch])
        return data(entry, *(at[axis] // size for axis, size in enumerate(block, 1)), *at[rest:])

    shape = [batch, *(data.shape[axis] * size for axis, size in enumerate(block, 1)), *data.shape[rest:]]
    before, after = (_margins(data, block, amounts, -1) for amounts in (crop_begin_list, crop_end_list))
    return pad(define(shape, element, "batch_to_space_nd"), before, after, name="batch_to_space_crop")


def col2im(data: Tensor, size: Any, kernel: Any, strides: Any = 1, dilation: Any = 1, padding: Any = 0) -> Tensor:
    """Add up windows, given as [batch, channels * taps, windows], into an image of [batch, channels, *size].

    `padding` is one number, or all those before and then all those after.
    """
    need_rank("col2im", data, 3)
    sizes = as_sizes(size)
    given = {"kernel": kernel, "strides": strides, "dilation": dilation}
    kernel, steps, gaps = (per_axis("col2im", role, each, len(sizes)) for role, each in given.items())
    pads, taps = per_axis("col2im", "padding", padding, 2 * len(sizes), 0), spans(kernel)
    axes = zip(sizes, pads, pads[len(sizes) :], kernel, gaps, steps, strict=False)
    places = as_sizes([(n + before + after - (k - 1) * gap - 1) // step + 1 for n, before, after, k, gap, step in axes])
    channels = share("col2im", data, 1, volume(kernel))
    need_shape("col2im", data, [*data.shape[:2], volume(places)])

    def element(at: Position) -> Any:
        offsets = [i + before - k * gap for i, before, k, gap in zip(at[2:], pads, taps, gaps, strict=False)]
        blocks = [offset // step for offset, step in zip(offsets, steps, strict=True)]
        hits = [(offset % step).equal(0) for offset, step in zip(offsets, steps, strict=True)]
        hits += [te.all(block >= 0, block < count) for block, count in zip(blocks, places, strict=True)]
        value = data(at[0], ravel([at[1], *taps], [channels, *kernel]), ravel(blocks, places))
        return te.sum(value, axis=taps, where=te.all(*hits))

    return define([data.shape[0], channels, *sizes], element, "T_col2im", "")
