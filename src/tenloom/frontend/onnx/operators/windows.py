"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.layers import layout_of
from tenloom.frontend.onnx.node import Node
from tenloom.frontend.sizes import Size, shape_of


@dataclass(frozen=True)
class Window:
    """How a kernel moves over the axes after the batch and the channels."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[Size, ...]  # All those before, then all those after.
    auto_pad: str

    @property
    def rank(self) -> int:
        """The number of axes that it moves along."""
        return len(self.kernel)

    @property
    def layout(self) -> str:
        """The layout of the data."""
        return layout_of(self.rank)

    @property
    def reach(self) -> list[int]:
        """How many elements it spans along each axis."""
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True)]

    def shared_out(self, totals: Sequence[Size]) -> tuple[Size, ...]:
        """Divide the padding of each axis between its ends."""
        halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = halves if self.auto_pad == "SAME_UPPER" else halves[::-1]
        return (*before, *after)

    def padding(self, node: Node, sizes: Sequence[Size]) -> tuple[Size, ...]:
        """Return the padding for data of some spatial sizes."""
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        axes = zip(sizes, self.strides, self.reach, strict=True)
        totals = [node.sizes.greatest(reach - 1 - (size - 1) % step, 0) for size, step, reach in axes]
        return tuple(map(node.sizes.simplify, self.shared_out(totals)))

    def places(self, node: Node, sizes: Sequence[Size]) -> list[Size]:
        """Return how many positions it takes along each axis of some spatial sizes."""
        pads = self.padding(node, sizes)
        axes = zip(sizes, pads[: self.rank], pads[self.rank :], self.reach, self.strides, strict=True)
        return [node.sizes.simplify((size + a + b - reach) // step + 1) for size, a, b, reach, step in axes]

    def padding_of(self, node: Node, x: relay.Expr, *, must_fit: bool = True) -> tuple[Size, ...]:
        """Return the padding for a tensor, and require that the kernel then fits it."""
        sizes = shape_of(x)[2:]
        if len(sizes) != self.rank:
            raise ProgramError(f"its kernel {list(self.kernel)} does not suit the shape {list(shape_of(x))}")
        pads = self.padding(node, sizes)
        for axis, (size, reach) in enumerate(zip(sizes, self.reach, strict=True)):
            needed = reach if must_fit else reach - self.strides[axis] + 1
            fits = (
                size >= 1 if self.auto_pad.startswith("SAME") else size + pads[axis] + pads[self.rank + axis] >= needed
            )
            node.sizes.require(fits, f"for a window of {reach} to fit a size of {size}")
        return pads


def window_of(node: Node, kernel: Sequence[Size], attributes: dict[str, Any]) -> Window:
    """Read a window from a node's attributes, refusing any others."""
    taps, given = tuple(node.fixed(size, "kernel size") for size in kernel), dict(attributes)
    if tuple(given.pop("kernel_shape", taps)) != taps:
        raise ProgramError(f"its kernel_shape is {list(attributes['kernel_shape'])}, but its weights have {list(taps)}")
    auto_pad = given.pop("auto_pad", "") or "NOTSET"
    node.choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    strides, dilations = (given.pop(name, ()) or (1,) * len(taps) for name in ("strides", "dilations"))
    pads = given.pop("pads", ()) or (0,) * 2 * len(taps)
    for unknown in given:
        raise UnsupportedError(f"its attribute {unknown!r} is not supported")
    if not len(strides) == len(dilations) == len(pads) / 2 == len(taps) or min(*taps, *strides, *dilations) < 1:
        what = f"its strides {list(strides)}, dilations {list(dilations)} and pads {list(pads)}"
        raise ProgramError(f"{what} do not suit the kernel {list(taps)}")
    return Window(taps, strides, dilations, pads if auto_pad == "NOTSET" else (0,) * len(pads), auto_pad)
