"""`tvm.contrib.cblas`: products as opaque calls. What they call is a generated kernel, not a BLAS."""

import functools
from collections.abc import Callable
from typing import Any

import tenloom
from tenloom import te, tir
from tenloom.base.errors import ProgramError
from tenloom.ir.expr import IntImm
from tenloom.runtime.registry import register_func

__all__ = ["batch_matmul", "matmul"]


def _product(a: te.Tensor, b: te.Tensor, transa: bool, transb: bool, dtype: str) -> te.Tensor:
    """Multiply the last two axes. A batch of one matrix serves the whole of the other's."""
    (rows, depth), (other_depth, columns) = a.shape[-2:][:: -1 if transa else 1], b.shape[-2:][:: -1 if transb else 1]
    if isinstance(depth, IntImm) and isinstance(other_depth, IntImm) and depth.value != other_depth.value:
        raise ProgramError.here(f"rows of {depth} elements cannot be multiplied by columns of {other_depth}")
    k = te.reduce_axis((0, depth), "k")

    def is_shared(operand: te.Tensor) -> bool:
        return len(operand.shape) == 3 and str(operand.shape[0]) == "1"

    def element(*at: Any) -> Any:
        *batch, i, j = at
        left = a(*([0] if is_shared(a) else batch), *((k, i) if transa else (i, k)))
        right = b(*([0] if is_shared(b) else batch), *((j, k) if transb else (k, j)))
        return te.sum(left.astype(dtype) * right.astype(dtype), axis=k)

    result: te.Tensor = te.compute((*(b if is_shared(a) else a).shape[:-2], rows, columns), element, name="C")
    return result


@functools.lru_cache(64)
def _kernel(operands: tuple[tuple[Any, str], ...], transa: bool, transb: bool, dtype: str) -> Callable[..., Any]:
    a, b = (te.placeholder(*operand) for operand in operands)
    c = _product(a, b, transa, transb, dtype)
    return tenloom.kernel([a, b, c], "llvm")


def _multiply(a: Any, b: Any, out: Any, transa: Any = False, transb: Any = False) -> None:
    operands = tuple((tuple(each.shape), str(each.dtype)) for each in (a, b))
    _kernel(operands, bool(transa), bool(transb), str(out.dtype))(a, b, out)


def _call(name: str, rank: int, a: te.Tensor, b: te.Tensor, flags: tuple[bool, bool], options: Any) -> te.Tensor:
    if len(a.shape) != rank or len(b.shape) != rank:
        raise ProgramError.here(f"cblas.{name} multiplies tensors of {rank} dimensions")

    def body(ins: Any, outs: Any) -> Any:
        return tir.call_packed(f"tvm.contrib.cblas.{name}", ins[0], ins[1], outs[0], *flags)

    result: te.Tensor = te.extern(_product(a, b, *flags, a.dtype).shape, [a, b], body, **{"name": "C", **options})
    return result


def matmul(lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False, **kwargs: Any) -> te.Tensor:
    """Return the product of two matrices. Other keywords are those of `te.extern`."""
    return _call("matmul", 2, lhs, rhs, (transa, transb), kwargs)


def batch_matmul(
    lhs: te.Tensor, rhs: te.Tensor, transa: bool = False, transb: bool = False, iterative: bool = False, **kwargs: Any
) -> te.Tensor:
    """Return the products of two batches of matrices."""
    return _call("batch_matmul_iterative" if iterative else "batch_matmul", 3, lhs, rhs, (transa, transb), kwargs)


for _name in ("matmul", "batch_matmul", "batch_matmul_iterative"):
    register_func(f"tvm.contrib.cblas.{_name}", _multiply, override=True)
