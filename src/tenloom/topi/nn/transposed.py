"""Transposed convolution, in any number of dimensions and any layout. It multiplies no zeros where that is simple."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.convolution import convolve, default_names, parse_layouts
from tenloom.topi.nn.padding import dilate, window_padding
from tenloom.topi.sizes import (
    Size,
    as_size,
    ceildiv,
    constant,
    is_below,
    need_same,
    per_axis,
    ravel,
    refuse,
    same_size,
    shapes,
    unravel,
    updated,
    volume,
)
from tenloom.topi.stages import Position, define, result_dtype, working_dtype

__all__ = ["conv_transpose"]

# The most inputs that reach one output, if their sum is to be written out.
_MOST_OVERLAPPING = 16


class _Axis(NamedTuple):
    """Input `i` and tap `t` go to the output `i * step + t * gap - trimmed`."""

    letter: str
    size: Size
    taps: Size
    step: int
    gap: Size
    trimmed: Size
    outputs: Size

    @property
    def phases(self) -> int:
        """Where the stride divides the kernel, outputs a stride apart use the same taps."""
        return self.step if self.gap == 1 and as_size(self.taps % self.step) == 0 else 1

    def sources(self, output: Any) -> list[tuple[Any, Any, Expr]]:
        """Return each input and tap that may go to an output, and whether it does."""
        assert isinstance(self.taps, int)
        last, phase = (output + self.trimmed) // self.step, (output + self.trimmed) % self.step
        pairs = [(last - back, phase + back * self.step) for back in range(ceildiv(self.taps, self.step))]
        return [(at, tap, te.all(at >= 0, at < self.size, tap < self.taps)) for at, tap in pairs]


class _Transposed(NamedTuple):
    name: str
    data: Tensor
    kernel: Tensor
    layout: DataLayout
    weights: DataLayout
    axes: Sequence[_Axis]
    groups: int
    inputs: Size  # Of one group.
    filters: Size  # Likewise.
    dtype: str

    def _result(self, element: Any, stage: str) -> Tensor:
        sizes = self.layout.sizes(self.data.shape) | {axis.letter: axis.outputs for axis in self.axes}
        shape = self.layout.shape(sizes | {"C": self.groups * self.filters})
        return define(shape, lambda at: element(self.layout.joined(at)), f"{self.name}_{stage}")

    def _weight(self, group: Any, channel: Any, member: Any, taps: Sequence[Any]) -> Expr:
        places = {axis.letter: tap for axis, tap in zip(self.axes, taps, strict=True)}
        return self.kernel(*self.weights.position({"I": group * self.inputs + channel, "O": member} | places))

    def _group_and_member(self, channel: Any) -> Sequence[Any]:
        return (0, channel) if self.groups == 1 else unravel(channel, [self.groups, self.filters])

    def _convolved(
        self, data: Tensor, copies: Sequence[Size], widths: Sequence[Size], tap: Any, padding: Any, gaps: Any
    ) -> Any:
        """Convolve with several copies of each filter. Return the result, and the channel that holds a copy of one."""
        parts = [self.groups, *copies, self.filters]

        def weight(at: Position) -> Expr:
            group, *copy, member = unravel(at[0], parts)
            return self._weight(group if self.groups > 1 else 0, at[1], member, list(map(tap, self.axes, copy, at[2:])))

        def channel(original: Any, copy: Sequence[Any]) -> Any:
            group, member = self._group_and_member(original)
            return ravel([group, *copy, member], parts)

        filters = define([volume(parts), self.inputs, *widths], weight, "kernel_transform")
        layouts, names = (
            (self.layout.text, f"OI{''.join(self.layout.spatial)}", ""),
            default_names(self.name, self.layout),
        )
        return convolve(data, filters, (1, padding, gaps), self.groups, layouts, self.dtype, names), channel

    def by_phases(self) -> Tensor:
        """Each phase is a filter of an ordinary convolution. Along an axis with none, zeros go between the inputs."""
        axes, dimensions, spread = self.axes, self.layout.whole(self.layout.spatial), self.data
        if any(axis.step > axis.phases for axis in axes):
            spread = dilate(spread, updated([1] * spread.ndim, dimensions, [axis.step // axis.phases for axis in axes]))
        widths = [as_size(axis.taps // axis.phases) for axis in axes]
        before = [
            (width - 1) * axis.gap - axis.trimmed // axis.phases for axis, width in zip(axes, widths, strict=True)
        ]
        ends = [(axis.trimmed + axis.outputs - 1) // axis.phases + 1 for axis in axes]
        after = [end - spread.shape[at] for end, at in zip(ends, dimensions, strict=True)]

        def flipped(axis: _Axis, phase: Any, tap: Any) -> Any:
            return axis.taps - (tap + 1) * axis.phases + (phase if axis.phases > 1 else 0)

        phases, gaps = [axis.phases for axis in axes], [axis.gap for axis in axes]
        summed, channel = self._convolved(spread, phases, widths, flipped, before + after, gaps)

        def interleaved(place: dict[str, Any]) -> Any:
            full = [(axis, place[axis.letter] + axis.trimmed) for axis in axes]
            source = {axis.letter: at // axis.phases - axis.trimmed // axis.phases for axis, at in full}
            source["C"] = channel(place["C"], [at % axis.phases for axis, at in full])
            return summed(*self.layout.position(place | source))

        return summed if volume(phases) == 1 else self._result(interleaved, "interleave")

    def by_overlap(self) -> Tensor:
        """Multiply each input by each tap, and add up the products that go to each output."""
        axes, layout, wide = self.axes, self.layout, self._replace(dtype=working_dtype(self.dtype))
        sizes, is_depthwise = [axis.taps for axis in axes], self.inputs == 1 < self.groups

        def weight(at: Position) -> Expr:
            group, member = self._group_and_member(at[-1])
            return self._weight(group, 0, member, at[:-1]).astype(wide.dtype)

        if is_depthwise:
            weights = define([*sizes, self.groups * self.filters], weight, "kernel_transform")
        else:
            products, channel = wide._convolved(self.data, sizes, [1] * len(axes), lambda axis, tap, _: tap, 0, 1)

        def term(place: dict[str, Any], sources: Sequence[tuple[Any, Any, Expr]]) -> Expr:
            inputs, taps, conditions = zip(*sources, strict=True)
            source = place | dict(zip(layout.spatial, inputs, strict=True))
            if is_depthwise:
                value = self.data(*layout.position(source | {"C": self._group_and_member(place["C"])[0]}))
                value = value.astype(wide.dtype) * weights(*taps, place["C"])
            else:
                value = products(*layout.position(source | {"C": channel(place["C"], taps)}))
            return te.if_then_else(te.all(*conditions), value, ops.const(0, wide.dtype))

        def total(place: dict[str, Any]) -> Any:
            corners = itertools.product(*(axis.sources(place[axis.letter]) for axis in axes))
            return functools.reduce(operator.add, [term(place, each) for each in corners]).astype(self.dtype)

        return self._result(total, "overlap")


def conv_transpose(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    """Transposed convolution (deconvolution): add the kernel times each input at each stride, and trim `padding`.

    The kernel's I is all the input channels and its O the filters of one group. Its layout is by default like IOHW.
    """
    spatial = DataLayout("conv_transpose", data_layout).spatial
    name, rank, letters = f"conv{len(spatial)}d_transpose", len(spatial), "".join(spatial)
    layout, weights = parse_layouts(name, data, kernel, data_layout, kernel_layout or f"IO{letters}")
    weights.whole(["I", "O"])
    sizes, taps, groups = layout.sizes(data.shape), weights.sizes(kernel.shape), constant(name, "groups", groups, 1)
    need_same(name, "the input channels", sizes["C"], taps["I"], data, kernel)
    inputs = as_size(taps["I"] // groups)
    if not same_size(inputs * groups, taps["I"]):
        raise refuse(name, f"the {taps['I']} channels of {shapes(data)} do not divide into {groups} groups")
    steps = [constant(name, "a stride", step) for step in per_axis(name, "strides", strides, rank)]
    gaps, extra = per_axis(name, "dilation", dilation, rank), per_axis(name, "output_padding", output_padding, rank, 0)
    reach = [(taps[axis] - 1) * gap + 1 for axis, gap in zip(spatial, gaps, strict=True)]
    (trimmed, trimmed_after), axes = window_padding(name, padding, reach), []
    for n, axis in enumerate(spatial):
        outputs = as_size((sizes[axis] - 1) * steps[n] + reach[n] + extra[n] - trimmed[n] - trimmed_after[n])
        if is_below(outputs, 1):
            raise refuse(name, f"the padding {padding} leaves nothing of axis {axis} for {shapes(data, kernel)}")
        axes.append(_Axis(axis, sizes[axis], taps[axis], steps[n], gaps[n], trimmed[n], outputs))

    dtype = result_dtype(out_dtype, data.dtype)
    layer = _Transposed(name, data, kernel, layout, weights, axes, groups, inputs, taps["O"], dtype)
    overlapping = volume(ceildiv(axis.taps, axis.step) for axis in axes)
    is_short = isinstance(overlapping, int) and 0 < overlapping <= _MOST_OVERLAPPING and set(gaps) == {1}
    # Phases of a depthwise kernel would be tiny groups.
    suits = any(axis.step > axis.phases or (axis.step > 1 and inputs == 1 < groups) for axis in axes)
    return layer.by_overlap() if is_short and suits else layer.by_phases()
