"""Resize and Upsample, one axis at a time. Positions and weights are worked out in float64, once for each index."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.creation import extents
from tenloom.frontend.sizes import Size, dtype_of, is_fixed, rank_of, replaced, shape_of
from tenloom.frontend.tensors import along, cast, scalar_like
from tenloom.ir import ops
from tenloom.ir.expr import Expr

_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)  # fmt: skip
_ROUNDINGS = {
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}
# With these, a whole number of times as many elements are each old one repeated.
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((each, f"round_prefer_{way}") for each in _TRANSFORMS[:3] for way in ("floor", "ceil")),
}


def _real(value: Any) -> Expr:
    return ops.cast("float64", value)


def clamped(index: Any, size: Size) -> Expr:
    """Return the index of an axis that is nearest to a whole number."""
    index = ops.convert(index)
    exact = ops.as_index(index if index.dtype in dtypes.INTEGERS else index.astype("int64"))
    return ops.binary("max", ops.binary("min", exact, size - 1), 0)


def cubic(distance: Expr, a: float) -> Expr:
    """Return the weight of a sample at some distance, in Keys's cubic convolution."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a
    return ops.conditional("select", distance <= 1.0, near, ops.conditional("select", distance < 2.0, far, 0.0))


@relay.operator("onnx.resize_positions")
def _positions(old: Size, new: Size, scale: float | None, transform: str, crop: tuple[float, float]) -> Any:
    """Where each new element lies among the old ones. Without a scale, it is the ratio of the sizes."""
    size = _real(old)
    width = _real(new) if scale is None else size * scale

    def unscaled(x: Expr) -> Expr:
        return x * size / width if scale is None else x / scale

    def element(index: Expr) -> Expr:
        x, several = _real(index), ops.convert(new) > 1
        centred = unscaled(x + 0.5) - 0.5
        match transform:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + size / 2.0 * (1.0 - _real(new) / width)
            case "pytorch_half_pixel":
                return te.if_then_else(several, centred, 0.0)
            case "asymmetric":
                return unscaled(x)
            case "tf_half_pixel_for_nn":
                return unscaled(x + 0.5)
        first, last = crop
        spread = x * (last - first) * (size - 1.0) / te.max(width - 1.0, 1e-9) + (size - 1.0) * first
        return te.if_then_else(
            several, spread, 0.0 if transform == "align_corners" else (size - 1.0) * (first + last) / 2.0
        )

    return te.compute([new], element, "positions")


@relay.operator("onnx.resize_nearest")
def _nearest(positions: te.Tensor, rounding: str) -> Any:
    return te.compute(positions.shape, lambda i: _ROUNDINGS[rounding](positions(i)).astype("int64"), "nearest")


@relay.operator("onnx.resize_taps")
def _taps(positions: te.Tensor, old: Size, a: float | None, stretch: float, inside_only: bool, dtype: str) -> list[Any]:
    """The first old element that counts towards each new one, and the weights from there on."""
    reach = math.ceil((1 if a is None else 2) / stretch)
    firsts = te.compute(positions.shape, lambda i: te.floor(positions(i)).astype("int64") - (reach - 1), "firsts")

    def weight(tap: Expr, i: Expr) -> Expr:
        source = firsts(i) + tap
        distance = te.abs(_real(source) - positions(i)) * stretch
        value = te.max(1.0 - distance, 0.0) if a is None else cubic(distance, a)
        return te.if_then_else(te.all(source >= 0, source < old), value, 0.0) if inside_only else value

    raw, k = te.compute((2 * reach, *positions.shape), weight, "raw"), te.reduce_axis((0, 2 * reach), "k")
    total = te.compute(positions.shape, lambda i: te.sum(raw(k, i), k), "total")
    return [firsts, te.compute(raw.shape, lambda tap, i: (raw(tap, i) / total(i)).astype(dtype), "weights")]


