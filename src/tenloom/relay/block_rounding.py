"""Rounds weights to integers in blocks, each with the bfloat16 scale that leaves the least squared error."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom import te
from tenloom.auto.structure import ceildiv, even_block
from tenloom.base import dtypes
from tenloom.base.context import PassContext
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.relay.evaluate import compiled
from tenloom.relay.narrow import Array, Blocks
from tenloom.te.narrow.norms import SMALLEST_NORMAL

# With its scale, a weight takes 8.25 or 4.5 bits.
BLOCK_SIZES = {8: 64, 4: 32}
_BLOCKS_AT_ONCE, _CANDIDATES = 4096, 16
# A block's greatest weight is tried this far inside and outside the least integer, which has no opposite.
_REACH = {8: (6, 0.4), 4: (1.2, 1.2)}


@functools.cache
def _kernel(bits: int, size: int) -> Callable[[Sequence[Array]], list[Array]]:
    middle, (inside, outside) = 1 << bits - 1, _REACH[bits]
    weights, rows = te.placeholder((_BLOCKS_AT_ONCE, size), name="weights"), (_BLOCKS_AT_ONCE,)

    def over_block(reducer: Callable[..., Any], term: Callable[[Any], Expr], extent: int = size) -> Any:
        return reducer(term(k := te.reduce_axis((0, extent), "k")), axis=k)

    def candidate(b: Expr, c: Expr) -> Expr:
        peak = te.if_then_else(highs[b] > -lows[b], highs[b], lows[b])
        steps = c.astype("float32") * ((inside + outside) / (_CANDIDATES - 1)) + (middle - inside)
        scale = (-peak / steps).astype("bfloat16").astype("float32")
        return ops.conditional("select", abs(scale) < SMALLEST_NORMAL, 0.0, scale)

    def rounded(ratio: Expr) -> Any:
        return te.min(te.max(te.nearbyint(ratio), -middle), middle - 1)

    def squared_error(b: Expr, c: Expr, k: Expr) -> Any:
        ratio = weights[b, k] * inverses[b, c]
        return (ratio - rounded(ratio)) * (ratio - rounded(ratio))

    def rank(b: Expr, c: Expr) -> Any:
        """The error's leading bits, and then the candidate's number."""
        step = scales[b, c] * inverses[b, 0]
        return ops.reinterpret("int32", errors[b, c] * step * step) & -_CANDIDATES | c.astype("int32")

    def value(b: Expr, k: Expr) -> Any:
        return (rounded(weights[b, k] * chosen[1][b]).astype("int32") + middle).astype("uint8")

    lows, highs = (te.compute(rows, lambda b, f=f: over_block(f, lambda k: weights[b, k])) for f in (te.min, te.max))
    scales = te.compute((*rows, _CANDIDATES), candidate, "scales")
    inverses = te.compute(scales.shape, lambda b, c: te.if_then_else(scales[b, c] == 0, 0.0, 1 / scales[b, c]))
    errors = te.compute(scales.shape, lambda b, c: over_block(te.sum, lambda k: squared_error(b, c, k)), "errors")
    best = te.compute(rows, lambda b: over_block(te.min, lambda c: rank(b, c), _CANDIDATES), "best")
    chosen = [te.compute(rows, lambda b, t=t: t[b, best[b] & _CANDIDATES - 1]) for t in (scales, inverses)]
    outputs = [te.compute(weights.shape, value, "values"), te.compute(rows, lambda b: chosen[0][b].astype("bfloat16"))]
    with PassContext():
        return compiled(outputs, [weights])


def in_blocks(array: Array, axis: int, bits: int) -> Blocks:
    """Round finite weights, in blocks along an axis."""
    rows, per_word = np.moveaxis(array, axis, -1), 32 // bits
    length = rows.shape[-1]
    size = ceildiv(even_block(length, BLOCK_SIZES[bits]), per_word) * per_word
    padded = np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, -length % size)]) if length % size else rows
    blocks, kernel = padded.reshape(-1, size), _kernel(bits, size)
    values, scales = np.empty(blocks.shape, "uint8"), np.empty(len(blocks), dtypes.to_numpy("bfloat16"))
    part = np.zeros((_BLOCKS_AT_ONCE, size), "float32")
    for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
        count = min(_BLOCKS_AT_ONCE, len(blocks) - start)
        part[:count] = blocks[start : start + count]
        for whole, own in zip((values, scales), kernel([part]), strict=True):
            whole[start : start + count] = own[:count]
    values, scales = values.reshape(padded.shape)[..., :length], scales.reshape(*rows.shape[:-1], -1)
    sizes = [size if at == axis else 1 for at in range(array.ndim)]
    return Blocks(np.moveaxis(values, -1, axis), bits, sizes, np.moveaxis(scales, -1, axis))
