"""Tensors and the operations that define them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

from tenloom.analysis.bounds import AccessChecker, Region
from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import ProgramError, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Arithmetic, Expr, Immutable, Load
from tenloom.ir.stmt import Range, Requirement
from tenloom.ir.vectors import Vector, lanewise, ramp
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula

# Whether the function of a compute is running.
is_defining: ContextVar[bool] = ContextVar("is_defining", default=False)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "floormod")

# The attribute of a stage that the automatic rules must store whole, since its point is its layout.
STORED = "stored"


class Operation(Immutable):
    """Defines one or more tensors. They all have `shape`, unless `shapes` gives each its own."""

    def __init__(
        self,
        name: str,
        shape: tuple[Expr, ...],
        dtypes: Sequence[str],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
        shapes: Sequence[tuple[Expr, ...]] = (),
    ) -> None:
        self.name, self.tag, self.attrs = str(name), tag, dict(attrs or {})
        self.shape = shape
        self.line = user_line()
        self._outputs = tuple(
            Tensor(self, at, shapes[at] if shapes else shape, dtype) for at, dtype in enumerate(dtypes)
        )

    @property
    def num_outputs(self) -> int:
        """How many tensors this defines."""
        return len(self._outputs)

    def output(self, index: int) -> Tensor:
        """Return one of the tensors that this defines."""
        return self._outputs[index]

    def __getstate__(self) -> tuple[dict[str, Any], list[tuple[tuple[Expr, ...], str]]]:
        """Its tensors refer back to it, so only their types are pickled."""
        members = {name: value for name, value in vars(self).items() if name != "_outputs"}
        return members, [(each.shape, each.dtype) for each in self._outputs]

    def __setstate__(self, state: tuple[dict[str, Any], list[tuple[tuple[Expr, ...], str]]]) -> None:
        vars(self).update(state[0])
        self._outputs = tuple(Tensor(self, at, shape, dtype) for at, (shape, dtype) in enumerate(state[1]))

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _results(self) -> Any:
        """Return the one tensor that this defines, or a tuple of them."""
        return self._outputs[0] if len(self._outputs) == 1 else self._outputs

    @property
    def input_tensors(self) -> list[Tensor]:
        """The tensors that this reads, in order of first use."""
        return []

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very operation."""
        return self is other


class PlaceholderOp(Operation):
    """An input."""

    @property
    def dtype(self) -> str:
        """The type of the elements."""
        return self._outputs[0].dtype

    def __repr__(self) -> str:
        return f"placeholder({self.name})"


@dataclass(frozen=True)
class CheckedFormula:
    """A formula whose reads are safe, unless there are faults or a requirement fails."""

    formula: Formula
    requirements: Sequence[Requirement] = ()
    faults: Sequence[str] = ()


class ComputeOp(Operation):
    """Defines each element by a `formula` of its position."""

    # If it was written as the call of an intrinsic: that, and how many spatial and reduction axes are outside the call.
    called: tuple[Any, int, int] | None = None

    def __init__(
        self,
        name: str,
        axes: Sequence[IterVar],
        formula: Formula,
        dtypes: Sequence[str],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
        *,
        derived: bool = False,
    ) -> None:
        shape = tuple(axis.dom.extent for axis in axes if axis.dom is not None)
        super().__init__(name, shape, dtypes, tag, attrs)
        self._axes, self.formula = tuple(axes), formula
        if derived:
            # A schedule made this from a formula that was already checked.
            self._checked = CheckedFormula(formula)

    @property
    def axis(self) -> list[IterVar]:
        """One axis for each dimension."""
        return list(self._axes)

    @property
    def reduce_axis(self) -> list[IterVar]:
        """The axes that are reduced over."""
        return list(self.formula.spans)

    @property
    def body(self) -> list[Expr]:
        """One expression for each output."""
        return self.formula.body()

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(load.source for load in self.formula.loads()))

    def _ranges(self) -> dict[IterVar, Range]:
        """Return the range of each axis as it was defined, spatial ones first."""
        spatial = {axis: Range(ZERO, extent) for axis, extent in zip(self._axes, self.shape, strict=True)}
        return {**spatial, **self.formula.spans}

    @functools.cached_property
    def _checked(self) -> CheckedFormula:
        return self._checked_within({})

    @deep_recursion()
    def _checked_within(self, limits: Mapping[IterVar, Range]) -> CheckedFormula:
        """Check the elements whose axes lie within `limits`."""
        checker, formula = AccessChecker(self.name, self.line), self.formula
        sizes = [extent for tensor in self.input_tensors for extent in tensor.shape]
        region = Region(Analyzer().with_sizes(sizes), {})
        for axis, extent in zip(self._axes, self.shape, strict=True):
            region = region.over(axis.var, limits.get(axis, Range(ZERO, extent)))
        init = tuple(checker.guard(value, region) for value in formula.init)
        spans = {}
        for axis, span in formula.spans.items():
            spans[axis] = Range(checker.guard(span.min, region), checker.guard(span.extent, region))
            region = region.over(axis.var, spans[axis])
        where = checker.guard(formula.where, region)
        values = tuple(checker.guard(value, region.where(where)) for value in formula.values)
        guarded = replace(formula, values=values, spans=spans, where=where, init=init)
        return CheckedFormula(guarded, checker.requirements, checker.faults)

    def _with_formula(self, formula: Formula) -> ComputeOp:
        """Return an operation on the same axes, with an equivalent formula."""
        dtypes = [tensor.dtype for tensor in self._outputs]
        return ComputeOp(self.name, self._axes, formula, dtypes, self.tag, self.attrs, derived=True)

    def __repr__(self) -> str:
        axes = ", ".join(axis.name for axis in self._axes)
        return f"compute({self.name}[{axes}] = {', '.join(map(repr, self.body))})"