@relay.operator("onnx.resample")
def _resample(data: te.Tensor, firsts: te.Tensor, weights: te.Tensor, axis: int) -> Any:
    count = int(weights.shape[0])  # type: ignore[call-overload]

    def element(*at: Expr) -> Any:
        def term(tap: Any) -> Expr:
            source = clamped(firsts(at[axis]) + tap, data.shape[axis])
            return data(*replaced(at, axis, source)) * weights(tap, at[axis])

        if count <= 4:
            return functools.reduce(lambda a, b: a + b, map(term, range(count)))
        k = te.reduce_axis((0, count), "k")
        return te.sum(term(k), k)

    return te.compute(replaced(data.shape, axis, firsts.shape[0]), element, "resample")


def _scaled_size(node: Node, size: Size, scale: float) -> Size:
    if not 0 < scale < math.inf:
        raise ProgramError(f"its scale is {scale}, not a positive number")
    exact = Fraction(scale)
    if exact.denominator <= 256:
        return node.sizes.simplify(size * exact.numerator // exact.denominator)
    return int(np.float32(node.fixed(size, f"size, scaled by {scale:g},")) * np.float32(scale))


def _targets(node: Node, old: Sequence[Size], scales: Any, sizes: Any, policy: str) -> list[tuple[Size, Any]]:
    """Return the new size of each resized axis, and its scale if that is not simply the ratio of the sizes."""
    if (scales is None) == (sizes is None):
        raise ProgramError("it needs either scales or sizes, and not both")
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
    node.choice("mode", mode, "nearest", "linear", "cubic")
    node.choice("coordinate_transformation_mode", transform, *_TRANSFORMS)
    node.choice("nearest_mode", nearest_mode, *_ROUNDINGS)
    node.choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch", "not_larger", "not_smaller")
    shape, dtype = shape_of(x), dtype_of(x)
    axes = list(range(len(shape))) if axes is None else node.axes(axes, len(shape))
    targets = _targets(node, [shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    crops = transform == "tf_crop_and_resize"
    ends = node.numbers(roi, "region") if crops and roi is not None else [0.0] * len(axes) + [1.0] * len(axes)
    if mode != "nearest":
        x = cast(x, "float64" if dtypes.BITS[dtype] >= 32 and dtype != "float32" else "float32")

    outside = []
    # The last axis first: it is the one whose reads are scattered, and it then has the fewest rows to enlarge.
    for axis, (new, scale), *crop in sorted(zip(axes, targets, ends, ends[len(axes) :], strict=False), reverse=True):
        old = shape[axis]
        if node.sizes.holds(new == old) and scale in (None, 1) and crop == [0, 1]:
            continue
        node.sizes.require(te.any(old > 0, new == 0), f"to resize a size of {old} to {new}")
        ratio = scale or (new / max(old, 1) if is_fixed(new, old) else node.sizes.simplify(new // old))
        is_whole = isinstance(ratio, int | float) and ratio % 1 == 0 and node.sizes.holds(new == old * int(ratio))
        rounding = nearest_mode if node.opset >= 11 else "floor" if ratio >= 1 else "ceil"
        positions = _positions(old, new, scale, transform, crop)
        if mode == "nearest" and is_whole and (transform, rounding) in _REPEATING:
            x = relay.repeat(x, int(ratio), axis)
        elif mode == "nearest":
            x = relay.take(x, _nearest(positions, rounding), axis, mode="clip")
        else:
            stretch = min(scale or node.fixed(new, "size") / node.fixed(old, "size"), 1.0) if antialias else 1.0
            a = cubic_coeff_a if mode == "cubic" else None
            x = _resample(x, *_taps(positions, old, a, stretch or 1.0, bool(exclude_outside), dtype_of(x)), axis)
        if crops:
            last = scalar_like(positions, node.fixed(old, "size") - 1)
            outside.append(
                along(relay.logical_or(positions < scalar_like(last, 0), positions > last), axis, rank_of(x))
            )
    for mask in outside:
        x = relay.where(mask, scalar_like(x, extrapolation_value), x)
    if dtype_of(x) != dtype and dtype not in dtypes.FLOATS:
        x = relay.clip(relay.round(x), *dtypes.integer_range(dtype))
    return cast(x, dtype)


@converter("Upsample")
def upsample(node: Node, x: relay.Expr, scales: Any, *, mode: str = "nearest") -> relay.Expr:
    inputs = [scales] if node.opset < 11 else [None, scales]
    return resize(node, x, *inputs, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
