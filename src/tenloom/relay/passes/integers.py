"""Computes in integers what a graph writes as float operators between `dequantize` and `quantize`.

Each rule moves a `dequantize` from before an operator to after it, until it meets a `quantize` and both go.
What no rule knows stays in floats, and is still right.
"""

import contextlib
import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from tenloom import te, topi
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import Load, constant_value
from tenloom.relay import op, qnn
from tenloom.relay.expr import Call, Constant, Expr, Function, Tuple
from tenloom.relay.inference import instance_of
from tenloom.relay.operator import operator
from tenloom.relay.passes.tables import as_lookup
from tenloom.relay.patterns import Pattern, pattern_of, permutation_of
from tenloom.relay.qnn import Encoding, Quantized
from tenloom.relay.types import TensorType
from tenloom.relay.visit import rewrite
from tenloom.te.tensor import post_order
from tenloom.topi.nn.pooling import window_sums
from tenloom.topi.qnn.scaling import Limits, limits_of, stored
from tenloom.topi.stages import combined, define

# The sums and the bias must each stay below this, so that int32 holds their total.
_HALF_OF_INT32 = 2**30
# A bias counts as being at the scale of the sums if float32 could hardly tell the two apart.
_SAME_SCALE = 1e-6
# With a greater ratio of scales, rounding a sum's offset to float32 would lose more than a small part of a step.
_LARGEST_FACTOR = 1024


@operator("qnn.add_float32")
def _add_float32(
    lhs: te.Tensor, rhs: te.Tensor, factors: tuple[float, float], offset: float, out_dtype: str, limits: Limits
) -> Any:
    """Add two tensors of integers, each times a factor, and an offset. Round ties to even, and saturate."""

    def element(a: Any, b: Any) -> Any:
        total = te.fma(a.astype("float32"), factors[0], te.fma(b.astype("float32"), factors[1], offset))
        return stored(te.round(total), 0, out_dtype, limits_of("add", out_dtype, limits))

    return combined("add", element, lhs, rhs)


@operator("qnn.window_mean")
def _window_mean(
    data: te.Tensor, scale: float, zero_point: int, window: tuple[Any, ...], ceil_mode: bool, layout: str
) -> Any:
    """Return the real average of each window, from the sum of its integers. Padding does not count."""
    total, counted = window_sums(data, window, ceil_mode, layout)

    def average(at: Any) -> Any:
        count = ops.as_data(ops.cast("int32", counted(at)), "int32")
        return (total(*at) - count * zero_point).astype("float32") * scale / count.astype("float32")

    return define(total.shape, average, "pool_avg")


@operator("qnn.sum")
def _sum(data: te.Tensor, axis: Any, keepdims: bool) -> te.Tensor:
    """Add up integers in int32. As one call, the conversion stays out of the layer before."""
    return topi.sum(data.astype("int32"), axis, keepdims)


def _parameters(call: Call) -> dict[str, Any] | None:
    """Return a call's attributes, and its operands after the first as arrays, unless one of those is no constant."""
    names, rest = call.op._inputs(call.attrs)[1:], call.args[1:]
    arrays = [each._array for each in rest if isinstance(each, Constant)]
    return {**call.attrs, **dict(zip(names, arrays, strict=True))} if len(arrays) == len(rest) else None


def _behind(value: Expr, bits: int | None = None) -> Quantized | None:
    """Return the integers of which a value is the `dequantize`, if they have some width."""
    given = _parameters(value) if isinstance(value, Call) and value.op.name == "qnn.dequantize" else None
    if given is None or bits not in (None, dtypes.BITS[value._operands[0].checked_type.dtype]):
        return None
    return Quantized(value._operands[0], given["scale"], given["zero_point"])


def _has_one_scale(x: Quantized) -> bool:
    return not x.scale.ndim and not x.zero_point.ndim


def _reach(x: Quantized) -> int:
    """Return the greatest distance of a value from the zero point."""
    low, high = dtypes.integer_range(x.dtype)
    return int(max(high - x.zero_point.min(), x.zero_point.max() - low))


def _terms_in(call: Call) -> int | None:
    """Return how many terms each of a call's sums has, unless that is symbolic."""
    stages = [each for each in post_order([instance_of(call).outputs[0].op]) if isinstance(each, te.ComputeOp)]
    return constant_value(ops.product(span.extent for each in stages for span in each.formula.spans.values()))


