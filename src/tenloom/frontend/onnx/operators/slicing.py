"""Operators that cut tensors and pad them."""

import itertools
from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend import shaping
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import Size, rank_of, shape_of
from tenloom.frontend.tensors import part, reshaped, scalar_like


@converter("Slice")
def slice_(node: Node, x: relay.Expr, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> relay.Expr:
    begins, stops = node.shape(starts, "start"), node.shape(ends, "end")
    along = node.axes(range(len(begins)) if axes is None else axes, rank_of(x))
    strides = [1] * len(begins) if steps is None else node.shape(steps, "step")
    return shaping.sliced(node.reader, x, along, begins, stops, strides)


def pieces(node: Node, x: relay.Expr, axis: int, lengths: Sequence[Size]) -> list[relay.Expr]:
    """Cut a tensor into parts of given lengths."""
    *starts, total = map(node.sizes.simplify, itertools.accumulate(lengths, initial=0))
    size = shape_of(x)[axis]
    node.sizes.common(total, size, f"to split a size of {size} into {list(lengths)}")
    return [part(x, axis, start, length) for start, length in zip(starts, lengths, strict=True)]


@converter("Split")
def split(
    node: Node, x: relay.Expr, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[relay.Expr, ...]:
    axis, count = node.axis(axis, x), num_outputs or len(node.outputs)
    size = shape_of(x)[axis]
    if split is not None:
        lengths = extents(node, split, "list of lengths")
    elif num_outputs is None:
        lengths = [node.sizes.simplify(size // count)] * count
    else:
        each = node.sizes.simplify((size + count - 1) // count)
        lengths = [node.sizes.least(each, node.sizes.greatest(size - each * n, 0)) for n in range(count)]
    if len(lengths) != len(node.outputs):
        raise ProgramError(f"it makes {len(lengths)} parts for {len(node.outputs)} outputs")
    return tuple(pieces(node, x, axis, lengths))


@converter("Pad")
def pad(
    node: Node, x: relay.Expr, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> relay.Expr:
    node.choice("mode", mode, "constant", "reflect", "edge", "wrap")
    sizes, rank, amounts = node.sizes, rank_of(x), node.shape(pads, "padding")
    padded = range(rank) if axes is None else node.axes(axes, rank)
    if len(amounts) != 2 * len(padded):
        raise ProgramError(f"its padding {amounts} is not two numbers for each of {len(padded)} axes")
    widths: list[tuple[Size, Size]] = [(0, 0)] * rank
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        size = shape_of(x)[axis]
        sizes.require(size + before + after >= 0, f"to pad a size of {size} by {before} and {after}")
        if mode != "constant":  # What is cut off is not there to be repeated.
            cut, cut_after = sizes.greatest(-before, 0), sizes.greatest(-after, 0)
            x = part(x, axis, cut, sizes.simplify(size - cut - cut_after))
            before, after = sizes.greatest(before, 0), sizes.greatest(after, 0)
        widths[axis] = before, after
    if all(width == (0, 0) for width in widths):
        return x
    if mode != "constant":
        return relay.nn.pad(x, widths, pad_mode=mode)
    is_given = isinstance(value, relay.Expr) and shape_of(value) != (0,)
    return relay.nn.pad(
        x, widths, reshaped(value, ()) if is_given else scalar_like(x, value if isinstance(value, float) else 0)
    )
