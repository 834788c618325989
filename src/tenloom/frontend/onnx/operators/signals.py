"""Fourier transforms, as products with a matrix: the work is quadratic in the length of one transform."""

import math
from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import Array
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import Size, dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import along, part, reshaped, transposed

MAX_TRANSFORM_LENGTH = 8192


def _fourier_matrix(length: int, given: int, parts: int, inverse: bool, onesided: bool) -> Array:
    """Return what each part of each of `given` samples adds to each part of each result."""
    results = length // 2 + 1 if onesided and not inverse else length
    turns = np.outer(np.arange(given), np.arange(results)) % length
    angles = np.arange(length) * (2 * math.pi / length) * (1 if inverse else -1)
    # At a multiple of a quarter turn one of the two is exactly zero, which rounding would miss.
    cos, sin = (np.where(np.abs(table) < 1e-15, 0, table)[turns] for table in (np.cos(angles), np.sin(angles)))
    matrix = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)][:parts], 1)
    if inverse and onesided:  # Each frequency but the first and the last also stands for its mirror image.
        mirrored = 2 * np.arange(given) % length != 0
        matrix = matrix[..., :1] * (1 + mirrored)[:, None, None, None]
    return matrix / length if inverse else matrix


def _transformed(node: Node, x: relay.Expr, length: int, inverse: bool, onesided: bool) -> relay.Expr:
    """Transform along the last axis but one. The last holds the real part and perhaps the imaginary one."""
    *outer, size, parts = shape_of(x)
    if length < 1 or node.fixed(parts, "last size") not in (1, 2):
        raise ProgramError(f"it cannot transform {length} samples of the shape {list(shape_of(x))}")
    if length > MAX_TRANSFORM_LENGTH:
        raise UnsupportedError(f"its length is {length}, and the limit is {MAX_TRANSFORM_LENGTH}")
    given = node.fixed(node.sizes.least(size, length // 2 + 1 if inverse and onesided else length), "length")
    matrix = _fourier_matrix(length, given, parts, inverse, onesided).astype(dtypes.to_numpy(dtype_of(x)))
    rows = reshaped(part(x, len(outer), 0, given), [node.sizes.product(outer), given * parts])
    product = relay.nn.matmul(rows, relay.Constant(matrix.reshape(given * parts, -1)))
    return reshaped(product, [*outer, *matrix.shape[2:]])


@converter("DFT", widened=True)
def dft(
    node: Node, x: relay.Expr, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> relay.Expr:
    axis, last = node.axis((-2 if node.opset >= 20 else 1) if axis is None else axis, x), rank_of(x) - 1
    if length is None:
        size = node.fixed(shape_of(x)[axis], "length")
        length = 2 * (size - 1) if inverse and onesided else size
    order = [*(each for each in range(last) if each != axis), axis, last]
    result = _transformed(node, transposed(x, order), node.number(length, "length"), bool(inverse), bool(onesided))
    return transposed(result, np.argsort(order).tolist())


@relay.operator("onnx.frames")
def _frames(data: te.Tensor, count: Size, length: int, step: int) -> Any:
    batch, _, parts = data.shape
    return te.compute((batch, count, length, parts), lambda b, f, i, p: data(b, f * step + i, p), "frames")


@converter("STFT", widened=True)
def stft(
    node: Node, x: relay.Expr, step: relay.Expr, window: Any = None, length: Any = None, *, onesided: int = 1
) -> relay.Expr:
    x = reshaped(x, [*shape_of(x), 1]) if rank_of(x) == 2 else x
    size, hop = shape_of(x)[1], node.number(step, "frame step")
    if length is None:
        length = node.fixed(size if window is None else shape_of(window)[0], "frame length")
    width = node.number(length, "frame length")
    node.sizes.require(hop > 0 and size >= width, f"to cut frames of {width}, {hop} apart, from {size} samples")
    frames: relay.Expr = _frames(x, node.sizes.simplify((size - width) // hop + 1), width, hop)
    if window is not None:
        frames = frames * along(node.sizes.conform(window, [width], "the window"), 2, 4)
    return _transformed(node, frames, width, False, bool(onesided))


@converter("MelWeightMatrix")
def mel_weights(node: Node, *inputs: relay.Expr, output_datatype: int = 1) -> Array:
    bands, length, rate, *edges = (node.number(each, "argument") for each in inputs)
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** (np.linspace(low, high, bands + 2, endpoint=False) / 2595) - 1)
    corners, bins = np.floor((length + 1) * hertz / rate), np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    weights: Array = np.where(bins == peak, 1, np.maximum(slopes, 0))
    return weights.astype(dtypes.to_numpy(node.dtype(output_datatype)))
