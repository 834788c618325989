"""Ready-made intrinsics for block schedules. Each function gives a description and its implementation."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import ops, semantics, words
from tenloom.ir.calls import call_intrin
from tenloom.ir.expr import ZERO, Expr, Var, index_const
from tenloom.ir.matrices import ACCUMULATOR, FILL, LOAD, MULTIPLY, STORE, tile_of
from tenloom.ir.stmt import Block, BlockAxis, Buffer, Evaluate, For, LoopKind, PrimFunc, Range, Stmt
from tenloom.tir.buffers import decl_buffer
from tenloom.tir.schedule import TensorIntrin

Functions = tuple[PrimFunc, PrimFunc]
_A, _B = "wmma.matrix_a", "wmma.matrix_b"


def registered(name: str, functions: Functions) -> str:
    """Make an intrinsic known by a name, unless the program has taken that already, and return the name."""
    if TensorIntrin.get(name, allow_missing=True) is None:
        TensorIntrin.register(name, *functions)
    return name


def _described(buffers: Sequence[Buffer], extents: Sequence[int], kinds: str, body: Callable[..., Stmt]) -> PrimFunc:
    """Return a function of one block, with a spatial ("S") or reducing ("R") axis for each extent."""
    axes = [
        BlockAxis(Var(f"v{name}"), Range(ZERO, index_const(extent)), Var(name), kind == "R")
        for name, extent, kind in zip("ijk", extents, kinds, strict=False)
    ]
    stmt: Stmt = Block("update", tuple(axes), body(*(axis.var for axis in axes)))
    for axis in reversed(axes):
        assert isinstance(axis.value, Var)
        stmt = For(axis.value, ZERO, axis.domain.extent, stmt)
    return PrimFunc(tuple(buffers), stmt)


def _accumulated(total: Buffer, at: Any, a: Expr, b: Expr) -> Stmt:
    return total.vstore(at, total[at] + a.astype(total.dtype) * b.astype(total.dtype))


def dot(left: Sequence[Expr], right: Sequence[Expr], dtype: str) -> Expr:
    """Return the sum of a word's worth of products, by the machine's dot product where there may be one."""
    for (a, b), (op, taken) in itertools.product([(left, right), (right, left)], semantics.DOT_PRODUCTS.items()):
        if taken == (a[0].dtype, b[0].dtype):
            return ops.cast(dtype, ops.binary(op, words.joined(a), words.joined(b)))
    first, *rest = [a.astype(dtype) * b.astype(dtype) for a, b in zip(left, right, strict=True)]
    return sum(rest, first)


def dot_products(lanes: int, first: str, second: str, total: str, scope: str = "global") -> Functions:
    """`C[i] += A[k] * B[i, k]`, for so many lanes `i` and the `k` that fill 32 bits."""
    depth = words.WORD_BITS // dtypes.BITS[first]
    shapes = {"A": ((depth,), first), "B": ((lanes, depth), second), "C": ((lanes,), total)}
    a, b, c = buffers = [decl_buffer(*each, name, scope=scope, offset_factor=1) for name, each in shapes.items()]
    desc = _described(buffers, (lanes, depth), "SR", lambda i, k: _accumulated(c, i, a[k], b[i, k]))
    lane, steps = Var("lane"), range(depth)
    update = c.vstore(lane, c[lane] + dot([a[k] for k in steps], [b[lane, k] for k in steps], total))
    return desc, PrimFunc(desc.params, For(lane, ZERO, index_const(lanes), update, LoopKind.VECTORIZED))


def dot_product(first: str, second: str, total: str) -> Functions:
    """`C[0] += A[k] * B[k]` for four bytes in shared memory, and a thread's own accumulator."""
    a, b = (decl_buffer((4,), *each, scope="shared", offset_factor=1) for each in ((first, "A"), (second, "B")))
    c = decl_buffer((1,), total, "C", scope="local", offset_factor=1)
    desc = _described((a, b, c), (4,), "R", lambda k: _accumulated(c, 0, a[k], b[k]))
    return desc, PrimFunc(
        desc.params, c.vstore(0, c[0] + dot([a[k] for k in range(4)], [b[k] for k in range(4)], total))
    )


