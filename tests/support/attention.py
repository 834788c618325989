"""Attention's operands, and its result by NumPy in float64."""

import numpy as np

from tenloom import te, topi


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def expected(q, k, v, mask=0.0, cap=0.0, sinks=None):
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], 1).astype("float64") for each in (k, v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    scores = np.tanh(scores / cap) * cap if cap else scores
    scores = (scores.astype("float32") + np.float32(mask)).astype("float64")
    with np.errstate(invalid="ignore"):
        top = scores.max(3, keepdims=True)
        powers = np.exp(scores - top)
        total = powers.sum(3, keepdims=True) + (0 if sinks is None else np.exp(sinks[:, None, None] - top))
        return powers / total @ v


def operands(queries, keys, heads=6, shared=2, features=20, channels=24, batch=2):
    shapes = (heads, queries, features), (shared, keys, features), (shared, keys, channels)
    return [normal(batch, *shape) + n / 9 for n, shape in enumerate(shapes)]


def causal(queries, keys, hidden):
    mask = np.where(np.arange(keys) <= np.arange(queries)[:, None] + keys - queries, 0, hidden)
    return np.broadcast_to(mask.astype("float32"), (2, 1, queries, keys)).copy()


def program(queries, keys, features=20, channels=24, batch=2, heads=6, shared=2):
    shapes = (heads, queries, features), (shared, keys, features), (shared, keys, channels), (1, queries, keys)
    inputs = [te.placeholder((batch, *shape), name=name) for shape, name in zip(shapes, "qkvm", strict=True)]
    return [*inputs, topi.nn.attention(*inputs)]


def run(kernel, *inputs):
    out = np.full((*inputs[0].shape[:3], inputs[2].shape[3]), 12345, "float32")
    kernel(*inputs, out)
    return out
