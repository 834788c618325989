"""Activations, normalisations, and the layers that only move elements."""

from collections.abc import Mapping
from typing import Any

from tenloom import topi
from tenloom.relay.expr import Attributes
from tenloom.relay.op.defining import from_topi, need_one_dtype, shaped_by
from tenloom.relay.operator import Operator, WeightShapes, operator
from tenloom.relay.types import TensorType
from tenloom.te import Tensor
from tenloom.topi.sizes import is_sequence, refuse

__all__ = [
    "attention",
    "batch_flatten",
    "batch_norm",
    "batch_to_space_nd",
    "bias_add",
    "col2im",
    "depth_to_space",
    "dilate",
    "dropout",
    "elu",
    "extend_cache",
    "gelu",
    "group_norm",
    "gru",
    "hard_sigmoid",
    "hard_swish",
    "instance_norm",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "lrn",
    "lstm",
    "mirror_pad",
    "mish",
    "nll_loss",
    "pad",
    "prelu",
    "relu",
    "rms_norm",
    "rnn",
    "rotary_embedding",
    "selu",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "space_to_batch_nd",
    "space_to_depth",
    "update_cache",
    "upsampling",
    "upsampling3d",
]  # fmt: skip


def _plain(name: str) -> Operator:
    return from_topi(f"nn.{name}", getattr(topi.nn, name), "data")


relu = _plain("relu")
elu = _plain("elu")
selu = _plain("selu")
gelu = _plain("gelu")
silu = _plain("silu")
mish = _plain("mish")
softplus = _plain("softplus")
softsign = _plain("softsign")
hard_sigmoid = _plain("hard_sigmoid")
hard_swish = _plain("hard_swish")
softmax = _plain("softmax")
log_softmax = _plain("log_softmax")
l2_normalize = _plain("l2_normalize")
depth_to_space = _plain("depth_to_space")
space_to_depth = _plain("space_to_depth")
nll_loss = from_topi("nn.nll_loss", topi.nn.nll_loss)
attention = from_topi("nn.attention", topi.nn.attention)
rotary_embedding = _plain("rotary_embedding")
extend_cache = from_topi("nn.extend_cache", topi.nn.extend_cache)
update_cache = from_topi("nn.update_cache", topi.nn.update_cache)
rnn = from_topi("nn.rnn", topi.nn.rnn)
gru = from_topi("nn.gru", topi.nn.gru)
lstm = from_topi("nn.lstm", topi.nn.lstm)
col2im = from_topi("nn.col2im", topi.nn.col2im)
batch_flatten = from_topi("nn.batch_flatten", topi.nn.flatten)


def _along_axis(*names: str) -> WeightShapes:
    """Return the rule that some parameters lie along the axis, or the axes, in the attribute `axis`."""

    def rule(data: TensorType, attrs: Attributes) -> Mapping[str, Any]:
        axes, rank = attrs.axis if is_sequence(attrs.axis) else [attrs.axis], len(data.shape)
        shape = [size for axis, size in enumerate(data.shape) if axis in axes or axis - rank in axes]
        return dict.fromkeys(names, shape)

    return rule


@operator("nn.leaky_relu")
def leaky_relu(data: Tensor, alpha: float = 0.01) -> Tensor:
    """Multiply the negative elements by `alpha`."""
    return topi.nn.leaky_relu(data, alpha)


@operator("nn.prelu", _along_axis("alpha"))
def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    """Multiply the negative elements by a slope that varies along one axis."""
    return topi.nn.prelu(data, alpha, axis)


@operator("nn.bias_add", _along_axis("bias"))
def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    """Add a vector along one axis."""
    need_one_dtype("bias_add", data, bias)
    return topi.nn.bias_add(data, bias, axis)


@operator("nn.dropout")
def dropout(data: Tensor, rate: float = 0.5) -> Tensor:
    """Return the data. Graphs are for inference, in which nothing is dropped."""
    if not 0 <= rate <= 1:
        raise refuse("dropout", f"the rate must be from 0 to 1, but is {rate}")
    return topi.identity(data)


@operator("nn.batch_norm", _along_axis("gamma", "beta", "moving_mean", "moving_var"))
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> list[Tensor]:
    """Standardise each channel by fixed statistics. Returns the result, the mean and the variance."""
    return topi.nn.batch_norm(data, gamma, beta, moving_mean, moving_var, axis, epsilon, center, scale)


