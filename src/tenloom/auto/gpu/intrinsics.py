"""The instructions of tensor cores as intrinsics: on 16x16 fragments, and on Hopper's panels. Records name them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.calls import call_intrin
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.matrices import ACCUMULATOR, FILL, LOAD, MULTIPLY, STORE, TF32_SHAPE, tile_of
from tenloom.ir.stmt import Buffer, For, LoopKind, Stmt, Store
from tenloom.ir.warpgroups import COPY_PANEL, K_MAJOR, MN_MAJOR, OPERAND_DTYPES, PANEL, STEPS, WARPGROUP_MMA, WIDTHS
from tenloom.te.intrinsic import TensorIntrin
from tenloom.tir.buffers import decl_buffer

SIDE = 16
ROWS, COLUMNS = "wmma.matrix_a", "wmma.matrix_b"

_SQUARE = SIDE, SIDE


def depth_of(dtype: str) -> int:
    """Return how many steps of a reduction one instruction takes, on factors of a dtype."""
    return TF32_SHAPE[2] if dtype == "float32" else SIDE


def _placed(tensor: te.Tensor, scope: str, strides: Sequence[Any] | None) -> Buffer:
    return decl_buffer(tensor.shape, tensor.dtype, tensor.name, strides, scope=scope, offset_factor=1)


def _with_statements(name: str, result: te.Tensor, buffers: Sequence[Buffer], statements: list[Any]) -> TensorIntrin:
    assert isinstance(result.op, te.ComputeOp)
    binds = dict(zip([*result.op.input_tensors, result], buffers, strict=True))
    return te.decl_tensor_intrin(result.op, lambda ins, outs: statements, name, binds)


def _declared(name: str, result: te.Tensor, scopes: Sequence[str], calls: Callable[..., list[Any]]) -> TensorIntrin:
    pairs = zip([*result.op.input_tensors, result], scopes, strict=True)
    buffers = [_placed(each, scope, None if scope.startswith("wmma") else [Var("stride"), 1]) for each, scope in pairs]
    return _with_statements(name, result, buffers, [each and call_intrin("handle", *each) for each in calls(*buffers)])


def _fragment(buffer: Buffer) -> tuple[Any, Any]:
    return buffer.data, buffer.elem_offset // ops.product(buffer.shape)


def _transfer(instruction: str, held: Buffer, kept: Buffer, depth: int, transposed: bool) -> list[Any]:
    data, number = _fragment(held)
    address = kept.access_ptr("r" if instruction == LOAD else "w")
    layout = "col_major" if transposed else "row_major"
    return [(instruction, data, *_SQUARE, depth, number, address, kept.strides[0], layout)]


@functools.cache
def load(dtype: str, scope: str, transposed: bool) -> TensorIntrin:
    """Return what loads an operand's fragment from shared memory."""
    shape = tile_of(scope, (*_SQUARE, depth := depth_of(dtype)))
    tile = te.placeholder(shape[::-1] if transposed else shape, dtype, "tile")
    held = te.compute(shape, lambda i, j: tile[j, i] if transposed else tile[i, j], "fragment")
    name = f"load_{dtype}_{scope[-1]}{'_transposed' * transposed}"
    return _declared(name, held, ("shared", scope), lambda kept, held: _transfer(LOAD, held, kept, depth, transposed))


@functools.cache
def multiply(dtype: str) -> TensorIntrin:
    """Return what adds the product of two fragments to float32 sums."""
    depth = depth_of(dtype)
    a, b = te.placeholder((SIDE, depth), dtype, "a"), te.placeholder((depth, SIDE), dtype, "b")
    k, op = te.reduce_axis((0, depth), "k"), "loose_mul" if dtype == "float32" else "mul"
    sums = te.compute(
        _SQUARE, lambda i, j: te.sum(ops.binary(op, a[i, k].astype("float32"), b[k, j].astype("float32")), k), "sums"
    )

    def calls(a: Buffer, b: Buffer, sums: Buffer) -> list[Any]:
        data, number = _fragment(sums)
        update = MULTIPLY, data, number, *_fragment(a), *_fragment(b), data, number
        return [None, (FILL, data, *_SQUARE, depth, number, 0.0), update]

    return _declared(f"multiply_{dtype}", sums, (ROWS, COLUMNS, ACCUMULATOR), calls)


