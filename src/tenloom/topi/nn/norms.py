"""Softmax and the normalizations. 16-bit floats are worked on in float32."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.te.reduction import Reducer
from tenloom.topi import reduction
from tenloom.topi.nn.padding import pad
from tenloom.topi.reduction import divided, reduce_over
from tenloom.topi.sizes import (
    axes_of,
    axis_of,
    ceildiv,
    constant,
    divisor,
    least,
    refuse,
    replaced,
    same_shape,
    shape_of,
    shapes,
    share,
    volume,
)
from tenloom.topi.stages import (
    BROADCAST,
    Position,
    define,
    define_all,
    mapped,
    need_float,
    scalar,
    spans,
    working_dtype,
)
from tenloom.topi.transform import reshape

__all__ = [
    "batch_norm", "group_norm", "instance_norm", "l2_normalize", "layer_norm", "log_softmax", "lrn", "rms_norm",
    "softmax",
]  # fmt: skip

Element = Callable[[Position], Expr]

# A line of pixels that is longer than the first is cut into lengths of the second, which stay in cache.
_LONGEST_LINE, _CUT_LINE = 1024, 128
# The third value is the same in every term, and is carried along.
_SUMS_AND_PIVOT = te.comm_reducer(
    lambda a, b: (a[0] + b[0], a[1] + b[1], te.max(a[2], b[2])),
    lambda *types: [ops.const(0, types[0]), ops.const(0, types[1]), ops.const(-math.inf, types[2])],
    "sums",
)


class _Rows:
    """A tensor seen as rows: the elements that differ only along some axes."""

    def __init__(self, name: str, data: Tensor, axes: Any) -> None:
        need_float(name, data)
        self.name, self.data, self.axes = name, data, sorted(axes_of(name, axes, data))
        self.dtype = working_dtype(data.dtype)

    def read(self, at: Position) -> Expr:
        return self.data(*at).astype(self.dtype)

    def _each_row(self, tensor: Tensor) -> Element:
        return lambda at: tensor(*(index for axis, index in enumerate(at) if axis not in self.axes))

    def _reduced(self, reducer: Reducer, term: Element, stage: str) -> Tensor:
        def element(at: Position, ks: list[Any]) -> Any:
            return reducer(term(at), axis=ks) if ks else term(at)

        result: Tensor = reduce_over(self.data.shape, self.axes, False, element, f"T_{self.name}_{stage}")
        return result

    def reduce(
        self, reducer: Reducer, term: Element, stage: str, then: Callable[[Expr], Expr] | None = None
    ) -> Element:
        """Return a function that reads, at any position, a statistic of its row."""
        if then is None:
            return self._each_row(self._reduced(reducer, term, stage))
        return self._each_row(mapped(self._reduced(reducer, term, f"{stage}_sum"), then, f"T_{self.name}_{stage}"))

    def average(self, total: Expr) -> Expr:
        return divided(total, volume(self.data.shape[axis] for axis in self.axes), self.dtype)

    def scaled_to_unit(self, value: Element, epsilon: float) -> Element:
        """Divide by the root of the mean square."""
        scale = self.reduce(
            te.sum,
            lambda at: value(at) * value(at),
            "scale",
            lambda total: 1.0 / te.sqrt(self.average(total) + epsilon),
        )
        return lambda at: value(at) * scale(at)

    def standardized(self, epsilon: float) -> Element:
        """The corrected two-pass method: what the deviations add up to is the rounding error of the mean."""
        mean = self.reduce(te.sum, self.read, "mean", self.average)

        def deviation(at: Position) -> Expr:
            return self.read(at) - mean(at)

        error = self.reduce(te.sum, deviation, "error", self.average)
        return self.scaled_to_unit(lambda at: deviation(at) - error(at), epsilon)

    def parameter(self, tensor: Tensor, axes: Sequence[int]) -> Element:
        """Return a function that reads, at any position, a tensor that lies along some axes."""
        expected = [self.data.shape[axis] for axis in axes]
        if not same_shape(tensor.shape, expected):
            raise refuse(
                self.name, f"{shapes(tensor)} must have the shape {expected}, as axes {axes} of {shapes(self.data)}"
            )
        return lambda at: tensor(*(at[axis] for axis in axes)).astype(self.dtype)

    def finish(self, value: Element, gamma: Tensor | None, beta: Tensor | None, axes: Sequence[int]) -> Tensor:
        """Define the result, scaled and shifted by tensors that lie along some axes."""

        def element(at: Position) -> Expr:
            result = value(at) if gamma is None else value(at) * self.parameter(gamma, axes)(at)
            return (result if beta is None else result + self.parameter(beta, axes)(at)).astype(self.data.dtype)

        return define(self.data.shape, element, f"T_{self.name}", BROADCAST)


def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """Return exp(x) over its sum along an axis, in four stages: maximum, exponential, sum and quotient."""
    rows, names = _Rows("softmax", x, axis), [f"i{n}" for n in range(x.ndim)]
    top = rows.reduce(te.max, rows.read, "maxelem")
    powers = define(x.shape, lambda at: te.exp(rows.read(at) - top(at)), "T_softmax_exp", "", names)
    total = rows.reduce(te.sum, lambda at: powers(*at), "expsum")
    return define(
        x.shape, lambda at: (powers(*at) / total(at)).astype(x.dtype), "T_softmax_norm", "softmax_output", names
    )


def safe_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """Like `softmax`, but a row that is all minus infinity gives zeros."""
    rows = _Rows("softmax", x, axis)
    top, lowest = rows.reduce(te.max, rows.read, "maxelem"), -dtypes.largest_float(rows.dtype)
    powers = define(x.shape, lambda at: te.exp(rows.read(at) - te.max(top(at), lowest)), "T_softmax_exp", "")
    total = rows.reduce(te.sum, lambda at: powers(*at), "expsum")  # In any other row it is at least 1.
    return define(x.shape, lambda at: (powers(*at) / te.max(total(at), 1.0)).astype(x.dtype), "T_softmax_norm")


def log_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """Return the logarithm of the softmax, without underflow."""
    rows = _Rows("log_softmax", x, axis)
    top = rows.reduce(te.max, rows.read, "maxelem")

    def is_top(at: Position) -> Expr:
        return rows.read(at).equal(top(at))

    # The greatest element's term is 1. Added to the others it would swallow them, so log1p adds it instead.
    ties = rows.reduce(te.sum, lambda at: is_top(at).astype(rows.dtype), "ties")

    def term(at: Position) -> Expr:
        shifted = rows.read(at) - top(at)  # For the greatest it is 0, or NaN if that is infinite.
        return ops.conditional("select", is_top(at), (ties(at) - 1.0) / ties(at) + shifted, te.exp(shifted))

    rest = rows.reduce(te.sum, term, "log", te.log1p)
    return define(
        x.shape, lambda at: (rows.read(at) - top(at) - rest(at)).astype(x.dtype), "T_log_softmax", "log_softmax_output"
    )


def layer_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Any = -1, epsilon: float = 1e-5
) -> Tensor:
    """Layer normalization over some axes. `gamma` and `beta` have the shape of those axes."""
    rows = _Rows("layer_norm", data, axis)
    return rows.finish(rows.standardized(epsilon), gamma, beta, rows.axes)


def rms_norm(data: Tensor, weight: Tensor | None, axis: Any = -1, epsilon: float = 1e-5) -> Tensor:
    """RMS normalization: divide by the root mean square over some axes. `weight` has the shape of those axes."""
    rows = _Rows("rms_norm", data, axis)
    return rows.finish(rows.scaled_to_unit(rows.read, epsilon), weight, None, rows.axes)


def instance_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    axis: Any = None,
    epsilon: float = 1e-5,
    channel_axis: Any = 1,
) -> Tensor:
    """Instance normalization over `axis`, by default the spatial axes. `gamma` and `beta` are per channel."""
    channel = axis_of("instance_norm", channel_axis, data)
    rows = _Rows("instance_norm", data, [n for n in range(1, data.ndim) if n != channel] if axis is None else axis)
    return rows.finish(rows.standardized(epsilon), gamma, beta, [channel])


def group_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    num_groups: int,
    channel_axis: Any = 1,
    axes: Any = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Group normalization over `axes`, by default all but the batch. `gamma` and `beta` are per channel."""
    channel, groups = axis_of("group_norm", channel_axis, data), constant("group_norm", "num_groups", num_groups, 1)
    members = share("group_norm", data, channel, groups)
    spatial = range(1, data.ndim) if axes is None else axes_of("group_norm", axes, data)
    within = {channel + 1, *(axis + (axis >= channel) for axis in spatial)}
    grouped = _Rows("group_norm", reshape(data, replaced(data.shape, channel, groups, members)), sorted(within))
    value, size = grouped.standardized(epsilon), divisor(members)
    return _Rows("group_norm", data, ()).finish(
        lambda at: value(replaced(at, channel, at[channel] // size, at[channel] % size)), gamma, beta, [channel]
    )


def _line_moments(rows: _Rows) -> tuple[Sequence[Tensor], Callable[[Position], Any]]:
    """Return, for each short line of each channel, the sums of its deviations and their squares, and its rounded mean.

    Also return its length.
    """
    *outer, width, channels = shape_of(rows.data)
    is_cut = width > _LONGEST_LINE if isinstance(width, int) else len(outer) == 1
    shape = [*outer, ceildiv(width, _CUT_LINE) if is_cut else 1, channels]

    def length(at: Position) -> Any:
        return least(width - at[-2] * _CUT_LINE, _CUT_LINE) if is_cut else width

    def along(at: Position) -> tuple[Expr, Any]:
        k = te.reduce_axis((0, length(at)), "k")
        return rows.read([*at[:-2], at[-2] * _CUT_LINE + k if is_cut else k, at[-1]]), k

    sums = define(shape, lambda at: te.sum(*along(at)), f"T_{rows.name}_line_sum", "")

    def moments(at: Position) -> Any:
        value, k = along(at)
        pivot = sums(*at) * (1.0 / scalar(length(at), rows.dtype))
        return _SUMS_AND_PIVOT((value - pivot, (value - pivot) * (value - pivot), pivot), axis=k)

    return define_all(shape, moments, f"T_{rows.name}_line_moments", ""), length


def group_norm_channels_last(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, num_groups: int, epsilon: float
) -> Tensor:
    """Like `group_norm`, for channels that lie innermost. Vectors run along them, however few a group has.

    The statistics take one trip through memory: each line's are found while it is in cache, and then merged.
    """
    rows, last = _Rows("group_norm", data, range(1, data.ndim - 1)), data.ndim - 1
    members = divisor(share("group_norm", data, last, num_groups))
    (sums, squares, pivots), length = _line_moments(rows)
    count, table = volume(data.shape[1:-1]) * members, [data.shape[0], data.shape[last]]

    def averaged(term: Element, stage: str, then: Callable[[Expr], Expr]) -> Element:
        """Return a function that reads, at any position, what follows from the mean of a term over its group."""
        ks, k = spans(sums.shape[1:-1]), te.reduce_axis((0, members), "member")
        own = total = define(table, lambda at: te.sum(term([at[0], *ks, at[1]]), axis=ks), f"{stage}_sum", "")
        if members != 1:
            shape = [table[0], num_groups]
            total = define(shape, lambda at: te.sum(own(at[0], at[1] * members + k), axis=k), f"{stage}_group", "")
        found = define(table, lambda at: then(divided(total(at[0], at[1] // members), count, rows.dtype)), stage)
        return lambda at: found(at[0], at[-1])

    def size(at: Position) -> Expr:
        return scalar(length(at), rows.dtype)

    mean = averaged(lambda at: pivots(*at) * size(at), "T_group_norm_mean", lambda value: value)
    error = averaged(lambda at: (pivots(*at) - mean(at)) * size(at) + sums(*at), "T_group_norm_error", lambda x: x)

    def spread(at: Position) -> Expr:
        gap = pivots(*at) - mean(at) - error(at)
        return ops.binary("max", squares(*at) + gap * (sums(*at) * 2.0 + gap * size(at)), 0.0)

    scale = averaged(spread, "T_group_norm_scale", lambda variance: 1.0 / te.sqrt(variance + epsilon))
    return rows.finish(lambda at: (rows.read(at) - mean(at) - error(at)) * scale(at), gamma, beta, [last])


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: Any = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Tensor]:
    """Batch normalization. Returns the result, the moving mean and the moving variance.

    In training, the batch's own statistics are used, and the moving ones go `momentum` of the way towards them.
    """
    channel = axis_of("batch_norm", axis, data)
    rows = _Rows("batch_norm", data, [n for n in range(data.ndim) if n != channel])
    for given in (moving_mean, moving_var):
        rows.parameter(given, [channel])
    mean, variance = moving_mean, moving_var
    if training:
        mean, variance = reduction.mean(data, rows.axes), reduction.variance(data, rows.axes)

    def moved(old: Tensor, new: Tensor, stage: str) -> Tensor:
        def element(at: Position) -> Expr:
            return (old(*at) * (1 - momentum) + new(*at) * momentum).astype(old.dtype) if training else old(*at)

        return define(old.shape, element, stage, BROADCAST)

    inverse = mapped(variance, lambda x: 1.0 / te.sqrt(x.astype(rows.dtype) + epsilon), "T_batch_norm_scale")
    result = rows.finish(
        lambda at: (rows.read(at) - mean(at[channel]).astype(rows.dtype)) * inverse(at[channel]),
        gamma if scale else None,
        beta if center else None,
        [channel],
    )
    return [result, moved(moving_mean, mean, "T_moving_mean"), moved(moving_var, variance, "T_moving_var")]


def l2_normalize(data: Tensor, eps: float, axis: Any = None) -> Tensor:
    """Divide by the L2 norm along some axes. The sum of squares is taken to be at least `eps`."""
    rows = _Rows("l2_normalize", data, axis)
    length = rows.reduce(
        te.sum, lambda at: rows.read(at) * rows.read(at), "length", lambda total: te.sqrt(ops.binary("max", total, eps))
    )
    return rows.finish(lambda at: rows.read(at) / length(at), None, None, ())


def lrn(data: Tensor, size: int, axis: Any = 1, alpha: float = 0.0001, beta: float = 0.75, bias: float = 2) -> Tensor:
    """Local response normalization: divide by (bias + alpha * m) ** beta.

    m is the mean square of `size` neighbours along an axis. An even window has its extra neighbour after the element.
    """
    rows, width = _Rows("lrn", data, axis), constant("lrn", "size", size, 1)
    along, k = axis_of("lrn", axis, data), te.reduce_axis((0, width), "rxs")
    squares = define(data.shape, lambda at: rows.read(at) * rows.read(at), "T_lrn_square")
    before, after = (replaced([0] * data.ndim, along, n // 2) for n in (width - 1, width))
    padded = pad(squares, before, after, name="pad_data")
    total = define(data.shape, lambda at: te.sum(padded(*replaced(at, along, at[along] + k)), axis=k), "T_lrn_sum", "")
    power = scalar(beta, rows.dtype)
    return rows.finish(lambda at: rows.read(at) / (total(*at) * (alpha / width) + bias) ** power, None, None, ())
