"""Convolution in any number of dimensions and any layout."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import ZERO
from tenloom.te import IterVar, Tensor
from tenloom.topi.layouts import DataLayout
from tenloom.topi.nn.padding import pad, window_padding
from tenloom.topi.sizes import (
    Size,
    as_size,
    constant,
    divisor,
    is_below,
    need_same,
    per_axis,
    refuse,
    same_size,
    shapes,
    updated,
)
from tenloom.topi.stages import Position, define, result_dtype

__all__ = ["conv"]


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


def parse_layouts(
    name: str, data: Tensor, kernel: Tensor, data_layout: str, kernel_layout: str
) -> tuple[DataLayout, DataLayout]:
    """Return the layouts of the data and of the kernel, which must go together."""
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
    layout, weights = parse_layouts(name, data, kernel, *layouts[:2])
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
