"""References for softmax and the normalizations. They work in float64, and return the data's dtype."""

from typing import Any

import numpy as np

from tenloom.topi.testing.convolutions import Array

__all__ = [
    "batch_norm", "group_norm_python", "instance_norm_python", "l2_normalize_python", "layer_norm_python",
    "log_softmax_python", "lrn_python", "nll_loss", "rms_norm_python", "softmax_python",
]  # fmt: skip


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else tuple(sorted(int(each) % rank for each in np.ravel(axis)))


def _along(values: Array, axes: Any, rank: int) -> Array:
    return np.expand_dims(values.astype("float64"), [n for n in range(rank) if n not in _axes(axes, rank)])


def _like(data: Array, result: Any) -> Array:
    return np.asarray(result).astype(data.dtype)


def _standardized(data: Array, axis: Any, epsilon: float) -> Any:
    x, axes = data.astype("float64"), _axes(axis, data.ndim)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _affine(data: Array, normal: Array, gamma: Array | None, beta: Array | None, axes: Any) -> Array:
    scaled = normal if gamma is None else normal * _along(gamma, axes, data.ndim)
    return _like(data, scaled if beta is None else scaled + _along(beta, axes, data.ndim))


def _log_softmax(data: Array, axis: int) -> Any:
    return data - np.logaddexp.reduce(data.astype("float64"), axis, keepdims=True)


def softmax_python(a_np: Array, axis: int = 1) -> Array:
    """Return exp(x) over its sum along an axis."""
    return _like(a_np, np.exp(_log_softmax(a_np, axis)))


def log_softmax_python(a_np: Array, axis: int = 1) -> Array:
    """Return the logarithm of the softmax."""
    return _like(a_np, _log_softmax(a_np, axis))


def layer_norm_python(data: Array, gamma: Array, beta: Array | None, axis: Any, epsilon: float = 1e-5) -> Array:
    """Standardize along some axes, along which `gamma` and `beta` lie."""
    return _affine(data, _standardized(data, axis, epsilon), gamma, beta, axis)


def instance_norm_python(data: Array, gamma: Array, beta: Array | None, axis: Any, epsilon: float = 1e-5) -> Array:
    """Standardize along some axes. `gamma` and `beta` lie along those if they fit, and else along axis 1."""
    along_them = gamma.shape == tuple(data.shape[each] for each in _axes(axis, data.ndim))
    return _affine(data, _standardized(data, axis, epsilon), gamma, beta, axis if along_them else 1)


def group_norm_python(
    data: Array, gamma: Array, beta: Array | None, num_groups: int, channel_axis: int, axes: Any, epsilon: float = 1e-5
) -> Array:
    """Standardize each group of channels along some axes."""
    groups = [
        _standardized(group, [channel_axis, *axes], epsilon) for group in np.split(data, num_groups, channel_axis)
    ]
    return _affine(data, np.concatenate(groups, channel_axis), gamma, beta, channel_axis)


def rms_norm_python(data: Array, weight: Array, axis: Any, epsilon: float = 1e-5) -> Array:
    """Divide by the root mean square along some axes, along which `weight` lies."""
    mean_square = np.square(data, dtype="float64").mean(_axes(axis, data.ndim), keepdims=True)
    return _affine(data, data / np.sqrt(mean_square + epsilon), weight, None, axis)


def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    training: bool = False,
    momentum: float = 0.1,
) -> list[Array]:
    """Standardize each channel. Returns the result, and the moving mean and variance."""
    others = tuple(n for n in range(x.ndim) if n != axis % x.ndim)
    old = [moving_mean, moving_var]
    used = [x.mean(others, "float64"), x.var(others, "float64")] if training else old
    normal = (x - _along(used[0], axis, x.ndim)) / np.sqrt(_along(used[1], axis, x.ndim) + epsilon)
    moved = [_like(before, before + momentum * (now - before)) for before, now in zip(old, used, strict=True)]
    return [_affine(x, normal, gamma if scale else None, beta if center else None, axis), *moved]


def l2_normalize_python(a_np: Array, eps: float, axis: Any = None) -> Array:
    """Divide by the root of the sum of squares along some axes, taking that sum to be at least `eps`."""
    total = np.square(a_np, dtype="float64").sum(_axes(axis, a_np.ndim), keepdims=True)
    return _like(a_np, a_np / np.sqrt(np.maximum(total, eps)))


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Array:
    """Divide by a power of the mean square of `size` neighbours along an axis."""
    squares = np.moveaxis(np.square(a_np, dtype="float64"), axis, 0)
    sums = [squares[max(0, n - (size - 1) // 2) : n + size // 2 + 1].sum(0) for n in range(len(squares))]
    return _like(a_np, a_np / (bias + alpha / size * np.stack(sums, axis)) ** beta)


def nll_loss(
    predictions: Array, targets: Array, weights: Array, reduction: str = "mean", ignore_index: int = -100
) -> Array:
    """Return the weighted negative of the prediction for each target class, or their sum or weighted mean."""
    counted = targets != ignore_index
    classes = np.where(counted, targets, 0)
    weight = weights.astype("float64")[classes] * counted
    axis = min(1, predictions.ndim - 1)
    losses = -np.take_along_axis(predictions, np.expand_dims(classes, axis), axis).squeeze(axis) * weight
    return _like(
        predictions, losses if reduction == "none" else losses.sum() / (weight.sum() if reduction == "mean" else 1)
    )
