"""The programs that `tenloom bench` times, written as a user would write them."""

from typing import Any

from tenloom import te
from tenloom.te import Tensor

LAYER_NORM_EPSILON = 1e-5


def matmul(m: Any, n: Any, depth: Any, *, batch: int | None = None, transposed: bool = False) -> list[Tensor]:
    """C = A @ B, with B stored as (n, depth) if `transposed`."""
    leading = () if batch is None else (batch,)
    A = te.placeholder((*leading, m, depth), name="A")
    B = te.placeholder((*leading, n, depth) if transposed else (*leading, depth, n), name="B")
    k = te.reduce_axis((0, depth), "k")

    def element(*at: Any) -> Any:
        *b, i, j = at
        return te.sum(A(*b, i, k) * (B(*b, j, k) if transposed else B(*b, k, j)), axis=k)

    return [A, B, te.compute((*leading, m, n), element, name="C")]


def conv2d(
    shape: tuple[int, ...], filters: int, size: int, stride: int = 1, *, depthwise: bool = False
) -> list[Tensor]:
    """A convolution in NCHW, padded by half its window, then a bias and a ReLU."""
    batch, channels, height, width = shape
    pad = size // 2
    X = te.placeholder(shape, name="X")
    W = te.placeholder((filters, 1 if depthwise else channels, size, size), name="W")
    bias = te.placeholder((filters,), name="bias")

    def padded_element(n: Any, c: Any, y: Any, x: Any) -> Any:
        inside = te.all(y >= pad, y < height + pad, x >= pad, x < width + pad)
        return te.if_then_else(inside, X[n, c, y - pad, x - pad], 0.0)

    padded = (
        te.compute((batch, channels, height + 2 * pad, width + 2 * pad), padded_element, name="padded") if pad else X
    )
    c, ry, rx = te.reduce_axis((0, W.shape[1]), "c"), te.reduce_axis((0, size), "ry"), te.reduce_axis((0, size), "rx")

    def conv_element(n: Any, f: Any, y: Any, x: Any) -> Any:
        return te.sum(
            padded[n, f if depthwise else c, y * stride + ry, x * stride + rx] * W[f, c, ry, rx], axis=[c, ry, rx]
        )

    result = (batch, filters, *((extent + 2 * pad - size) // stride + 1 for extent in (height, width)))
    conv = te.compute(result, conv_element, name="conv")
    return [X, W, bias, te.compute(result, lambda n, f, y, x: te.max(conv[n, f, y, x] + bias[f], 0.0), name="Y")]


def softmax(rows: Any, columns: Any) -> list[Tensor]:
    """Softmax along each row."""
    X = te.placeholder((rows, columns), name="X")
    k = te.reduce_axis((0, columns), "k")
    peak = te.compute((rows,), lambda i: te.max(X[i, k], axis=k), name="peak")
    weight = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - peak[i]), name="weight")
    total = te.compute((rows,), lambda i: te.sum(weight[i, k], axis=k), name="total")
    return [X, te.compute(X.shape, lambda i, j: weight[i, j] / total[i], name="Y")]


def layer_norm(rows: Any, columns: Any) -> list[Tensor]:
    """Layer normalization along each row, in two passes."""
    X = te.placeholder((rows, columns), name="X")
    gain, bias = te.placeholder((columns,), name="gain"), te.placeholder((columns,), name="bias")
    k = te.reduce_axis((0, columns), "k")
    total = te.compute((rows,), lambda i: te.sum(X[i, k], axis=k), name="total")
    centred = te.compute(X.shape, lambda i, j: X[i, j] - total[i] / columns, name="centred")
    squares = te.compute((rows,), lambda i: te.sum(centred[i, k] * centred[i, k], axis=k), name="squares")
    scale = te.compute((rows,), lambda i: te.rsqrt(squares[i] / columns + LAYER_NORM_EPSILON), name="scale")
    return [X, gain, bias, te.compute(X.shape, lambda i, j: centred[i, j] * scale[i] * gain[j] + bias[j], name="Y")]