def _tile(name: str, shape: tuple[int, int], dtype: str, scope: str) -> Buffer:
    return decl_buffer(shape, dtype, name, [Var(f"{name}_stride"), 1], scope=scope, offset_factor=shape[1])


def _number(tile: Buffer) -> Expr:
    """Return which fragment a tile is, counting those of the whole buffer row by row."""
    (rows, columns), stride = tile.shape, tile.strides[0]
    return tile.elem_offset // stride // rows * (stride // columns) + tile.elem_offset % stride // columns


def _with_instruction(desc: PrimFunc, name: str, *operands: Any) -> Functions:
    return desc, PrimFunc(desc.params, Evaluate(call_intrin("handle", name, *operands)))


def _transfer(
    name: str, shape: tuple[int, ...], size: tuple[int, int], held: Buffer, kept: Buffer, layout: str
) -> Functions:
    source, goal, access = (kept, held, "r") if name == LOAD else (held, kept, "w")
    desc = _described((source, goal), size, "SS", lambda i, j: goal.vstore((i, j), source[i, j]))
    return _with_instruction(
        desc, name, held.data, *shape, _number(held), kept.access_ptr(access), kept.strides[0], layout
    )


def fragment_load(
    m_dim: int, n_dim: int, k_dim: int, dtype: str, shared_scope: str, is_b: bool, is_col_major: bool
) -> Functions:
    """Copy a tile of either factor to a fragment. A column-major one is transposed on both sides."""
    shape, scope = (m_dim, n_dim, k_dim), _B if is_b else _A
    size = tile_of(scope, shape)[::-1] if is_col_major else tile_of(scope, shape)
    held, kept = _tile("C", size, dtype, scope), _tile("A", size, dtype, shared_scope)
    return _transfer(LOAD, shape, size, held, kept, "col_major" if is_col_major else "row_major")


def fragment_store(m_dim: int, n_dim: int, k_dim: int, dtype: str, scope: str) -> Functions:
    """Copy a fragment of accumulators to memory."""
    size = m_dim, n_dim
    held, kept = _tile("A", size, dtype, ACCUMULATOR), _tile("C", size, dtype, scope)
    return _transfer(STORE, (*size, k_dim), size, held, kept, "row_major")


def fragment_fill(m_dim: int, n_dim: int, k_dim: int, dtype: str) -> Functions:
    """Set a fragment of accumulators to zero."""
    c, zero = _tile("C", (m_dim, n_dim), dtype, ACCUMULATOR), ops.const(0, dtype)
    desc = _described((c,), (m_dim, n_dim), "SS", lambda i, j: c.vstore((i, j), zero))
    return _with_instruction(desc, FILL, c.data, m_dim, n_dim, k_dim, _number(c), zero)


def fragment_product(
    m_dim: int, n_dim: int, k_dim: int, in_dtype: str, out_dtype: str, b_transposed: bool
) -> Functions:
    """Add the product of two fragments to a fragment of accumulators."""
    a, c = _tile("A", (m_dim, k_dim), in_dtype, _A), _tile("C", (m_dim, n_dim), out_dtype, ACCUMULATOR)
    b = _tile("B", (n_dim, k_dim) if b_transposed else (k_dim, n_dim), in_dtype, _B)

    def update(i: Expr, j: Expr, k: Expr) -> Stmt:
        return _accumulated(c, (i, j), a[i, k], b[j, k] if b_transposed else b[k, j])

    operands = [part for tile in (c, a, b, c) for part in (tile.data, _number(tile))]
    return _with_instruction(_described((a, b, c), (m_dim, n_dim, k_dim), "SSR", update), MULTIPLY, *operands)
