"""Computes tensors from constants while compiling: with NumPy where that is simple, else with a kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.auto.scheduler import schedule_for
from tenloom.base import dtypes
from tenloom.base.limits import deep_recursion
from tenloom.driver import build
from tenloom.ir import semantics
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, IntImm, Load, Var
from tenloom.ir.ops import operand_dtype
from tenloom.ir.visit import subexpressions
from tenloom.target.machine import host
from tenloom.te.affine import AffineRead
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, post_order

Array = np.ndarray[Any, Any]

_NUMPY_KNOWS = {*semantics.OPERATORS, *CONDITIONALS, "const", "var", "load", "cast", "reinterpret", "index"}


def _sizes(shape: Sequence[Expr]) -> tuple[int, ...]:
    return tuple(size.value for size in shape if isinstance(size, IntImm))


class _Grid:
    """Evaluates expressions at every position of an operation. A value has extent 1 where it does not vary."""

    def __init__(self, op: ComputeOp, arrays: Mapping[Tensor, Array]) -> None:
        self._op, self._arrays = op, arrays
        grids = np.indices(_sizes(op.shape), np.int64, sparse=True)
        self._values: dict[Expr, Any] = {axis.var: grid for axis, grid in zip(op.axis, grids, strict=True)}

    def value(self, expr: Expr, dtype: str) -> Any:
        if isinstance(expr, IntImm | FloatImm):
            return np.asarray(semantics.convert(expr.value, dtype))
        if expr not in self._values:
            self._values[expr] = self._compute(expr)
        return np.asarray(semantics.convert(self._values[expr], dtype) if expr.is_index else self._values[expr])

    def _compute(self, expr: Expr) -> Any:
        dtype = "int64" if expr.is_index else expr.dtype
        if isinstance(expr, Load):
            return self._load(expr)
        if expr.op in CONDITIONALS:
            return np.where(self.value(expr.args[0], "bool"), *(self.value(side, dtype) for side in expr.args[1:]))
        source = "int64" if expr.is_index and expr.op != "index" else operand_dtype(expr)
        operands = [self.value(arg, source) for arg in expr.args]
        return semantics.apply("cast" if expr.op == "index" else expr.op, dtype, *operands)

    def _load(self, load: Load) -> Array:
        array, read = self._arrays[load.source], AffineRead.of(load, self._op)
        if read is not None:
            varying = np.array(read.steps, bool).reshape(array.ndim, len(read.shape)).any(axis=0)
            return read._replace(shape=np.where(varying, read.shape, 1).tolist()).view(array)
        if not array.size:
            return np.zeros((), array.dtype)
        # Every read that counts is known to be in range. The others lie under a condition that fails.
        indices = [
            np.clip(self.value(at, "int64"), 0, size - 1) for at, size in zip(load.indices, array.shape, strict=True)
        ]
        return np.asarray(array[tuple(indices)])


def _suits_numpy(op: Any) -> bool:
    if not isinstance(op, ComputeOp) or op.formula.combiner is not None:
        return False
    parts = list(subexpressions(*op._checked.formula.values))
    own = {axis.var for axis in op.axis}
    known = all(part.op in _NUMPY_KNOWS and (not isinstance(part, Var) or part in own) for part in parts)
    return known and not op._checked.faults and all(isinstance(size, IntImm) for size in op.shape)


@deep_recursion()
def evaluate(outputs: Sequence[Tensor], inputs: Mapping[Tensor, Array]) -> list[Array]:
    """Return the values of tensors of fixed shapes. They may be read-only views of the inputs."""
    arrays = dict(inputs)
    stages = [op for op in post_order(each.op for each in outputs) if not isinstance(op, PlaceholderOp)]
    if all(map(_suits_numpy, stages)):
        for op in stages:
            assert isinstance(op, ComputeOp)
            grid = _Grid(op, arrays)
            for tensor, value in zip(op._outputs, op._checked.formula.values, strict=True):
                with np.errstate(all="ignore"):
                    arrays[tensor] = np.broadcast_to(grid.value(value, tensor.dtype), _sizes(op.shape))
    else:
        computed = [tensor for tensor in dict.fromkeys(outputs) if tensor not in arrays]
        arrays.update(zip(computed, compiled(computed, list(inputs))(list(inputs.values())), strict=True))
    return [arrays[tensor] for tensor in outputs]


@deep_recursion()
def compiled(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Callable[[Sequence[Array]], list[Array]]:
    """Return a function from the values of some inputs to those of distinct tensors of fixed shapes."""
    kernel = build(schedule_for(outputs, host()), [*inputs, *outputs], "llvm")

    def run(arrays: Sequence[Array]) -> list[Array]:
        results = [np.empty(_sizes(tensor.shape), dtypes.to_numpy(tensor.dtype)) for tensor in outputs]
        kernel(*arrays, *results)
        return results

    return run
