"""Weights that stand for float32 but are stored in fewer bits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenloom.relay.expr import Constant
from tenloom.relay.types import TensorType

Array = np.ndarray[Any, Any]

# Fewer elements than these are not worth a kernel of their own kind.
FEWEST_NARROW = 1024


@dataclass(frozen=True, eq=False)
class Blocks:
    """Unsigned integers of some bits, a byte each, that stand for (value - zero) * scale.

    A scale and a zero point serve `sizes[axis]` neighbours along each axis. Without `zeros`, zero is the middle value.
    """

    values: Array
    bits: int
    sizes: Sequence[int]
    scales: Array
    zeros: Array | None = None

    @staticmethod
    def of(values: Array, bits: int, scales: Array, zeros: Array, axis: int = 0, size: int = 0) -> Blocks:
        """Describe integers, signed or not, whose parameters broadcast to them, or have blocks along one axis."""
        middle = 1 << bits - 1
        offset = middle if values.dtype.kind == "i" else 0
        shape = np.broadcast_shapes(scales.shape, zeros.shape, (1,) * values.ndim)
        sizes = [whole if own == 1 else 1 for whole, own in zip(values.shape, shape, strict=True)]
        sizes[axis] = size or sizes[axis]
        points = np.broadcast_to(zeros + np.int16(offset), shape).astype("uint8")
        unsigned = values.view("uint8") + np.uint8(offset) if offset else values
        is_symmetric = (points == middle).all()
        return Blocks(unsigned, bits, sizes, np.broadcast_to(scales, shape), None if is_symmetric else points)

    @staticmethod
    def hold(values: Array, zeros: Array) -> bool:
        """Tell whether there are enough bytes to keep, and their dtype has the zero points."""
        is_large = values.size >= FEWEST_NARROW and values.dtype.name in ("int8", "uint8")
        return is_large and zeros.dtype.kind in "iu" and bool((zeros == zeros.astype(values.dtype)).all())

    def spread(self, parameter: Array, sizes: Sequence[int]) -> Array:
        """Return the scales or the zero points for blocks that divide the present ones."""
        for axis, (whole, own, size) in enumerate(zip(self.values.shape, self.sizes, sizes, strict=True)):
            if own != size:
                parameter = parameter.take(np.arange(0, whole, size) // own, axis)
        return parameter

    def widened(self) -> Array:
        """Return the real values."""
        sizes = [own if own >= whole else 1 for whole, own in zip(self.values.shape, self.sizes, strict=True)]
        real = self.values.astype("float32")
        real -= 1 << self.bits - 1 if self.zeros is None else self.spread(self.zeros, sizes)
        with np.errstate(all="ignore"):
            real *= self.spread(self.scales.astype("float32"), sizes)
        return real

    def rearranged(self, change: Callable[[Array], Array], sizes: Sequence[int]) -> Blocks:
        """Return the blocks with the axes of each array changed alike."""
        zeros = None if self.zeros is None else change(self.zeros)
        return replace(self, values=change(self.values), sizes=sizes, scales=change(self.scales), zeros=zeros)


class NarrowConstant(Constant):
    """Float32 that is `stored` as 16-bit floats or in blocks. Whatever cannot use that form reads it widened."""

    def __init__(self, stored: Array | Blocks) -> None:
        self.stored = stored
        self._type = TensorType((stored.values if isinstance(stored, Blocks) else stored).shape, "float32")

    @functools.cached_property
    def _array(self) -> Array:  # type: ignore[override]
        array = self.stored.widened() if isinstance(self.stored, Blocks) else self.stored.astype("float32")
        array.flags.writeable = False
        return array

    def permuted(self, axes: Sequence[int]) -> NarrowConstant:
        """Return the constant with its dimensions in another order."""
        if not isinstance(stored := self.stored, Blocks):
            return NarrowConstant(stored.transpose(axes))
        return NarrowConstant(stored.rearranged(lambda array: array.transpose(axes), [stored.sizes[at] for at in axes]))

    def reshaped(self, shape: Sequence[int]) -> NarrowConstant | None:
        """Return the constant in another shape, unless that would cut its blocks apart."""
        if not isinstance(stored := self.stored, Blocks):
            return NarrowConstant(stored.reshape(shape))
        old, new = ([at for at, size in enumerate(each) if size != 1] for each in (stored.values.shape, shape))
        if [stored.values.shape[at] for at in old] != [shape[at] for at in new]:
            return None

        def placed(sizes: Sequence[int]) -> list[int]:
            return [sizes[old[new.index(at)]] if at in new else 1 for at in range(len(shape))]

        return NarrowConstant(stored.rearranged(lambda array: array.reshape(placed(array.shape)), placed(stored.sizes)))


def narrow_constant(stored: Array | Blocks) -> Constant:
    """Return the float32 constant that some narrow weights stand for."""
    constant = NarrowConstant(stored)
    return constant if constant._size >= FEWEST_NARROW else Constant(constant._array)


def _are_finite(array: Array) -> bool:
    if array.dtype.kind in "iub" or not array.size:
        return True
    if array.itemsize == 2:  # NumPy is slow at these. By their bits, NaN and infinity are above all of their sign.
        ends = [array.view(kind).max(keepdims=True).view(array.dtype) for kind in ("int16", "uint16")]
        return bool(np.isfinite(ends).all())
    return bool(np.isfinite([array.min(), array.max()]).all())


def is_finite(constant: Constant) -> bool:
    """Tell whether a constant has no NaN and no infinity."""
    stored = constant.stored if isinstance(constant, NarrowConstant) else constant._array
    return _are_finite(stored.scales if isinstance(stored, Blocks) else stored)
