"""Running sums, products and other accumulations."""

import operator
from collections.abc import Callable
from typing import Any

from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import by_loops, positions
from tenloom.topi.sizes import axis_of, least, volume
from tenloom.topi.stages import Position, converted, result_dtype, scalar, working_dtype
from tenloom.topi.transform import reshape

__all__ = ["cumprod", "cumsum", "scanop"]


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

    def write(builder: IRBuilder, source: BufferVar, out: BufferVar) -> None:
        with positions(builder, data.shape[:along], volume(data.shape[along:])) as outer:

            def at(step: Any, inner: Position) -> Position:
                return [*outer, size - 1 - step if reverse else step, *inner]

            with builder.for_range(0, least(size, 1)) as k, positions(builder, inner_shape) as inner:
                out[at(k, inner)] = scalar(identity_value if exclusive else source[at(k, inner)], wide)
            with builder.for_range(1, size, "k") as k, positions(builder, inner_shape) as inner:
                term = source[at(k - 1 if exclusive else k, inner)].astype(wide)
                out[at(k, inner)] = binop(out[at(k - 1, inner)], term).astype(wide)

    return converted(by_loops(f"T_{op_name}", [data], [(data.shape, wide)], write)[0], wanted)


def cumsum(
    data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool | None = False, reverse: bool = False
) -> Tensor:
    """Return the running sums along an axis, or along the flattened tensor."""
    return scanop(data, operator.add, 0, "cumsum", axis, dtype, exclusive, reverse)


def cumprod(
    data: Tensor, axis: Any = None, dtype: Any = None, exclusive: bool | None = False, reverse: bool = False
) -> Tensor:
    """Return the running products along an axis, or along the flattened tensor."""
    return scanop(data, operator.mul, 1, "cumprod", axis, dtype, exclusive, reverse)