def _affine(
    gamma: Tensor | None, beta: Tensor | None, center: bool, scale: bool
) -> tuple[Tensor | None, Tensor | None]:
    return gamma if scale else None, beta if center else None


@operator("nn.layer_norm", _along_axis("gamma", "beta"))
def layer_norm(
    data: Tensor, gamma: Any, beta: Any, axis: Any = -1, epsilon: float = 1e-5, center: bool = True, scale: bool = True
) -> Tensor:
    """Standardise along one axis or several, along which `gamma` and `beta` lie. Either may be None."""
    return topi.nn.layer_norm(data, *_affine(gamma, beta, center, scale), axis, epsilon)


@operator("nn.rms_norm", _along_axis("weight"))
def rms_norm(data: Tensor, weight: Any, axis: Any = -1, epsilon: float = 1e-5) -> Tensor:
    """Divide by the root mean square along one axis or several, along which `weight` lies. It may be None."""
    return topi.nn.rms_norm(data, weight, axis, epsilon)


@operator("nn.instance_norm", _along_axis("gamma", "beta"))
def instance_norm(
    data: Tensor, gamma: Any, beta: Any, axis: int = 1, epsilon: float = 1e-5, center: bool = True, scale: bool = True
) -> Tensor:
    """Standardise each channel of each batch entry. `axis` is that of the channels."""
    return topi.nn.instance_norm(data, *_affine(gamma, beta, center, scale), None, epsilon, axis)


@operator("nn.group_norm", _along_axis("gamma", "beta"))
def group_norm(
    data: Tensor,
    gamma: Any,
    beta: Any,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Standardise each group of channels of each batch entry. `axis` is that of the channels."""
    return topi.nn.group_norm(data, *_affine(gamma, beta, center, scale), num_groups, axis, None, epsilon)


@operator("nn.lrn")
def lrn(data: Tensor, size: int = 5, axis: int = 1, bias: float = 2, alpha: float = 1e-5, beta: float = 0.75) -> Tensor:
    """Divide by (bias + alpha * the mean square of `size` neighbours along an axis) to the power beta."""
    return topi.nn.lrn(data, size, axis, alpha, beta, bias)


def _sides(name: str, pairs: Any) -> tuple[list[Any], list[Any]]:
    if not is_sequence(pairs) or not all(is_sequence(pair) and len(pair) == 2 for pair in pairs):
        raise refuse(name, f"{pairs} must be a pair, before and after, for each axis")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


@shaped_by("nn.pad", "pad_width")
def pad(data: Tensor, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Tensor:
    """Add elements before and after each axis, in one of NumPy's modes, or remove them where an amount is negative."""
    return topi.nn.pad(data, *_sides("pad", pad_width), pad_value, "T_pad", pad_mode)


@shaped_by("nn.mirror_pad", "pad_width")
def mirror_pad(data: Tensor, pad_width: Any, mode: str = "SYMMETRIC") -> Tensor:
    """Pad with a mirror image, which repeats the edge ("SYMMETRIC") or does not ("REFLECT")."""
    return topi.nn.mirror_pad(data, *_sides("mirror_pad", pad_width), mode)


@operator("nn.dilate")
def dilate(data: Tensor, strides: Any, dilation_value: Any = 0.0) -> Tensor:
    """Spread the elements a stride apart along each axis, with `dilation_value` between them."""
    return topi.nn.dilate(data, strides, dilation_value)


@shaped_by("nn.space_to_batch_nd", "block_shape", "paddings")
def space_to_batch_nd(data: Tensor, block_shape: Any, paddings: Any, pad_value: Any = 0) -> Tensor:
    """Pad the axes after the batch, and make a batch entry of each place in a block."""
    return topi.nn.space_to_batch_nd(data, block_shape, *_sides("space_to_batch_nd", paddings), pad_value)


@shaped_by("nn.batch_to_space_nd", "block_shape", "crops")
def batch_to_space_nd(data: Tensor, block_shape: Any, crops: Any) -> Tensor:
    """Interleave batch entries into blocks of space, and crop."""
    return topi.nn.batch_to_space_nd(data, block_shape, *_sides("batch_to_space_nd", crops))


upsampling = from_topi("nn.upsampling", topi.nn.upsampling, static="scale_h scale_w")
upsampling3d = from_topi("nn.upsampling3d", topi.nn.upsampling3d, static="scale_d scale_h scale_w")