class Tensor(Arithmetic):
    """An array that an operation defines. Operators on whole tensors broadcast."""

    @property
    def _broadcasts(self) -> bool:  # type: ignore[override]
        return not self.shape

    def __init__(self, op: Operation, value_index: int, shape: tuple[Expr, ...], dtype: str) -> None:
        self.op, self.value_index, self.shape, self.dtype = op, value_index, shape, dtype

    @property
    def name(self) -> str:
        """The operation's name, numbered if it has several outputs."""
        return self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}"

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != self.ndim:
            what = f"{self.name} has {self.ndim} dimensions, but is read with {len(indices)} indices"
            raise ProgramError.here(what, "Give one index for each dimension.")
        return Load(self, [ops.convert_index(index, f"an index of {self.name}") for index in indices])

    def __getitem__(self, indices: Any) -> Any:
        return TensorSlice(self, ())[indices]

    __iter__ = None  # Indexing never fails for being too large, so iteration would not end.

    def asobject(self) -> Expr:
        return self()

    def astype(self, dtype: Any) -> Any:
        from tenloom.te.define import broadcast

        return broadcast("cast", lambda value: ops.cast(dtype, value), self)

    def _operate(self, op: str, left: Any, right: Any) -> Any:
        from tenloom.te.define import broadcast

        if not all(isinstance(side, Tensor) or ops.is_scalar(side) for side in (left, right)):
            return NotImplemented
        other = right if left is self else left
        if self.ndim == 0 and not isinstance(other, Tensor):
            # Within a formula it is one number, as it is beside an element whose position is still open.
            is_open = ops.convert(other).reads and ops.convert(other).free
            if is_defining.get() or op not in _ARITHMETIC or is_open:
                return ops.binary(op, left, right)
        return broadcast(op, functools.partial(ops.binary, op), left, right)

    def __neg__(self) -> Any:
        from tenloom.te.define import broadcast

        return broadcast("neg", lambda value: -value, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation.output, (self.op, self.value_index)

    def __copy__(self) -> Tensor:
        return self

    def __eq__(self, other: object) -> Any:
        return self is other

    def __ne__(self, other: object) -> Any:
        return self is not other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Tensor({self.name}, shape={list(self.shape)}, {self.dtype})"


class VectorTensor(Tensor):
    """A tensor of a vector dtype. Its operation has the lanes as one more dimension, and so has its array."""

    def __init__(self, elements: Tensor) -> None:
        *shape, lanes = elements.shape
        super().__init__(elements.op, elements.value_index, tuple(shape), f"{elements.dtype}x{lanes}")

    def __call__(self, *indices: Any) -> Any:
        if len(indices) != self.ndim:
            raise ProgramError.here(f"{self.name} has {self.ndim} dimensions, but is read with {len(indices)} indices")
        elements = self.op.output(self.value_index)
        return lanewise(elements, *indices, ramp(0, 1, elements.shape[-1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return VectorTensor, (self.op.output(self.value_index),)


class TensorSlice(Arithmetic):
    """A tensor with its first few indices given, as in `A[i]` on the way to `A[i][j]`, or a region for an intrinsic."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, more: Any) -> Any:
        indices = self.indices + (tuple(more) if isinstance(more, tuple | list) else (more,))
        if len(indices) < self.tensor.ndim or any(isinstance(each, slice) for each in indices):
            return TensorSlice(self.tensor, indices)
        return lanewise(self.tensor, *indices) if any(isinstance(i, Vector) for i in indices) else self.tensor(*indices)

    __iter__ = None

    def asobject(self) -> Expr:
        return self.tensor(*self.indices)


def post_order(outputs: Iterable[Operation]) -> list[Operation]:
    """Return the operations that `outputs` depend on, and themselves, each after its inputs."""
    ordered: list[Operation] = []
    seen: set[Operation] = set()
    pending = [(op, False) for op in reversed(list(outputs))]
    while pending:
        op, inputs_done = pending.pop()
        if inputs_done:
            ordered.append(op)
        elif op not in seen:
            seen.add(op)
            pending.append((op, True))
            pending.extend((tensor.op, False) for tensor in reversed(op.input_tensors))
    return ordered
