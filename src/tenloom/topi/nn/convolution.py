"""Convolution in any number of dimensions and any layout."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import ZERO
from tenloom.te import IterVar, Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.padding import dilate, pad, window_padding
from tenloom.topi.sizes import (
    Size,
    as_size,
    constant,
    divisor,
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
from tenloom.topi.stages import Position, define, result_dtype

__all__ = ["conv", "conv_transpose"]


class Names(NamedTuple):
    """What a convolution's stages and axes are called. The axes are by layout letter."""

    stage: str
    tag: str
    padded: str
    axes: Mapping[str, str]
    sums: Mapping[str, str]


def default_names(name: str, layout: DataLayout) -> Names:
    """Return the names of a convolution in a layout."""
    spatial = {axis: "yxz"[n] if n < 3 else f"s{n}" for n, axis in enumerate(layout.spatial)}
    stage = f"{name}_{layout.text.lower()}"
    axes = {"N": "nn", "C": "ff"} | {axis: letter * 2 for axis, letter in spatial.items()}
    return Names(stage, stage, "pad_temp", axes, {"I": "rc"} | {axis: f"r{letter}" for axis, letter in spatial.items()})


def _dimension_names(layout: DataLayout, names: Mapping[str, str]) -> dict[int, str]:
    return {
        dimension: names[axis] + "_block" * depth
        for axis in layout.axes
        if axis in names
        for depth, dimension in enumerate(layout.dimensions(axis))
    }


def _layouts(
    name: str, data: Tensor, kernel: Tensor, data_layout: str, kernel_layout: str
) -> tuple[DataLayout, DataLayout]:
    layout = DataLayout(name, data_layout, data)
    spatial = "".join(layout.spatial)
    channels_last = layout.axes[-1:] == ["C"]
    weights = DataLayout(name, kernel_layout or (f"{spatial}IO" if channels_last else f"OI{spatial}"), kernel)
    if not {"N", "C"} <= set(layout.axes) or set(weights.axes) ^ set(spatial) not in ({"O", "I"}, {"C", "M"}):
        what = f"the layouts {data_layout} and {weights.text} do not go together"
        raise refuse(name, what, "The data needs N and C, the kernel O and I, and both the same spatial axes.")
    return layout, weights


def _simplified(indices: Sequence[Any], blocks: Sequence[tuple[Any, int]]) -> list[Any]:
    """Cancel the joining and splitting of blocked axes, so that each index shows what it depends on."""
    if not blocks:
        return list(indices)
    analyzer = Analyzer()
    for var, size in blocks:
        analyzer = analyzer.within(var, ZERO, ops.convert(size))
    return [analyzer.simplify(ops.convert(index)) for index in indices]


