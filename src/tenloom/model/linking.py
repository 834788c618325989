"""Joins a host program to its compiled kernels, its weights and its memory plan, for an emitter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenloom.ir.expr import Expr, index_const
from tenloom.model.host import Arena, Call, HostProgram, Kind, Storage, Value
from tenloom.model.kernels import Compiled, Kernel
from tenloom.model.memory import MemoryPlan, Policy
from tenloom.model.weights import Weights
from tenloom.te.affine import AffineRead


class Tensor(NamedTuple):
    """A kernel's argument."""

    storage: Storage
    shape: tuple[Expr, ...]
    dtype: str
    weight_offset: int | None = None


class Linked:
    """`kernels`, `compiled` and `sizes`, which are the values that the code takes, have an item for each layer."""

    def __init__(
        self,
        program: HostProgram,
        kernels: Sequence[Kernel],
        compiled: Sequence[Compiled],
        sizes: Sequence[Sequence[Expr]],
        policy: Policy,
        weights: Weights,
    ) -> None:
        self.program, self._kernels, self._compiled, self._sizes = program, kernels, compiled, sizes
        self.memory, self.weights = MemoryPlan(program, policy), weights

    def tensor(self, value: Value, packing: AffineRead | None = None) -> Tensor:
        """Return a value as an argument."""
        shape = tuple(map(index_const, packing.shape)) if packing else value.type.shape
        offset = self.weights.place(value, packing) if value.storage.kind is Kind.WEIGHT else None
        return Tensor(value.storage, shape, value.type.dtype, offset)

    def arguments(self, call: Call) -> list[Tensor | Expr]:
        """Return what a layer's kernel is called with."""
        taken, packed = self._compiled[call.layer].operands, self._kernels[call.layer].packed_inputs
        operands = [self.tensor(call.inputs[at], packing or packed.get(at)) for at, packing in taken]
        return [*operands, *map(self.tensor, call.outputs), *self._sizes[call.layer]]

    def symbol(self, call: Call) -> str:
        """Return the name of a layer's kernel."""
        return self._compiled[call.layer].artifact.signatures[0].symbol

    def operations(self, call: Call) -> Expr:
        """Return how much arithmetic one call of a layer does."""
        return self._kernels[call.layer].operations

    def traffic(self, call: Call) -> Expr:
        """Return how many bytes one call of a layer must read and write."""
        return self._kernels[call.layer].traffic

    def largest_in(self, arena: Arena) -> str:
        """Name an arena after its largest tensor, for the error if it cannot be allocated."""
        storage = self.memory.largest_in(arena)
        call = next(
            (call for call in self.program.calls if any(each.storage is storage for each in call.outputs)), None
        )
        return f"{storage.type}" + ("" if call is None else f", the result of {call.call.origin}")
