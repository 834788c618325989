"""Operators that reshape, reorder, cut and join tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi, shaped_by
from tenloom.relay.operator import operator
from tenloom.te import Tensor
from tenloom.topi.sizes import (
    Size,
    as_size,
    as_sizes,
    axes_of,
    axis_of,
    is_below,
    is_sequence,
    refuse,
    replaced,
    shape_of,
    shapes,
    updated,
)
from tenloom.topi.stages import define

__all__ = [
    "broadcast_to", "broadcast_to_like", "concatenate", "expand_dims", "expand_like", "layout_transform", "repeat",
    "reshape", "reshape_like", "reverse", "reverse_reshape", "roll", "slice_like", "sliding_window", "split", "squeeze",
    "stack", "strided_set", "strided_slice", "tile", "transpose",
]  # fmt: skip

transpose = from_topi("transpose", topi.transpose, "data", static="axes")
expand_dims = from_topi("expand_dims", topi.expand_dims, "data", static="axis")
expand_like = from_topi("expand_like", topi.expand_like, "data")
squeeze = from_topi("squeeze", topi.squeeze, "data", static="axis")
reverse = from_topi("reverse", topi.flip, "data")
roll = from_topi("roll", topi.roll, "data", static="shift")
tile = from_topi("tile", topi.tile, "data", static="reps")
repeat = from_topi("repeat", topi.repeat, "data", static="repeats")
sliding_window = from_topi("sliding_window", topi.sliding_window)
layout_transform = from_topi("layout_transform", topi.layout_transform, "data")
broadcast_to = from_topi("broadcast_to", topi.broadcast_to, static="shape")
concatenate = from_topi("concatenate", topi.concatenate, "data")
stack = from_topi("stack", topi.stack, "data")
strided_slice = from_topi("strided_slice", topi.strided_slice, "data", static="begin end strides axes")
strided_set = from_topi("strided_set", topi.strided_set, "data", static="begin end strides")


def _piece(data: Tensor, axis: int, start: Size, stop: Size) -> Tensor:
    shape = replaced(data.shape, axis, as_size(stop - start))
    return define(shape, lambda at: data(*replaced(at, axis, at[axis] + start)), "T_split")


@shaped_by("split", "indices_or_sections")
def split(data: Tensor, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    """Cut along an axis: into a number of equal parts, or before each of a list of indices.

    A symbolic axis must reach the last of some rising indices, so that each piece has the size that they say.
    """
    along, cuts = axis_of("split", axis, data), [0, *as_sizes(indices_or_sections)]
    rises = all(isinstance(cut, int) for cut in cuts) and cuts == sorted(cuts)
    if isinstance(size := shape_of(data)[along], int) or not (is_sequence(indices_or_sections) and rises):
        return topi.split(data, indices_or_sections, along)
    return [_piece(data, along, *ends) for ends in itertools.pairwise([*cuts, size])]


def _spelled_out(data: Tensor, old: Sequence[Size], codes: Sequence[Size], allowzero: bool) -> list[Size]:
    """Replace the special values of a new shape, except -1."""
    old, codes, shape = list(old), list(codes), list[Size]()
    problem = refuse("reshape", f"the special values in {codes} do not fit {shapes(data)}")
    while codes:
        code = codes.pop(0)
        copies = code == 0 and not allowzero
        if len(old) < (2 if code == -3 else 1 if copies or code == -4 else 0) or is_below(code, -4):
            raise problem
        if code == -2:
            shape, old = shape + old, []
        elif code == -3:
            shape.append(as_size(old.pop(0) * old.pop(0)))
        elif code == -4:
            whole, parts, codes = old.pop(0), codes[:2], codes[2:]
            if len(parts) < 2 or parts == [-1, -1] or 0 in parts:
                raise problem
            shape += [as_size(whole // other) if part == -1 else part for part, other in (parts, parts[::-1])]
        else:
            shape, old = [*shape, old[0] if copies else code], old[1:]
    return shape


@shaped_by("reshape", "newshape")
def reshape(data: Tensor, newshape: Any, allowzero: bool = False) -> Tensor:
    """Give the elements a new shape.

    In `newshape`, 0 keeps a size (unless `allowzero`), -1 is worked out, -2 keeps all the rest, -3 merges two,
    and -4 splits one into the two that follow.
    """
    return topi.reshape(data, _spelled_out(data, shape_of(data), as_sizes(newshape), allowzero))


@shaped_by("reverse_reshape", "newshape")
def reverse_reshape(data: Tensor, newshape: Any) -> Tensor:
    """Like `reshape`, with the special values matched from the right."""
    return topi.reshape(data, _spelled_out(data, shape_of(data)[::-1], as_sizes(newshape)[::-1], False)[::-1])


@operator("reshape_like")
def reshape_like(
    data: Tensor,
    shape_like: Tensor,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Tensor:
    """Reshape a range of axes, by default all, to a range of another tensor's."""
    rest = () if lhs_end is None else data.shape[lhs_end:]
    return topi.reshape(data, [*data.shape[:lhs_begin], *shape_like.shape[rhs_begin:rhs_end], *rest])


@operator("broadcast_to_like")
def broadcast_to_like(data: Tensor, broadcast_type: Tensor) -> Tensor:
    """Stretch a tensor to the shape of another."""
    return topi.broadcast_to(data, broadcast_type.shape)


@operator("slice_like")
def slice_like(data: Tensor, shape_like: Tensor, axes: Any = None) -> Tensor:
    """Cut some axes, by default all that both tensors have, to their sizes in another tensor."""
    along = range(min(data.ndim, shape_like.ndim)) if axes is None else axes_of("slice_like", axes, data)
    if any(axis >= shape_like.ndim or is_below(shape_of(data)[axis], shape_of(shape_like)[axis]) for axis in along):
        raise refuse("slice_like", f"cannot cut the axes {list(along)} of {shapes(data)} to {shapes(shape_like)}")
    shape = updated(data.shape, along, [shape_like.shape[axis] for axis in along])
    return define(shape, lambda at: data(*at), "T_strided_slice")
