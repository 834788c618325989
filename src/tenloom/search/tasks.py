"""A task: a space to search, with what is needed to run and check its programs."""

import math
import numbers
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Buffer, For, PrimFunc, Stmt, Store
from tenloom.ir.visit import buffers_written, children
from tenloom.model.definition import outputs_among
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.buffers import Buffers
from tenloom.search.records import Outcome, Record
from tenloom.search.spaces import Space
from tenloom.search.workloads import Workload, target_key, workload_of, workload_of_function
from tenloom.target.machine import Machine
from tenloom.te.prim_func import create_prim_func
from tenloom.te.reference import Reference


@dataclass(eq=False)
class Task:
    """One kernel to tune. `definition` says what it computes: its arguments in `te`, or an unscheduled function."""

    name: str
    definition: Sequence[Any] | PrimFunc
    space: Space
    machine: Machine
    model: str = "unknown"  # The target's label for the device.
    sizes: Mapping[Any, Any] = field(default_factory=dict)  # A value for each variable, by itself or by name.
    buffers: Buffers | None = None
    calls: int = 1  # How many times a model runs it.
    constants: frozenset[int] = frozenset()  # The positions of a model's weights among the arguments.
    weight_bytes: int = 0  # Of the whole model, all of which pass through the caches between two calls.

    @staticmethod
    def automatic(name: str, space: AutomaticSpace, **options: Any) -> "Task":
        """Return the task that tunes a kernel's automatic schedule."""
        constants = frozenset(at for at, arg in enumerate(space.args) if arg in space.constants)
        return Task(name, space.args, space, space.machine, space.model, constants=constants, **options)

    @cached_property
    def plain(self) -> PrimFunc:
        """The unscheduled program."""
        return self.definition if isinstance(self.definition, PrimFunc) else create_prim_func(list(self.definition))

    @cached_property
    def workload(self) -> Workload:
        """What records are filed under, with `target` and the space's name."""
        if isinstance(self.definition, PrimFunc):
            return workload_of_function(self.definition)
        return workload_of(outputs_among(self.definition), {self.definition[at] for at in self.constants})

    @property
    def target(self) -> str:
        """The kind of machine, as records name it."""
        if isinstance(self.space, AutomaticSpace) and self.space.machine is self.machine:
            return self.space.target
        return target_key(self.machine, self.model)

    def record(self, outcome: Outcome, choices: Mapping[str, int], program: str = "") -> Record:
        """Begin a record of this task, dated now."""
        now = round(time.time(), 3)
        return Record(self.workload, self.target, self.space.name, self.name, outcome, choices, program, time=now)

    @cached_property
    def outputs(self) -> list[int]:
        """The positions of the arguments that are written."""
        if not isinstance(self.definition, PrimFunc):
            return [at for at, arg in enumerate(self.definition) if outputs_among([arg])]
        written = buffers_written(self.plain.body)
        return [at for at, param in enumerate(self.plain.params) if param in written]

    @cached_property
    def scalars(self) -> dict[Var, Any]:
        """The value of each symbolic size and scalar argument."""
        parts = [part for each in self.plain.params for part in (each.shape if isinstance(each, Buffer) else [each])]
        variables = sorted({var for part in parts for var in part.free}, key=lambda var: var.serial)
        values = {var: self.sizes.get(var, self.sizes.get(var.name)) for var in variables}
        for var, value in values.items():
            if not isinstance(value, numbers.Integral if var.is_index else numbers.Real):
                what = f"{self.name} cannot be timed without a number for {var.name}"
                raise ArgumentError.here(what, f'Give a typical one: sizes={{"{var.name}": 128}}.')
        for param in self.plain.params:
            if isinstance(param, Buffer) and min(Reference({}, values).shape(param.shape), default=0) < 0:
                raise ArgumentError.here(f"the shape of {param.name} is negative with these sizes")
        return values

    def shape_of(self, extents: Sequence[Expr]) -> tuple[int, ...]:
        """Return the value of a shape."""
        return Reference({}, self.scalars).shape(extents)

    @cached_property
    def stores(self) -> list[tuple[Store, int]]:
        """Each store of the unscheduled program, and about how many times it runs."""
        found: list[tuple[Store, int]] = []
        pending: list[tuple[Stmt, int]] = [(self.plain.body, 1)]
        while pending:
            stmt, count = pending.pop()
            if isinstance(stmt, Store):
                found.append((stmt, count))
            elif isinstance(stmt, For) and not stmt.extent.reads and stmt.extent.free <= self.scalars.keys():
                count *= max(0, self.shape_of([stmt.extent])[0])
            pending += [(child, count) for child in children(stmt)]
        return found

    @cached_property
    def steps(self) -> int:
        """How many elements and terms the unscheduled program computes."""
        return sum(count for _, count in self.stores)

    @cached_property
    def argument_bytes(self) -> int:
        """The size of all the arrays that it takes."""
        arrays = [each for each in self.plain.params if isinstance(each, Buffer)]
        return sum(math.prod(self.shape_of(each.shape)) * dtypes.size_of(each.dtype) for each in arrays)
