"""Layouts such as NHWC and NCHW8c: which dimension of a tensor holds which axis."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.te import Tensor
from tenloom.topi.sizes import Size, as_size, ceildiv, ravel, refuse, shapes, unravel, volume

_PART = r"[A-Z]|[1-9][0-9]*[a-z]"


class DataLayout:
    """A capital letter is an axis. A number and a small letter is a block split off the inside of that axis."""

    def __init__(self, name: str, text: str, tensor: Tensor | None = None) -> None:
        if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})*", text):
            raise refuse(name, f"{text!r} is not a layout", "Write one like NCHW, or NCHW4c for blocks of 4 channels.")
        parts = re.findall(_PART, text)
        self.text = text
        self.letters = [part[-1].upper() for part in parts]  # The axis that each dimension belongs to.
        self.blocks = [int(part[:-1] or 0) for part in parts]  # Zero for the outer part of an axis.
        self.axes = [part for part in parts if part.isupper()]
        if sorted(self.axes) != sorted(set(self.letters)):
            raise refuse(name, f"the layout {text} must have each of its axes once as a capital letter")
        if tensor is not None and tensor.ndim != len(parts):
            raise refuse(name, f"the layout {text} has {len(parts)} dimensions, unlike {shapes(tensor)}")
        self._name = name

    @property
    def spatial(self) -> list[str]:
        """The axes other than batch and channels, in the order that strides and padding list them."""
        found = [axis for axis in self.axes if axis not in "NC"]
        return sorted(found) if set(found) <= set("DHW") else found

    def dimensions(self, axis: str) -> list[int]:
        """Return the dimensions that hold an axis, outermost first."""
        found = [position for position, letter in enumerate(self.letters) if letter == axis]
        return sorted(found, key=lambda position: self.blocks[position] > 0)

    def whole(self, axes: Sequence[str]) -> list[int]:
        """Return the dimension of each axis, none of which may be split."""
        for axis in axes:
            if len(self.dimensions(axis)) != 1:
                raise refuse(self._name, f"the layout {self.text} must have the axis {axis}, and must not split it")
        return [self.letters.index(axis) for axis in axes]

    def sizes(self, shape: Sequence[Any]) -> dict[str, Size]:
        """Return the length of each axis in a tensor of this layout."""
        if any(block and size != block for block, size in zip(self.blocks, shape, strict=True)):
            raise refuse(self._name, f"the shape {list(shape)} does not have the blocks of the layout {self.text}")
        return {axis: volume(shape[each] for each in self.dimensions(axis)) for axis in self.axes}

    def shape(self, sizes: Mapping[str, Size]) -> list[Size]:
        """Return the shape that holds axes of these lengths. A last block may be part empty."""
        outer = {axis: as_size(ceildiv(sizes[axis], volume(self._inner(axis)))) for axis in self.axes}
        return [block or outer[letter] for letter, block in zip(self.letters, self.blocks, strict=True)]

    def joined(self, at: Sequence[Any]) -> dict[str, Any]:
        """Return the index along each axis of a position."""
        return {axis: self.join(axis, [at[each] for each in self.dimensions(axis)]) for axis in self.axes}

    def join(self, axis: str, parts: Sequence[Any]) -> Any:
        """Return the index along an axis, given those along its dimensions."""
        return ravel(parts, [0, *self._inner(axis)])

    def position(self, indices: Mapping[str, Any]) -> list[Any]:
        """Return the position that has this index along each axis."""
        at: dict[int, Any] = {}
        for axis in self.axes:
            at.update(zip(self.dimensions(axis), unravel(indices[axis], [0, *self._inner(axis)]), strict=True))
        return [at[position] for position in range(len(self.letters))]

    def _inner(self, axis: str) -> list[int]:
        return [self.blocks[each] for each in self.dimensions(axis)[1:]]
