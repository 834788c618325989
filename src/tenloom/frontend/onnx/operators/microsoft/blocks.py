"""Weights that are quantized in blocks. They stay packed in the compiled model."""

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.narrow import as_computable, bits_of, element_dtype
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.onnx.operators.microsoft.domain import DOMAIN, refuse_inputs
from tenloom.frontend.onnx.operators.microsoft.fused import added
from tenloom.frontend.onnx.operators.quantization import dequantized
from tenloom.frontend.sizes import dtype_of, rank_of, replaced, shape_of
from tenloom.frontend.tensors import along, cast, filled, part, reshaped, scalar_like


def _as_shape(node: Node, value: relay.Expr, shape: list[int], role: str) -> relay.Expr:
    """Older files hold flat vectors."""
    count = node.sizes.product(shape)
    node.sizes.common(node.sizes.product(shape_of(value)), count, f"for {role} {list(shape_of(value))} to be {shape}")
    return relay.Constant(value.numpy().reshape(shape)) if isinstance(value, relay.Constant) else reshaped(value, shape)


@converter("MatMulNBits", domain=DOMAIN)
def matmul(
    node: Node,
    x: relay.Expr,
    weights: relay.Expr,
    scales: relay.Expr,
    zeros: Any = None,
    g_idx: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # The least accuracy that is allowed. Sums are in float32, which is the most.
    weight_prepacked: int = 0,
) -> relay.Expr:
    refuse_inputs(g_idx=g_idx)
    node.choice("bits", bits, 2, 4, 8)
    node.choice("weight_prepacked", weight_prepacked, 0)
    blocks, x = -(-K // block_size), node.sizes.conform(x, [*shape_of(x)[:-1], K], "its input")
    if 0 in shape_of(weights):
        return added(node, filled([*shape_of(x)[:-1], N], dtype_of(x), 0), bias)
    if zeros is None:
        zeros = relay.const(1 << bits - 1, "uint8")
    elif dtype_of(zeros) == "uint8":
        zeros = _unpacked(_as_shape(node, zeros, [N, -(-blocks * bits // 8)], "the zero points"), bits, blocks)
    else:
        zeros = _as_shape(node, zeros, [N, blocks], "the zero points")
    values = _unpacked(_as_shape(node, weights, [N, blocks * block_size * bits // 8], "the weights"), bits, K)
    real = dequantized(node, values, bits, _as_shape(node, scales, [N, blocks], "the scales"), zeros, 1, block_size)
    return added(node, cast(relay.nn.dense(cast(x, "float32"), real), dtype_of(x)), bias)


def _unpacked(packed: relay.Expr, bits: int, count: int) -> relay.Expr:
    if not isinstance(packed, relay.Constant):
        return relay.qnn.unpack_bits(packed, bits, count)
    fields = [packed.numpy() >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return relay.Constant(np.stack(fields, -1).reshape(len(fields[0]), -1)[:, :count])


def _gathered_nibbles(data: Any, indices: relay.Expr, axis: int) -> relay.Expr:
    """Take bit patterns from a table. A constant one of 4 bits is stored two to a byte, if its rows are taken whole."""
    if not isinstance(data, np.ndarray) or dtypes.NARROW_BITS[data.dtype.name] != 4 or axis == data.ndim - 1:
        return relay.take(bits_of(data), indices, axis)
    patterns = data.view(np.uint8)
    packed = patterns[..., ::2] & 15
    packed[..., : data.shape[-1] // 2] |= patterns[..., 1::2] << 4
    return relay.qnn.unpack_bits(relay.take(relay.Constant(packed), indices, axis), 4, data.shape[-1])


@converter("GatherBlockQuantized", domain=DOMAIN, any_value=True)
def gather(
    node: Node,
    data: Any,
    indices: relay.Expr,
    scales: relay.Expr,
    zeros: Any = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> relay.Expr:
    dtype, shape = element_dtype(data), shape_of(bits_of(data))
    node.choice("data's dtype", dtype, "uint8", *dtypes.NARROW_BITS)
    axis, blocked = (node.axis(each, bits_of(data)) for each in (gather_axis, quantize_axis))
    size, last = scalar_like(indices, node.fixed(shape[axis], "size")), len(shape) - 1
    inside = relay.logical_and(indices >= -size, indices < size)
    indices = relay.where(indices < scalar_like(indices, 0), indices + size, indices)
    if dtype == "uint8":
        node.choice("bits", bits, 2, 4, 8)
        if bits < 8 and (axis == last or blocked != last):
            raise ProgramError("bytes are packed along the last axis, so it must be quantized and not gathered")
        shape = replaced(shape, last, shape[last] * 8 // bits)
        values = relay.take(data, indices, axis)
        values = relay.qnn.unpack_bits(values, bits, shape[last]) if bits < 8 else values
        if zeros is not None and bits < 8:
            packed = node.sizes.conform(zeros, [*shape[:last], -(-shape_of(scales)[last] * bits // 8)], "zero points")
            zeros = relay.qnn.unpack_bits(packed, bits, shape_of(scales)[last])
    else:
        values = relay.decode_narrow(_gathered_nibbles(data, indices, axis), dtype)
    block = block_size or shape[blocked]

    def spread(parameter: relay.Expr, role: str) -> relay.Expr:
        """Return the scale or the zero point of each value."""
        full = replaced(shape, blocked, -(-shape[blocked] // block))
        needed = [1 if own == 1 and n != blocked else full[n] for n, own in enumerate(shape_of(parameter))]
        parameter = node.sizes.conform(parameter, needed if len(needed) == len(full) else full, role)
        if blocked == axis:
            return cast(relay.take(parameter, indices / scalar_like(indices, block), axis), "float32")
        moved = blocked + (rank_of(indices) - 1) * (blocked > axis)
        return cast(
            part(relay.repeat(relay.take(parameter, indices, axis), block, moved), moved, 0, shape[blocked]), "float32"
        )

    real = cast(values, "float32")
    if zeros is not None or dtype == "uint8":
        real -= scalar_like(real, 1 << bits - 1) if zeros is None else spread(as_computable(zeros), "zero points")
    real = relay.where(along(inside, axis, rank_of(real)), real * spread(scales, "scales"), scalar_like(real, 0))
    return cast(real, dtype_of(scales))