def convolve(
    data: Tensor,
    kernel: Tensor,
    window: tuple[Any, Any, Any],
    groups: Any,
    layouts: tuple[str, str, str],
    out_dtype: Any,
    names: Names | None = None,
    pad_value: Any = 0,
) -> Tensor:
    """Define a convolution from its (strides, padding, dilation) and its (data, kernel, result) layouts."""
    name = f"conv{len(DataLayout('conv', layouts[0]).spatial)}d"
    layout, weights = _layouts(name, data, kernel, *layouts[:2])
    result, spatial = DataLayout(name, layouts[2] or layouts[0]), layout.spatial
    sizes, taps = layout.sizes(data.shape), weights.sizes(kernel.shape)
    if "M" in taps:
        groups, per_group = taps["C"], taps["M"]
        taps |= {"I": 1, "O": groups * per_group}
    else:
        groups = constant(name, "groups", groups, 1)
        per_group = as_size(taps["O"] // groups)
        if not same_size(per_group * groups, taps["O"]):
            raise refuse(name, f"the {taps['O']} filters of {shapes(kernel)} do not divide into {groups} groups")
    need_same(name, f"the input channels (groups={groups})", sizes["C"], taps["I"] * groups, data, kernel)
    names = names or default_names(name if groups == 1 else f"group_{name}", layout)

    strides = per_axis(name, "strides", window[0], len(spatial))
    dilation = per_axis(name, "dilation", window[2], len(spatial))
    reach = [(taps[axis] - 1) * gap + 1 for axis, gap in zip(spatial, dilation, strict=True)]
    before, after = (
        updated([0] * data.ndim, layout.whole(spatial), side) for side in window_padding(name, window[1], reach)
    )
    padded = pad(data, before, after, pad_value, names.padded)
    out: dict[str, Size] = {"N": sizes["N"], "C": taps["O"]}
    for axis, dimension, span, step in zip(spatial, layout.whole(spatial), reach, strides, strict=True):
        if is_below(as_size(padded.shape[dimension]), span):
            raise refuse(
                name, f"the window of {shapes(kernel)} spans {span}, more than axis {axis} of {shapes(padded)}"
            )
        out[axis] = (padded.shape[dimension] - span) // step + 1
    if set(result.axes) != set(out) or not all(
        same_size(n, out[a]) for a, n in result.sizes(result.shape(out)).items()
    ):
        raise refuse(name, f"the result, with the sizes {out}, does not fill the layout {result.text}")

    sum_names = sorted(_dimension_names(weights, names.sums).items())
    ks: dict[int, IterVar] = {n: te.reduce_axis((0, kernel.shape[n]), each) for n, each in sum_names}
    within = weights.joined([ks[n].var if n in ks else ZERO for n in range(kernel.ndim)])
    dtype = result_dtype(out_dtype, data.dtype)

    def element(at: Position) -> Any:
        place = result.joined(at)
        group = 0 if groups == 1 else place["C"] // divisor(per_group)
        source = {"N": place["N"], "C": group if taps["I"] == 1 and groups != 1 else group * taps["I"] + within["I"]}
        for axis, step, gap in zip(spatial, strides, dilation, strict=True):
            source[axis] = place[axis] * step + within[axis] * gap
        member = 0 if per_group == 1 else place["C"] % divisor(per_group)
        tap = within | {"O": place["C"], "C": group, "M": member}
        blocks = [(index, size) for index, size in zip(at, result.blocks, strict=True) if size]
        blocks += [(k.var, weights.blocks[n]) for n, k in ks.items() if weights.blocks[n]]
        value = padded(*_simplified(layout.position(source), blocks)).astype(dtype)
        return te.sum(value * kernel(*_simplified(weights.position(tap), blocks)).astype(dtype), axis=[*ks.values()])

    axes = [each for _, each in sorted(_dimension_names(result, names.axes).items())]
    return define(result.shape(out), element, names.stage, names.tag, axes)


def conv(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    out_layout: str = "",
) -> Tensor:
    """Convolve: a padding stage, then one sum of products over the kernel's axes in the order of its layout.

    The kernel's I is the input channels of one group. A depthwise kernel may instead have the axes C and M:
    M filters for each channel. The kernel layout is by default like OIHW, or like HWIO if channels come last.
    Batch and channel axes may be split, as in NCHW8c with OIHW8i8o.
    """
    layouts = data_layout, kernel_layout, out_layout
    return convolve(data, kernel, (strides, padding, dilation), groups, layouts, out_dtype)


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
    """Add a copy of the kernel, scaled by each input, at each stride, and trim `padding` from the result.

    The kernel's I is all the input channels and its O the filters of one group. Its layout is by default like IOHW.
    """
    spatial = DataLayout("conv_transpose", data_layout).spatial
    name, rank, letters = f"conv{len(spatial)}d_transpose", len(spatial), "".join(spatial)
    layout, weights = _layouts(name, data, kernel, data_layout, kernel_layout or f"IO{letters}")
    weights.whole(["I", "O"])
    sizes, taps, groups = layout.sizes(data.shape), weights.sizes(kernel.shape), constant(name, "groups", groups, 1)
    need_same(name, "the input channels", sizes["C"], taps["I"], data, kernel)
    inputs = as_size(taps["I"] // groups)
    if not same_size(inputs * groups, taps["I"]):
        raise refuse(name, f"the {taps['I']} channels of {shapes(data)} do not divide into {groups} groups")
    steps = [constant(name, "a stride", step) for step in per_axis(name, "strides", strides, rank)]
    gaps, extra = per_axis(name, "dilation", dilation, rank), per_axis(name, "output_padding", output_padding, rank, 0)
    reach = [(taps[axis] - 1) * gap + 1 for axis, gap in zip(spatial, gaps, strict=True)]
    trimmed, trimmed_after = window_padding(name, padding, reach)

    # Where the stride divides the kernel, outputs a stride apart use the same taps. Each such phase is then
    # a filter of an ordinary convolution. Elsewhere there is one phase, and zeros go between the inputs.
    phases = [s if g == 1 and as_size(taps[a] % s) == 0 else 1 for a, s, g in zip(spatial, steps, gaps, strict=True)]
    dimensions, phase_count = layout.whole(spatial), volume(phases)
    spacing = [step // count for step, count in zip(steps, phases, strict=True)]
    spread = dilate(data, updated([1] * data.ndim, dimensions, spacing)) if max(spacing, default=1) > 1 else data
    out: dict[str, Size] = {"N": sizes["N"], "C": taps["O"] * groups}
    widths, before, after = [], [], []
    for n, axis in enumerate(spatial):
        out[axis] = as_size((sizes[axis] - 1) * steps[n] + reach[n] + extra[n] - trimmed[n] - trimmed_after[n])
        if is_below(out[axis], 1):
            raise refuse(name, f"the padding {padding} leaves nothing of axis {axis} for {shapes(data, kernel)}")
        widths.append(as_size(taps[axis] // phases[n]))
        before.append((widths[n] - 1) * gaps[n] - trimmed[n] // phases[n])
        after.append((trimmed[n] + out[axis] - 1) // phases[n] + 1 - spread.shape[dimensions[n]])

    def tap(at: Position) -> Any:
        channel, *phase = unravel(at[0], [0, *phases])
        group, member = (0, channel) if groups == 1 else unravel(channel, [groups, taps["O"]])
        flipped = {axis: (widths[n] - 1 - at[2 + n]) * phases[n] + phase[n] for n, axis in enumerate(spatial)}
        return kernel(*weights.position({"I": group * inputs + at[1], "O": member} | flipped))

    filters = define([out["C"] * phase_count, inputs, *widths], tap, "kernel_transform")
    layouts = data_layout, f"OI{letters}", ""
    summed = convolve(
        spread, filters, (1, before + after, gaps), groups, layouts, out_dtype, default_names(name, layout)
    )
    if phase_count == 1:
        return summed

    def interleaved(at: Position) -> Any:
        place = layout.joined(at)
        full = [place[axis] + amount for axis, amount in zip(spatial, trimmed, strict=True)]
        place["C"] = ravel(
            [place["C"], *(index % count for index, count in zip(full, phases, strict=True))], [0, *phases]
        )
        place |= {axis: full[n] // phases[n] - trimmed[n] // phases[n] for n, axis in enumerate(spatial)}
        return summed(*layout.position(place))

    return define(layout.shape(out), interleaved, f"{name}_interleave")
