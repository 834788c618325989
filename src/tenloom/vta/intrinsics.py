"""One step of the GEMM unit, as a tensor intrinsic."""

import functools
from collections.abc import Sequence

from tenloom import te
from tenloom.ir.calls import call_extern
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Buffer

# The calls that stand for it until lowering. They take the address of each block, the accumulator's first.
RESET, UPDATE = "vta_gemm_reset", "vta_gemm"
# A call, and the start of a pragma's name, that lowering drops: to measure the other units alone.
SKIP = "skip_"


@functools.cache
def gemm_intrinsic(
    batch: int, block: int, inp_dtype: str, wgt_dtype: str, acc_dtype: str, prefix: str = ""
) -> te.TensorIntrin:
    """Return the intrinsic of one design. Lowering checks the scopes, so that it can name the stage."""
    inp = te.placeholder((batch, block), inp_dtype, "inp")
    wgt = te.placeholder((block, block), wgt_dtype, "wgt")
    k = te.reduce_axis((0, block), "k")
    acc = te.compute(
        (batch, block), lambda i, j: te.sum(inp[i, k].astype(acc_dtype) * wgt[j, k].astype(acc_dtype), axis=k), "acc"
    )

    def calls(inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> tuple[None, Expr, Expr]:
        operands = [each.access_ptr("r") for each in inputs]
        reset = call_extern("void", prefix + RESET, outputs[0].access_ptr("w"))
        return None, reset, call_extern("void", prefix + UPDATE, outputs[0].access_ptr("rw"), *operands)

    return te.decl_tensor_intrin(acc.op, calls, "gemm")
