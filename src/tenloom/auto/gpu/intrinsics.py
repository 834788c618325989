"""The instructions of tensor cores as intrinsics, each on 16x16 fragments. Records name them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.ir.calls import call_intrin
from tenloom.ir.expr import Var
from tenloom.ir.matrices import ACCUMULATOR, FILL, LOAD, MULTIPLY, STORE
from tenloom.ir.stmt import Buffer
from tenloom.te.intrinsic import TensorIntrin
from tenloom.tir.buffers import decl_buffer

SIDE = 16
OPERAND_DTYPES = ("float16", "bfloat16")
ROWS, COLUMNS = "wmma.matrix_a", "wmma.matrix_b"

_SQUARE, _SHAPE = (SIDE, SIDE), (SIDE, SIDE, SIDE)


def _declared(name: str, result: te.Tensor, scopes: Sequence[str], calls: Callable[..., list[Any]]) -> TensorIntrin:
    def buffer(tensor: te.Tensor, scope: str) -> Buffer:
        strides = None if scope.startswith("wmma") else [Var("stride"), 1]
        return decl_buffer(_SQUARE, tensor.dtype, tensor.name, strides, scope=scope, offset_factor=4)

    def statements(ins: Sequence[Buffer], outs: Sequence[Buffer]) -> list[Any]:
        return [each and call_intrin("handle", *each) for each in calls(*ins, *outs)]

    binds = {each: buffer(each, scope) for each, scope in zip([*result.op.input_tensors, result], scopes, strict=True)}
    assert isinstance(result.op, te.ComputeOp)
    return te.decl_tensor_intrin(result.op, statements, name, binds)


def _fragment(buffer: Buffer) -> tuple[Any, Any]:
    return buffer.data, buffer.elem_offset // SIDE**2


def _transfer(instruction: str, held: Buffer, kept: Buffer, transposed: bool) -> list[Any]:
    data, number = _fragment(held)
    address = kept.access_ptr("r" if instruction == LOAD else "w")
    return [(instruction, data, *_SHAPE, number, address, kept.strides[0], "col_major" if transposed else "row_major")]


@functools.cache
def load(dtype: str, scope: str, transposed: bool) -> TensorIntrin:
    """Return what loads an operand's fragment from shared memory."""
    tile = te.placeholder(_SQUARE, dtype, "tile")
    held = te.compute(_SQUARE, lambda i, j: tile[j, i] if transposed else tile[i, j], "fragment")
    name = f"load_{dtype}_{scope[-1]}{'_transposed' * transposed}"
    return _declared(name, held, ("shared", scope), lambda kept, held: _transfer(LOAD, held, kept, transposed))


@functools.cache
def multiply(dtype: str) -> TensorIntrin:
    """Return what adds the product of two fragments to float32 sums."""
    a, b = (te.placeholder(_SQUARE, dtype, name) for name in "ab")
    k = te.reduce_axis((0, SIDE), "k")
    sums = te.compute(_SQUARE, lambda i, j: te.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), k), "sums")

    def calls(a: Buffer, b: Buffer, sums: Buffer) -> list[Any]:
        data, number = _fragment(sums)
        update = MULTIPLY, data, number, *_fragment(a), *_fragment(b), data, number
        return [None, (FILL, data, *_SHAPE, number, 0.0), update]

    return _declared(f"multiply_{dtype}", sums, (ROWS, COLUMNS, ACCUMULATOR), calls)


@functools.cache
def store() -> TensorIntrin:
    """Return what stores a fragment of sums where all of its warp can read it."""
    sums = te.placeholder(_SQUARE, "float32", "sums")
    kept = te.compute(_SQUARE, lambda i, j: sums[i, j], "tile")
    return _declared("store_sums", kept, (ACCUMULATOR, "warp"), lambda held, kept: _transfer(STORE, held, kept, False))


def by_name() -> dict[str, TensorIntrin]:
    """Return them all."""
    loads = [
        load(dtype, scope, flag) for dtype in OPERAND_DTYPES for scope in (ROWS, COLUMNS) for flag in (False, True)
    ]
    return {each.name: each for each in (*loads, *map(multiply, OPERAND_DTYPES), store())}
