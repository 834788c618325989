"""Fourier transforms and the mel scale."""

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.folding import Array
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import rank_of, shape_of
from tenloom.frontend.tensors import reshaped, transposed


def _with_parts(node: Node, x: relay.Expr) -> relay.Expr:
    node.fixed(shape_of(x)[-1], "last size")
    return x


@converter("DFT")
def dft(
    node: Node, x: relay.Expr, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> relay.Expr:
    axis, last = node.axis((-2 if node.opset >= 20 else 1) if axis is None else axis, x), rank_of(x) - 1
    if length is None:
        node.fixed(shape_of(x)[axis], "length")
    order = [*(each for each in range(last) if each != axis), axis, last]
    length = None if length is None else node.number(length, "length")
    result = relay.dft(transposed(_with_parts(node, x), order), length, bool(inverse), bool(onesided))
    return transposed(result, np.argsort(order).tolist())


@converter("STFT")
def stft(
    node: Node, x: relay.Expr, step: relay.Expr, window: Any = None, length: Any = None, *, onesided: int = 1
) -> relay.Expr:
    x = reshaped(x, [*shape_of(x), 1]) if rank_of(x) == 2 else _with_parts(node, x)
    size, hop = shape_of(x)[1], node.number(step, "frame step")
    if length is None:
        length = node.fixed(size if window is None else shape_of(window)[0], "frame length")
    width = node.number(length, "frame length")
    node.sizes.require(hop > 0 and size >= width, f"to cut frames of {width}, {hop} apart, from {size} samples")
    window = None if window is None else node.sizes.conform(window, [width], "the window")
    return relay.stft(x, width, hop, window, bool(onesided))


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
