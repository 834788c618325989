"""Layers that declare their own weights, named after the layer. Type inference gives the weights their shapes."""

from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import ArgumentError
from tenloom.relay.expr import Expr, Function, Var, layer, var
from tenloom.relay.op import nn
from tenloom.relay.operator import Operator
from tenloom.relay.visit import free_vars

__all__ = ["batch_norm_infer", "conv2d", "conv2d_transpose", "conv3d", "conv_kernel_layout", "dense_add_bias"]


def chosen(name: str, value: Any, table: dict[Any, Any]) -> Any:
    """Return a table's entry for the value of an argument."""
    if value not in table:
        raise ArgumentError.here(f"{name} is {value!r}", f"Choose from: {', '.join(map(str, table))}.")
    return table[value]


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    """Return the layout of weights that usually goes with one of images."""
    return str(chosen("layout", data_layout, {"NCHW": "OIHW", "NHWC": "HWOI" if is_depthwise else "HWIO"}))


def _weight(given: Expr | None, name: str, role: str) -> Expr:
    return var(f"{name}_{role}") if given is None else given


def _convolution(op: Operator, data: Expr, weight: Expr | None, name: str, options: dict[str, Any]) -> Expr:
    with layer(name):
        return op(data, _weight(weight, name, "weight"), **options)


def conv2d(data: Expr, weight: Expr | None = None, *, name: str, **options: Any) -> Expr:
    """Apply `nn.conv2d` with the weight `<name>_weight`."""
    return _convolution(nn.conv2d, data, weight, name, options)


def conv3d(data: Expr, weight: Expr | None = None, *, name: str, **options: Any) -> Expr:
    """Apply `nn.conv3d` with the weight `<name>_weight`."""
    return _convolution(nn.conv3d, data, weight, name, options)


def conv2d_transpose(data: Expr, weight: Expr | None = None, *, name: str, **options: Any) -> Expr:
    """Apply `nn.conv2d_transpose` with the weight `<name>_weight`."""
    return _convolution(nn.conv2d_transpose, data, weight, name, options)


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str,
    **options: Any,
) -> Expr:
    """Return the first result of `nn.batch_norm`, with the weights `<name>_gamma`, `<name>_beta` and so on."""
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    with layer(name):
        return nn.batch_norm(data, *(_weight(value, name, role) for role, value in given.items()), **options)[0]


def dense_add_bias(
    data: Expr, weight: Expr | None = None, bias: Expr | None = None, units: Any = None, *, name: str, **options: Any
) -> Expr:
    """Apply `nn.dense` with the weight `<name>_weight`, and add `<name>_bias`."""
    with layer(name):
        product = nn.dense(data, _weight(weight, name, "weight"), units, **options)
        return nn.bias_add(product, _weight(bias, name, "bias"), axis=-1)


def image(batch_size: int, image_shape: Sequence[int], dtype: str) -> Var:
    """Return a network's input."""
    return var("data", shape=(batch_size, *image_shape), dtype=dtype)


def convolved(
    data: Expr,
    name: str,
    channels: int,
    window: int | tuple[int, int],
    stride: int = 1,
    *,
    padded: bool = True,
    groups: int = 1,
    layout: str = "NCHW",
) -> Expr:
    """Convolve, by default with half a window of padding on each side."""
    height, width = (window, window) if isinstance(window, int) else window
    return conv2d(
        data,
        name=name,
        channels=channels,
        kernel_size=(height, width),
        strides=(stride, stride),
        padding=(height // 2, width // 2) if padded else (0, 0),
        groups=groups,
        data_layout=layout,
        kernel_layout=conv_kernel_layout(layout, groups > 1),
    )


def biased(data: Expr, name: str) -> Expr:
    """Add `<name>_bias` to the channels."""
    return nn.bias_add(data, var(f"{name}_bias"))


def activated(data: Expr, name: str, layout: str = "NCHW", **options: Any) -> Expr:
    """Apply a batch norm and a ReLU."""
    return nn.relu(batch_norm_infer(data, name=name, axis=layout.index("C"), **options))


def classified(features: Expr, name: str, classes: int, layout: str = "NCHW") -> Expr:
    """Average each channel over the image, and score each class."""
    return dense_add_bias(nn.batch_flatten(nn.global_avg_pool2d(features, layout)), units=classes, name=name)


def closed(result: Expr) -> Function:
    """Return the function of all the variables that a result uses, with their types inferred."""
    function = Function(free_vars(result), result)
    function.checked_type  # noqa: B018
    return function
