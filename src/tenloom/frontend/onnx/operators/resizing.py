"""Resize and Upsample."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.frontend.folding import tensor_of
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import Size, is_fixed, rank_of, shape_of
from tenloom.frontend.tensors import item
from tenloom.topi.image.resizing import simple_fractions


def _scaled_size(node: Node, size: Size, scale: float) -> Size:
    if not 0 < scale < math.inf:
        raise ProgramError(f"its scale is {scale}, not a positive number")
    exact = Fraction(scale)
    if exact.denominator <= 256:
        return node.sizes.simplify(size * exact.numerator // exact.denominator)
    if node.sizes.options.allocates and not is_fixed(size):
        return node.reader.read(tensor_of([size], (), "float32") * relay.const(scale, "float32"))[0]
    return int(np.float32(node.fixed(size, f"size, scaled by {scale:g},")) * np.float32(scale))


_fractions = relay.operator("onnx.scale_fractions")(simple_fractions)


def _scaled_by_data(node: Node, old: Sequence[Size], scales: relay.Expr) -> list[tuple[Size, Any]]:
    targets: list[tuple[Size, Any]] = []
    for axis, (size, known) in enumerate(zip(old, node.reader.partial(scales), strict=True)):
        if isinstance(known, float):
            targets.append((_scaled_size(node, size, known), known))
            continue
        scale = item(scales, 0, axis)
        top, bottom = node.reader.read(_fractions(scale))
        node.sizes.require(top >= 1, "for its scale to be a positive number")
        node.sizes.require(bottom >= 1, "for its scale to be a positive number")
        targets.append((node.reader.read(tensor_of([size], (), "float32") * scale)[0], (top, bottom)))
    return targets


def _targets(node: Node, old: Sequence[Size], scales: Any, sizes: Any, policy: str) -> list[tuple[Size, Any]]:
    """Return the new size of each resized axis, and its scale if that is not simply the ratio of the sizes."""
    if (scales is None) == (sizes is None):
        raise ProgramError("it needs either scales or sizes, and not both")
    if scales is not None and node.known(scales) is None and node.sizes.options.allocates:
        return _scaled_by_data(node, old, node.sizes.conform(scales, [len(old)], "its scales"))
    if scales is not None:
        factors = node.numbers(scales, "scales")
        return [(_scaled_size(node, size, scale), scale) for size, scale in zip(old, factors, strict=True)]
    new = extents(node, sizes, "sizes")
    if policy == "stretch":
        return [(size, None) for size in new]
    ratios = [node.fixed(a, "size") / node.fixed(b, "size") for a, b in zip(new, old, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(node.fixed(size, "size") * scale + 0.5), scale) for size in old]


@converter("Resize")
def resize(
    node: Node,
    x: relay.Expr,
    *inputs: Any,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> relay.Expr:
    given = [None if isinstance(each, relay.Expr) and shape_of(each) == (0,) else each for each in inputs]
    roi, scales, sizes = [*[None] * (node.opset < 11), *given, None, None, None][:3]
    transform = coordinate_transformation_mode if node.opset >= 11 else "asymmetric"
    node.choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch", "not_larger", "not_smaller")
    axes = list(range(rank_of(x))) if axes is None else node.axes(axes, rank_of(x))
    old = [shape_of(x)[axis] for axis in axes]
    new, factors = zip(*_targets(node, old, scales, sizes, keep_aspect_ratio_policy), strict=True)
    for size, count, factor in zip(old, new, factors, strict=True):
        node.sizes.require(te.any(size > 0, count == 0), f"to resize a size of {size} to {count}")
        if isinstance(factor, tuple) and (antialias or (node.opset < 11 and mode == "nearest")):
            node.fixed(factor[0], "scale")
        if antialias and factor is None and size != count:
            node.fixed(count * size, "size, which sets the width of the filter,")
    if node.opset < 11 and mode == "nearest":  # Each axis rounds up if it shrinks, and otherwise down.
        for rounding, shrinks in (("ceil", True), ("floor", False)):
            if chosen := [each for each in zip(new, axes, factors, strict=True) if (each[2] < 1) == shrinks]:
                counts, along, ratios = zip(*chosen, strict=True)
                x = relay.image.resize(x, counts, along, mode, transform, rounding, scales=ratios)
        return x
    crops = transform == "tf_crop_and_resize"
    return relay.image.resize(
        x,
        new,
        axes,
        mode,
        transform,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        extrapolation_value,
        node.numbers(roi, "region") if crops and roi is not None else None,
        # These two rules speak of the lengths alone.
        None if crops or transform == "align_corners" else factors,
        bool(antialias),
    )


@converter("Upsample")
def upsample(node: Node, x: relay.Expr, scales: Any, *, mode: str = "nearest") -> relay.Expr:
    inputs = [scales] if node.opset < 11 else [None, scales]
    return resize(node, x, *inputs, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