def _sums_fit(call: Call, *factors: Quantized) -> bool:
    """Tell whether a call's sums of products of some integers certainly fit int32, with room for a bias."""
    count = _terms_in(call)
    return count is not None and count * math.prod(map(_reach, factors)) < _HALF_OF_INT32


def _product(call: Call) -> Quantized | None:
    data, weight = (_behind(each, 8) for each in call.args)
    attrs, name = call.attrs, call.op.name
    if data is None or weight is None or attrs.get("out_layout") or call.checked_type.dtype != "float32":
        return None
    if not _sums_fit(call, data, weight):
        return None
    if name == "nn.dense":
        return qnn.dense(data, weight)
    if name in ("nn.matmul", "nn.batch_matmul"):
        return qnn.matmul(data, weight, attrs.transpose_a, attrs.transpose_b)
    layouts = attrs.groups, attrs.data_layout, attrs.kernel_layout
    if name.endswith("transpose"):
        window = attrs.strides, attrs.padding, attrs.output_padding, attrs.dilation
        return qnn.conv_transpose(data, weight, None, *window, *layouts)
    return qnn.conv(data, weight, None, attrs.strides, attrs.padding, attrs.dilation, *layouts)


def _along(vector: Any, axis: int, data: Expr) -> Any:
    rank = len(data.checked_type.shape)
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank)) if vector.ndim else vector


def _biased(call: Call, bounded: Container[Expr]) -> Quantized | None:
    """Add a constant to `bounded` sums that have its scale. It joins any that makes up for a zero point."""
    sums, bias = (_behind(each, 32) for each in call.args)
    if sums is None or bias is None or sums.values not in bounded or not isinstance(bias.values, Constant):
        return None
    amounts, scale, values = bias.values._array - bias.zero_point, bias.scale, sums.values
    earlier = 0
    if call.op.name == "nn.bias_add":
        amounts, scale = (_along(each, call.attrs.axis, values) for each in (amounts, scale))
    if isinstance(values, Call) and values.op.name == "nn.bias_add" and isinstance(values.args[1], Constant):
        earlier = _along(values.args[1]._array, values.attrs.axis, values)
        values = values.args[0]
    if np.abs(amounts).max(initial=0) >= _HALF_OF_INT32:
        return None
    if not np.allclose(scale, sums.scale, rtol=_SAME_SCALE, atol=0):
        return None
    return sums._like(values + Constant(np.asarray(amounts + earlier).astype("int32")))


def _mean(call: Call) -> Quantized | None:
    data, attrs = _behind(call.args[0], 8), call.attrs
    if data is None or not _has_one_scale(data) or attrs.get("out_layout"):
        return None
    if call.op.name == "mean" and not attrs.exclude:
        sums = _sum(data.values, attrs.axis, attrs.keepdims)
    elif attrs.get("layout") in ("NCHW", "NHWC"):
        sums = _sum(data.values, [attrs.layout.index(axis) for axis in "HW"], True)
    else:
        return None
    count = _terms_in(call)
    if not count or not _sums_fit(call, data):
        return None
    return Quantized(sums - Constant(np.array(count * data.zero_point, "int32")), data.scale / count)


def _moved(call: Call) -> Quantized | None:
    """Move integers, or choose among them, in the place of their real values."""
    data, instance = _behind(call.args[0]), instance_of(call)
    if data is None:
        return None
    stage = instance.outputs[0].op
    value = stage.formula.values[0] if isinstance(stage, te.ComputeOp) and not stage.reduce_axis else None
    copies = stage is instance.inputs[0].op or (isinstance(value, Load) and value.source is instance.inputs[0])
    if not copies and call.op.name not in _MAXIMA:
        return None
    values = Call(call.op, [data.values, *call.args[1:]], call.attrs)
    if values.checked_type.dtype != data.dtype:
        return None
    if _has_one_scale(data):
        return data._like(values)
    if pattern_of(call) is not Pattern.TRANSPOSITION:
        return None
    order = permutation_of(call)
    scale, zero = (np.array(each, ndmin=len(order)).transpose(order) for each in (data.scale, data.zero_point))
    return Quantized(values, scale, zero)


