"""An intrinsic that is called in a compute. The compute gets the intrinsic's formula, and starts out tensorized."""

from collections.abc import Sequence
from typing import Any

from tenloom.arith.linear import form_of
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Range
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, Tensor, TensorSlice


def _region(operand: Tensor | TensorSlice | Load) -> tuple[Tensor, list[Range]]:
    tensor, indices = (
        (operand.source, operand.indices) if isinstance(operand, Load)
        else (operand.tensor, operand.indices) if isinstance(operand, TensorSlice)
        else (operand, ())
    )  # fmt: skip
    if len(indices) > tensor.ndim:
        raise ProgramError.here(f"{tensor.name} has {tensor.ndim} dimensions, but is given {len(indices)} indices")
    spans = []
    for index, size in zip([*indices, *[slice(None)] * (tensor.ndim - len(indices))], tensor.shape, strict=True):
        if not isinstance(index, slice):
            spans.append(Range(ops.as_index(ops.convert_index(index, f"an index of {tensor.name}")), ONE))
            continue
        if index.step is not None:
            raise ProgramError.here(f"a region of {tensor.name} cannot have a step")
        ends = 0 if index.start is None else index.start, size if index.stop is None else index.stop
        start, stop = (ops.as_index(ops.convert_index(end, f"a bound of {tensor.name}")) for end in ends)
        spans.append(Range(start, (form_of(stop) - form_of(start)).to_expr()))
    return tensor, spans


class IntrinsicCall:
    """An intrinsic with regions for its inputs, values for its scalars, and axes to reduce over around it."""

    def __init__(self, intrinsic: Any, args: Sequence[Any], reduce_axis: Any) -> None:
        self.intrinsic, self._args = intrinsic, args
        self.reduce_axis = list(reduce_axis) if isinstance(reduce_axis, list | tuple) else [reduce_axis]
        self._values: dict[Var, Expr] = {}

    def _match(self, declared: Sequence[Expr], given: Sequence[Expr], what: str) -> None:
        """Give the intrinsic's sizes their values. Either side may have more dimensions, of extent one, in front."""
        rank = max(len(declared), len(given))
        for size, actual in zip(*([ONE] * (rank - len(each)) + list(each) for each in (declared, given)), strict=True):
            if isinstance(size, Var):
                self._values.setdefault(size, actual)
            if not form_of(substitute(size, self._values)).same_as(form_of(actual)):
                raise ProgramError.here(f"{what} is {list(given)}, but {self.intrinsic.name} needs {list(declared)}")

    def body(self, inner: Sequence[IterVar], name: str) -> list[Expr]:
        """Return what the call computes at a position along the axes that it covers."""
        op: ComputeOp = self.intrinsic.op
        inputs, scalars = self.intrinsic.inputs, self.intrinsic.scalar_params
        is_region = [isinstance(each, Tensor | TensorSlice | Load) for each in self._args]
        is_region = [each and sum(is_region[:at]) < len(inputs) for at, each in enumerate(is_region)]
        regions = [_region(each) for each, taken in zip(self._args, is_region, strict=True) if taken]
        numbers = [each for each, taken in zip(self._args, is_region, strict=True) if not taken]
        if (len(regions), len(numbers)) != (len(inputs), len(scalars)):
            raise ProgramError.here(f"{self.intrinsic.name} takes {len(inputs)} regions and {len(scalars)} numbers")
        if not all(isinstance(axis, IterVar) and axis.reduces and axis.dom for axis in self.reduce_axis):
            raise ProgramError.here("reduce_axis takes axes from te.reduce_axis")
        if self.reduce_axis and op.formula.combiner is None:
            raise ProgramError.here(f"{self.intrinsic.name} is not a reduction, so it takes no reduce_axis")

        for var, number in zip(scalars, numbers, strict=True):
            is_exact = var.is_index and ops.convert(number).is_index
            self._values[var] = ops.convert(number) if is_exact else ops.cast(var.dtype, number)
        for placeholder, (tensor, spans) in zip(inputs, regions, strict=True):
            if tensor.dtype != placeholder.dtype or tensor.ndim < placeholder.ndim:
                raise ProgramError.here(f"{self.intrinsic.name} takes {placeholder!r}, but is given {tensor!r}")
            self._match(placeholder.shape, [span.extent for span in spans], f"the region of {tensor.name}")
        self._match(op.shape, [axis.dom.extent for axis in inner if axis.dom], f"the inner shape of {name}")
        positions = [*[ZERO] * len(op.axis), *(axis.var for axis in inner)][len(inner) :]
        self._values.update(zip([axis.var for axis in op.axis], positions, strict=True))
        places = dict(zip(inputs, regions, strict=True))

        def moved(load: Load) -> Expr:
            if load.source not in places:
                return load
            tensor, spans = places[load.source]
            offsets = [*[ZERO] * (len(spans) - len(load.indices)), *map(ops.as_index, load.indices)]
            return tensor(*(span.min + offset for span, offset in zip(spans, offsets, strict=True)))

        def placed(expr: Expr) -> Expr:
            return rewrite_loads(substitute(expr, self._values), moved)

        axes = list(self.reduce_axis)
        for axis, span in op.formula.spans.items():
            axes.append(IterVar(axis.name, Range(placed(span.min), placed(span.extent)), reduces=True))
            self._values[axis.var] = axes[-1].var
        own = op.formula.map(placed)
        return Formula(own.values, own.combiner, {axis: axis.dom for axis in axes}, own.where, own.init).body()
