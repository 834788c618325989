"""Cortex-M's dual 16-bit multiply-accumulate, SMLAD, as tensor intrinsics. SXTB16 widens bytes for it.

Each takes one word of each operand. Where a tile uses a word twice, the C compiler loads and widens it once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.ir.calls import call_pure_extern
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Buffer, Stmt, sequence
from tenloom.te.intrinsic import TensorIntrin, decl_tensor_intrin


def _word(buffer: Buffer) -> Expr:
    name = "arm_load_int8x4" if buffer.dtype == "int8" else "arm_load_int16x2"
    return call_pure_extern("uint32", name, buffer.access_ptr("r"))


def _widened(buffer: Buffer) -> list[Expr]:
    """Return the even bytes of a word, and the odd ones, each as a pair of int16."""
    return [call_pure_extern("uint32", name, _word(buffer)) for name in ("arm_sxtb16", "arm_sxtb16_ror8")]


def _add(totals: Buffer, at: int, a: Expr, b: Expr) -> Stmt:
    return totals.vstore(at, call_pure_extern("int32", "arm_smlad", a, b, totals[at]))


def _declared(name: str, result: Any, update: Callable[[Buffer, Buffer, Buffer], Sequence[Stmt]]) -> TensorIntrin:
    return decl_tensor_intrin(result.op, lambda ins, outs: (None, None, sequence(update(*ins, *outs))), name)


@functools.cache
def dot_product(dtype: str) -> TensorIntrin:
    """Return the intrinsic that accumulates the products of four int8, or two int16, of each operand."""
    length = 4 if dtype == "int8" else 2
    a, b = (te.placeholder((length,), dtype, name) for name in "ab")
    k = te.reduce_axis((0, length), "k")
    total = te.compute((1,), lambda i: te.sum(a[k].astype("int32") * b[k].astype("int32"), axis=k), "total")

    def update(first: Buffer, second: Buffer, totals: Buffer) -> list[Stmt]:
        pairs = (_widened(each) if dtype == "int8" else [_word(each)] for each in (first, second))
        return [_add(totals, 0, *both) for both in zip(*pairs, strict=True)]

    return _declared(f"smlad_{dtype}", total, update)


@functools.cache
def two_columns() -> TensorIntrin:
    """Return the intrinsic that adds to two accumulators the product of two int16 and a 2x2 matrix of int8."""
    a, b = te.placeholder((2,), "int16", "a"), te.placeholder((2, 2), "int8", "b")
    k = te.reduce_axis((0, 2), "k")
    total = te.compute((2,), lambda j: te.sum(a[k].astype("int32") * b[k, j].astype("int32"), axis=k), "total")

    def update(row: Buffer, matrix: Buffer, totals: Buffer) -> list[Stmt]:
        return [_add(totals, at, _word(row), column) for at, column in enumerate(_widened(matrix))]

    return _declared("smlad_two_columns", total, update)


def by_name() -> dict[str, TensorIntrin]:
    """Return every intrinsic, for replaying a record."""
    return {each.name: each for each in (dot_product("int8"), dot_product("int16"), two_columns())}