def _pooled(call: Call) -> Expr:
    data, attrs = _behind(call.args[0], 8), call.attrs
    counts_padding = attrs.count_include_pad and np.any(attrs.padding)
    if data is None or not _has_one_scale(data) or attrs.out_layout or counts_padding or not _sums_fit(call, data):
        return call
    window = attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding
    return _window_mean(data.values, float(data.scale), int(data.zero_point), window, attrs.ceil_mode, attrs.layout)


def _without_clipping(value: Expr, to: Encoding) -> tuple[Expr, Encoding]:
    """Turn the clipping of real values into the limits of their integers."""
    while isinstance(value, Call) and value.op.name in ("nn.relu", "clip") and len(value.args) == 1:
        ends = np.array([value.attrs.get("a_min", 0), value.attrs.get("a_max", np.inf)], "float32")
        if to.scale.ndim or to.zero_point.ndim or not ends[0] <= ends[1]:
            break
        with np.errstate(over="ignore"):
            quantized = np.rint(ends / np.float32(to.scale)) + to.zero_point
        low, high = quantized.clip(*to.limits or dtypes.integer_range(to.dtype))
        value, to = value.args[0], Encoding(to.scale, to.zero_point, to.dtype, (low, high))
    return value, to


def _quantized(call: Call) -> Expr:
    given = _parameters(call)
    if given is None or given["rounding"] != "even" or dtypes.BITS[given["out_dtype"]] > 16:
        return call
    to = Encoding(given["scale"], given["zero_point"], given["out_dtype"], given["limits"])
    value, to = _without_clipping(call.args[0], to)
    source = _behind(value)
    if source is not None and source.dtype == "int32":
        return qnn.requantize(source, to, "float32").values
    if to.scale.ndim or to.zero_point.ndim:
        return call
    own = to.dtype, float(to.scale), int(to.zero_point)
    if source is not None and _has_one_scale(source) and (source.dtype, *source._per_tensor("quantize")) == own:
        return source.values if to.limits is None else op.clip(source.values, *to.limits)
    if (lookup := as_lookup(call)) is not None:
        return lookup
    if isinstance(value, Call) and value.op.name == "concatenate" and isinstance(value.args[0], Tuple):
        parts = [qnn.quantize(each, to, "even").values for each in value.args[0].fields]
        return Call(value.op, [Tuple(_rule(each, set()) for each in parts)], value.attrs)
    terms = [_behind(each, 8) for each in value.args] if isinstance(value, Call) and value.op.name == "add" else []
    a, b = terms or (None, None)
    if a is None or b is None or not _has_one_scale(a) or not _has_one_scale(b):
        return call
    factors = np.array([a.scale, b.scale], "float32") / np.float32(to.scale)
    if not factors.max() <= _LARGEST_FACTOR:
        return call
    offset = np.float32(to.zero_point) - (factors * np.array([a.zero_point, b.zero_point], "float32")).sum()
    return _add_float32(a.values, b.values, factors.tolist(), float(offset), to.dtype, to.limits)


_MAXIMA = ("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d", "nn.global_max_pool2d")
_RULES: dict[str, Callable[[Call], Expr | Quantized | None]] = {
    **{f"nn.conv{rank}d{kind}": _product for rank in (1, 2, 3) for kind in ("", "_transpose")},
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), _product),
    **dict.fromkeys(("mean", "nn.global_avg_pool2d"), _mean),
    **{f"nn.avg_pool{rank}d": _pooled for rank in (1, 2, 3)},
    "qnn.quantize": _quantized,
}


def _rule(node: Expr, bounded: set[Expr]) -> Expr:
    """`bounded` gathers the sums that are known to leave room for a bias."""
    if isinstance(node, Call) and node.args and isinstance(node.checked_type, TensorType):
        # Integers cannot do all that floats can: a scale may vary along a sum, say.
        with contextlib.suppress(ProgramError):
            rule = _RULES.get(node.op.name, _moved)
            result = _biased(node, bounded) if node.op.name in ("add", "nn.bias_add") else rule(node)
            if rule is _product and isinstance(result, Quantized):
                bounded.add(result.values)
            return qnn.dequantize(result) if isinstance(result, Quantized) else node if result is None else result
    return node


def compute_in_integers(function: Function) -> Function:
    """Run the pass."""
    bounded: set[Expr] = set()
    result: Function = rewrite(function, lambda node, original: _rule(node, bounded))
    return result
