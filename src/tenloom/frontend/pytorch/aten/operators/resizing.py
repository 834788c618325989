"""Operators that resample images."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend.layers import layout_of
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import Size, rank_of, shape_of
from tenloom.frontend.tensors import cast, counted, scalar_like, transposed


def _scales(node: Node, given: Sequence[Any]) -> list[float | None]:
    """Return each axis's scale factor, which comes in a list or as an argument of its own."""
    scales = given if not isinstance(given[0], list | tuple) else given[0]
    scales = [None if each is None else node.fixed(each, "scale factor") for each in scales]
    return [each or None for each in scales] * ((len(node.shape) - 2) // len(scales))


def _nearest_indices(size: Size, count: Size, scale: float | None, is_exact: bool) -> relay.Expr:
    """PyTorch finds them in float32, which is sometimes one less than the exact quotient."""
    step = as_tensor(1 / scale, "float32") if scale else as_tensor(size, "float32") / as_tensor(count, "float32")
    places = counted(0, 1, count, "float32")
    return cast((places + scalar_like(places, 0.5) if is_exact else places) * step, "int64")


@converter(*(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)))
def nearest(node: Node, x: relay.Expr, _: Any, *scales: Any) -> relay.Expr:
    axes, old, new = range(2, rank_of(x)), shape_of(x)[2:], node.shape[2:]
    lines = list(zip(old, new, _scales(node, scales), strict=True))
    if all(
        any(scale in (None, times) and node.sizes.are_equal(size * times, count) for times in (1, 2, 4, 8))
        for size, count, scale in lines
    ):
        return relay.image.resize(x, new, axes, "nearest", "asymmetric", "floor")
    for axis, line in zip(axes, lines, strict=True):
        x = relay.take(x, _nearest_indices(*line, "exact" in node.name), axis, mode="clip")
    return x


def _is_of_integers(call: Call) -> str | None:
    return None if call.result.is_floating_point() else "interpolating integers is not supported"


@converter(
    "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
    "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa",
    refuses=_is_of_integers,
)  # fmt: skip
def interpolate(node: Node, x: relay.Expr, _: Any, align_corners: bool, *scales: Any) -> relay.Expr:
    antialias, method = node.name.endswith("_aa"), "cubic" if "cubic" in node.name else "linear"
    new, mode = node.shape[2:], "align_corners" if align_corners else "half_pixel"
    lines = zip(shape_of(x)[2:], new, _scales(node, scales), strict=True)
    factors = [
        None if align_corners or (size == count and method == "linear") else scale for size, count, scale in lines
    ]
    alpha = -0.5 if antialias else -0.75
    return relay.image.resize(
        x, new, range(2, rank_of(x)), method, mode, "", alpha, antialias, scales=factors, antialias=antialias
    )


@converter("grid_sampler_2d", "grid_sampler_3d", widened=True)
def grid_sample(
    node: Node, x: relay.Expr, grid: relay.Expr, method: int, padding: int, align_corners: bool
) -> relay.Expr:
    rank = rank_of(x) - 2
    grid = transposed(
        node.sizes.conform(grid, [shape_of(x)[0], *shape_of(grid)[1:]], "the grid"), [0, rank + 1, *range(1, rank + 1)]
    )
    modes = ("linear", "nearest", "cubic")[method], layout_of(rank), ("zeros", "border", "reflection")[padding]
    return relay.image.grid_sample(x, grid, *modes, align_corners)
