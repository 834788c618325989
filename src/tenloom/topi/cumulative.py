"""Cumulative sums, cumulative products and other scans."""

import operator
from collections.abc import Callable
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, positions
from tenloom.topi.sizes import as_size, axis_of, ceildiv, is_below, least, volume
from tenloom.topi.stages import Position, converted, result_dtype, scalar, working_dtype
from tenloom.topi.transform import reshape

__all__ = ["cumprod", "cumsum", "scanop"]

# A float32 sum is taken in blocks, and in blocks of blocks, so that small terms are not lost to a large sum.
_BLOCK = 512
_SPANS = (_BLOCK, _BLOCK**2)


def scanop(
    data: Tensor,
    binop: Callable[[Expr, Expr], Expr],
    identity_value: Any,
    op_name: str = "scan",
    axis: Any = None,
    dtype: Any = None,
    exclusive: bool | None = False,
    reverse: bool = False,
) -> Tensor:
    """Accumulate along an axis, or along the flattened tensor. `exclusive` leaves out each element's own term."""
    if axis is None:
        data, axis = data if data.ndim == 1 else reshape(data, [volume(data.shape)]), 0
    along, wanted = axis_of(op_name, axis, data), result_dtype(dtype, data.dtype)
    size, wide, inner_shape = data.shape[along], working_dtype(wanted), data.shape[along + 1 :]
    in_blocks = binop is operator.add and wide == "float32"
    spans = [span for span in _SPANS if in_blocks and not is_below(as_size(size), span + 1)]

    def along_rows(builder: IRBuilder, source: BufferVar, out: BufferVar) -> None:
        """With one result a step, the accumulators stay in registers."""
        with positions(builder, data.shape[:along], size) as outer, builder.if_scope(size > 0):

            def at(step: Any) -> Position:
                return [*outer, size - 1 - step if reverse else step, *[0] * len(inner_shape)]

            def term(step: Any) -> Expr:
                if not exclusive:
                    return source[at(step)].astype(wide)
                return te.if_then_else(step > 0, source[at(step - 1)].astype(wide), scalar(identity_value, wide))

            def accumulate(start: Any, count: Any, blocks: list[int], bases: list[Expr]) -> Expr:
                """Write some results, to each of which the bases are added, and return their own total."""
                total = builder.allocate(wide, [1], "total", "local")
                if blocks:
                    total[0] = ops.const(-0.0, wide)
                    with builder.for_range(0, ceildiv(count, blocks[-1]), "block") as block:
                        length, before = least(count - block * blocks[-1], blocks[-1]), builder.let("before", total[0])
                        total[0] = before + accumulate(
                            start + block * blocks[-1], length, blocks[:-1], [before, *bases]
                        )
                    return total[0]
                total[0] = term(start)
                out[at(start)] = sum(bases, total[0])
                with builder.for_range(start + 1, start + count, "k") as k:
                    total[0] = binop(total[0], term(k)).astype(wide)
                    out[at(k)] = sum(bases, total[0])
                return total[0]

            accumulate(ZERO, size, spans, [])

    def across_rows(builder: IRBuilder, source: BufferVar, out: BufferVar) -> None:
        with positions(builder, data.shape[:along], volume(data.shape[along:])) as outer:

            def at(step: Any, inner: Position) -> Position:
                return [*outer, size - 1 - step if reverse else step, *inner]

            with builder.for_range(0, least(size, 1)) as k, positions(builder, inner_shape, in_vectors=True) as inner:
                out[at(k, inner)] = scalar(identity_value if exclusive else source[at(k, inner)], wide)
            with builder.for_range(1, size, "k") as k, positions(builder, inner_shape, in_vectors=True) as inner:
                term = source[at(k - 1 if exclusive else k, inner)].astype(wide)
                value = binop(out[at(k - 1, inner)], term).astype(wide)
                out[at(k, inner)] = ops.conditional("select", (k % _BLOCK).equal(0), term, value) if spans else value
            for span in spans:
                # Each block takes in the last sum of the one before it, except the first in a block of the next level.
                with builder.for_range(span, size, "k") as k, positions(builder, inner_shape, in_vectors=True) as inner:
                    starts_afresh = (k // span % _BLOCK).equal(0) if span != _SPANS[-1] else ops.convert(False)
                    own, before = out[at(k, inner)], out[at(k // span * span - 1, inner)]
                    out[at(k, inner)] = ops.conditional("select", starts_afresh, own, before + own)

    write = along_rows if volume(inner_shape) == 1 else across_rows
    return converted(by_loops(f"T_{op_name}", [data], [(data.shape, wide)], write)[0], wanted)


def cumsum(
    data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool | None = False, reverse: bool = False
) -> Tensor:
    """Return the cumulative sum (prefix sum) along an axis, or along the flattened tensor."""
    return scanop(data, operator.add, 0, "cumsum", axis, dtype, exclusive, reverse)


def cumprod(
    data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool | None = False, reverse: bool = False
) -> Tensor:
    """Return the cumulative product along an axis, or along the flattened tensor."""
    return scanop(data, operator.mul, 1, "cumprod", axis, dtype, exclusive, reverse)
