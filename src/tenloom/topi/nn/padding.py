"""Operators that put values around or between the elements of a tensor."""

from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import (
    Size,
    as_size,
    as_sizes,
    constant,
    divisor,
    greatest,
    is_below,
    least,
    need_choice,
    refuse,
    shape_of,
    shapes,
)
from tenloom.topi.stages import INJECTIVE, Position, define, scalar

__all__ = ["dilate", "mirror_pad", "pad"]

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def window_padding(name: str, padding: Any, window: Sequence[Size]) -> tuple[list[Size], list[Size]]:
    """Return the padding before and after each axis of a window.

    It is given as one size, one for each axis, all those before and then all those after, "VALID" or "SAME".
    """
    rank = len(window)
    if isinstance(padding, str):
        need_choice(name, "padding", padding.upper(), ("VALID", "SAME"))
        totals = [size - 1 if padding.upper() == "SAME" else 0 for size in window]
        return as_sizes([(total + 1) // 2 for total in totals]), as_sizes([total // 2 for total in totals])
    sizes = as_sizes(padding)
    if len(sizes) not in (1, rank, 2 * rank):
        raise refuse(name, f"the padding {sizes} does not suit {rank} axes", f"Give 1, {rank} or {2 * rank} sizes.")
    sizes = sizes * (2 * rank // len(sizes))
    return sizes[:rank], sizes[rank:]


def _folded(index: Expr, size: Size, reach: Sequence[Size], mode: str) -> Any:
    """Return the element that stands in for an index which may be up to `reach` outside the axis."""
    if mode == "edge" or size == 1:
        return greatest(least(index, size - 1), 0)
    if mode == "wrap":
        return index % divisor(size)
    repeated = int(mode == "symmetric")  # Whether the mirror shows the edge itself.
    period = 2 * (size - 1 + repeated)
    if all(is_below(each, size + repeated) for each in reach):
        index = greatest(index, -repeated - index)
    else:
        index = index % greatest(period, 1)
    return least(index, period - repeated - index)


def pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    mode: str = "constant",
) -> Tensor:
    """Add elements before and after each axis, or remove them where an amount is negative.

    They hold `pad_value`, or follow NumPy's modes "edge", "reflect", "symmetric" and "wrap".
    """
    need_choice("pad", "mode", mode, PAD_MODES)
    before = as_sizes(pad_before)
    after, sizes = before if pad_after is None else as_sizes(pad_after), shape_of(data)
    if not len(before) == len(after) == data.ndim:
        raise refuse("pad", f"the amounts {before} and {after} are not one for each axis of {shapes(data)}")
    shape = [as_size(sum(parts)) for parts in zip(before, sizes, after, strict=True)]
    if any(is_below(size, 0) for size in shape):
        raise refuse("pad", f"the amounts {before} and {after} remove more than all of {shapes(data)}")

    def element(at: Position) -> Expr:
        source, inside = [], []
        for place, size, first, last in zip(at, sizes, before, after, strict=True):
            index = place - first
            tests = [test for test, amount in ((index >= 0, first), (index < size, last)) if not is_below(amount, 1)]
            source.append(_folded(index, size, (first, last), mode) if tests and mode != "constant" else index)
            inside += tests
        if mode != "constant":
            return data(*source)
        return te.if_then_else(te.all(*inside), data(*source), scalar(pad_value, data.dtype))

    return define(shape, element, name, f"{INJECTIVE},pad", [f"i{axis}" for axis in range(data.ndim)])


def mirror_pad(
    data: Tensor, pad_before: Any, pad_after: Any = None, mode: str = "SYMMETRIC", name: str = "MirrorPadInput"
) -> Tensor:
    """Pad with a mirror image, which repeats the edge ("SYMMETRIC") or does not ("REFLECT")."""
    need_choice("mirror_pad", "mode", mode, ("SYMMETRIC", "REFLECT"))
    return pad(data, pad_before, pad_after, name=name, mode=mode.lower())


def dilate(data: Tensor, strides: Any, dilation_value: Any = 0.0, name: str = "DilatedInput") -> Tensor:
    """Spread the elements a stride apart along each axis, with `dilation_value` between them."""
    steps = [constant("dilate", "a stride", step, 1) for step in strides]
    if len(steps) != data.ndim:
        raise refuse("dilate", f"the strides {steps} are not one for each axis of {shapes(data)}")

    def element(at: Position) -> Expr:
        on_grid = ops.all_of((index % step).equal(0) for index, step in zip(at, steps, strict=True) if step > 1)
        value = data(*(index // step for index, step in zip(at, steps, strict=True)))
        return te.if_then_else(on_grid, value, scalar(dilation_value, data.dtype))

    shape = [0 if size == 0 else (size - 1) * step + 1 for size, step in zip(shape_of(data), steps, strict=True)]
    return define(shape, element, name, f"{INJECTIVE},dilate", [f"i{axis}" for axis in range(data.ndim)])