@functools.cache
def store(depth: int) -> TensorIntrin:
    """Return what stores a fragment of sums where all of its warp can read it."""
    sums = te.placeholder(_SQUARE, "float32", "sums")
    kept = te.compute(_SQUARE, lambda i, j: sums[i, j], "tile")
    name = "store_sums" if depth == SIDE else f"store_sums_of_{depth}"
    return _declared(name, kept, (ACCUMULATOR, "warp"), lambda held, kept: _transfer(STORE, held, kept, depth, False))


@functools.cache
def copy_panel(dtype: str) -> TensorIntrin:
    """Return what copies a panel from a matrix to shared memory."""
    matrix = te.placeholder((PANEL, PANEL), dtype, "matrix")
    panel = te.compute(matrix.shape, lambda i, j: matrix[i, j], "panel")
    origin, to = _placed(matrix, "global", [Var("stride"), 1]), _placed(panel, "shared", [PANEL, 1])
    copying = call_intrin("handle", COPY_PANEL, to.access_ptr("w"), origin.access_ptr("r"), origin.strides[0])
    return _with_statements(f"copy_panel_{dtype}", panel, [origin, to], [copying])


def _zeroed(buffer: Buffer) -> Stmt:
    counters = [Var(f"i{at}") for at in range(len(buffer.shape))]
    stmt: Stmt = Store(buffer, tuple(counters), ops.const(0, buffer.dtype))
    for var, extent in reversed(list(zip(counters, buffer.shape, strict=True))):
        stmt = For(var, ZERO, extent, stmt, LoopKind.UNROLLED)
    return stmt


@functools.cache
def warpgroup_multiply(dtype: str, width: int, a_along_k: bool, b_along_k: bool) -> TensorIntrin:
    """Return what adds one thread's share of a warpgroup's product to its float32 sums."""

    def laid_out(line: Any, step: Any, along_k: bool) -> tuple[Any, Any]:
        return (line, step) if along_k else (step, line)

    def term(panel: Expr, eighth: Expr, half: Expr, element: Expr) -> Any:
        left, right = a[laid_out(8 * half, k, a_along_k)], b[panel, *laid_out(8 * eighth + element, k, b_along_k)]
        return left.astype("float32") * right.astype("float32")

    panels, k = width // PANEL, te.reduce_axis((0, STEPS), "k")
    # Each reaches as far as the thread's last line.
    a = te.placeholder(laid_out(9, STEPS, a_along_k), dtype, "a")
    b = te.placeholder((panels, *laid_out(PANEL - 6, STEPS, b_along_k)), dtype, "b")
    sums = te.compute((panels, 8, 2, 2), lambda p, j, h, e: te.sum(term(p, j, h, e), k), "sums")
    left, right = _placed(a, "shared", [PANEL, 1]), _placed(b, "shared", [PANEL**2, PANEL, 1])
    held, majors = _placed(sums, "local", None), [K_MAJOR if each else MN_MAJOR for each in (a_along_k, b_along_k)]
    addresses = held.access_ptr("rw"), left.access_ptr("r"), right.access_ptr("r")
    update = call_intrin("handle", WARPGROUP_MMA, *addresses, width, *majors)
    name = "_".join([WARPGROUP_MMA, dtype, str(width), *majors])
    return _with_statements(name, sums, [left, right, held], [None, _zeroed(held), update])


def by_name() -> dict[str, TensorIntrin]:
    """Return them all."""
    flags, factors = (False, True), (*OPERAND_DTYPES, "float32")
    every = [
        *itertools.starmap(load, itertools.product(factors, (ROWS, COLUMNS), flags)),
        *itertools.starmap(warpgroup_multiply, itertools.product(OPERAND_DTYPES, WIDTHS, flags, flags)),
        *map(multiply, factors),
        *map(copy_panel, OPERAND_DTYPES),
        *(store(depth_of(dtype)) for dtype in factors),
    ]
    return {each.name: each for each in every}
