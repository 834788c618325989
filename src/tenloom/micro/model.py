"""A model whose code is plain C."""

import ctypes
import functools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, BoundsError, TargetError
from tenloom.micro.ports import PortExecutor, PortModel, spec_of
from tenloom.micro.report import Report, checked_budget, report_of
from tenloom.micro.selftest import Vector, selftest
from tenloom.model.blueprint import Blueprint
from tenloom.model.compiler import Compilation
from tenloom.model.emit_c import Assembly
from tenloom.relay.expr import Function
from tenloom.runtime.c import host
from tenloom.runtime.c.sources import Sources
from tenloom.runtime.executor import Destination
from tenloom.runtime.function import ERRORS
from tenloom.runtime.model import Array, Model, Session
from tenloom.runtime.program import Layer, StateSpec
from tenloom.runtime.samples import random_inputs
from tenloom.target.machine import host as this_machine
from tenloom.te.tensor import PlaceholderOp, post_order

_VECTORS = 2


def _as_indices(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Reduce the integers to zeros and ones, which any table has room for."""
    return {name: np.asarray(array % 2) if array.dtype.kind in "iu" else array for name, array in inputs.items()}


class _Linked:
    """The C, compiled for this machine. It has an arena, and so a state, of its own."""

    def __init__(self, sources: Sources) -> None:
        symbols = [host.symbol_of(0), *[f"{sources.name}_state"] * bool(sources.states)]
        self._code = host.linked([sources], [], symbols)
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * len(sources.ports))
        self.entry, self._locator = prototype(self._code.addresses[symbols[0]]), self._code.addresses[symbols[-1]]

    def _view(self, spec: StateSpec) -> Array:
        shape, dtype = tuple(map(int, spec.tensor.shape)), dtypes.to_numpy(spec.tensor.dtype)
        address = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int32)(self._locator)(spec.position)
        memory: Any = (ctypes.c_uint8 * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memory, dtype).reshape(shape)

    def read(self, spec: StateSpec) -> Array:
        return self._view(spec).copy()

    def write(self, spec: StateSpec, array: Array) -> None:
        self._view(spec)[...] = array


class _HostExecutor(PortExecutor):
    def __init__(self, model: "CModel") -> None:
        super().__init__(model)
        self._model = model

    def run(self, arrays: Sequence[Array], destination: Destination | None, linked: _Linked) -> list[Array]:
        model, arrays = self._model, [np.require(array, requirements="A") for array in arrays]
        for spec, array in zip(model.inputs, arrays, strict=True):
            if array.shape != spec.shape:
                raise model._refuse(f"input {spec.name!r} has the shape {list(array.shape)}")
        ports = [port for port in model.sources.ports if port.is_output]
        destination = destination or self.new_output
        outputs = [np.require(destination(at, port.shape or ()), requirements="A") for at, port in enumerate(ports)]
        if status := linked.entry(*(array.ctypes.data for array in (*arrays, *outputs))):
            fault = model.sources.faults[status - 1]
            raise ERRORS[fault.kind](f"the model failed: {fault.parts[0]}")
        return outputs


class CModel(PortModel):
    """A model as plain C, from `tenloom.compile` with a `c` target. `run` first compiles the C for this machine."""

    def __init__(
        self,
        function: Function,
        compilation: Compilation,
        lean: frozenset[int] = frozenset(),
        *,
        scheduled: bool = True,
    ) -> None:
        self._function, self._compilation, self._lean = function, compilation, lean
        assembly = Assembly(compilation, lean=lean, scheduled=scheduled)
        self._project, self._kernels, self._ports = assembly.project, assembly.kernels, assembly.project.ports
        specs = (spec_of(port) for port, _ in self._project.states)
        self._states = tuple(StateSpec(spec, at, None, False) for at, spec in enumerate(specs))
        self._executor, self._own_session = _HostExecutor(self), Session(self)  # type: ignore[assignment]

    @functools.cached_property
    def sources(self) -> Sources:
        """The `.c` and the `.h`, under the name `model`."""
        return self._project.sources("model")

    @functools.cached_property
    def report(self) -> Report:
        """The RAM and the flash that it needs. Print it for a table of the layers."""
        return report_of(self.sources)

    def within(self, *, ram: int | None = None, flash: int | None = None) -> "CModel":
        """Return a model that fits budgets in bytes, or raise `BudgetError`, which names the layer that peaks.

        To fit the RAM, layers near the peak give up some speed for less scratch.
        """
        ram, flash = checked_budget("ram", ram), checked_budget("flash", flash)
        model, report = self, self.report
        while ram is not None and report.ram > ram:
            # The arena can exceed the largest live set, so a layer must be that much further below the budget.
            most = ram - (report.ram - report.largest_live_set)
            layers = zip(self._compilation.kernel_of, report.layers, strict=True)
            lean = model._lean | {kernel for kernel, layer in layers if layer.scratch_bytes and layer.live_bytes > most}
            if lean == model._lean:
                break
            model = CModel(self._function, self._compilation, lean)
            model._definition, report = self._definition, model.report
        report.require(ram, flash)
        return model

    def unscheduled(self) -> "CModel":
        """Return the same graph with each stage as the plain loops that define it, to compare with."""
        model = CModel(self._function, self._compilation, scheduled=False)
        model._definition = self._definition
        return model

    def export(
        self, folder: str | os.PathLike[str], name: str = "model", *, vectors: Sequence[Mapping[str, Any]] | None = None
    ) -> list[Path]:
        """Write `name.c`, `name.h`, `name_selftest.c` and `name_report.txt` into a folder, and return their paths.

        `vectors` are the self-test's inputs, by default random ones. Its expected outputs come from a build of the same
        graph through LLVM.
        """
        sources = self._project.sources(name)
        if vectors is not None and (not isinstance(vectors, Sequence) or not vectors):
            raise ArgumentError.here("vectors must be a list, with a dictionary of inputs for each")
        stages = post_order(each.op for kernel in self._compilation.kernels for each in kernel.outputs)
        floats = (op.output(0).dtype in dtypes.FLOATS for op in stages if not isinstance(op, PlaceholderOp))
        extras = {
            f"{name}_selftest.c": selftest(sources, self._vectors(vectors), has_floats=any(floats)),
            f"{name}_report.txt": f"{replace(self.report, name=name)}\n",
        }
        return replace(sources, files={**sources.files, **extras}).write(folder)

    def _vectors(self, given: Sequence[Mapping[str, Any]] | None) -> list[Vector]:
        # C computes in float32 at any precision, where this machine would take the narrower arithmetic that is allowed.
        exact = self._function.with_attr("precision", self._precision._replace(level="highest"))
        reference = Model(Compilation(exact, this_machine()).program())

        def vector(inputs: Mapping[str, Any]) -> Vector:
            return Vector(self._arrays(inputs), reference.run(inputs))

        if given is not None:
            return list(map(vector, given))
        drawn = [random_inputs(self.inputs, {}, seed) for seed in range(_VECTORS)]
        try:
            return list(map(vector, drawn))
        except BoundsError:  # The 8-bit or 16-bit inputs are indices, and not quantized values.
            reference.reset()
            return [vector(_as_indices(inputs)) for inputs in drawn]

    @property
    def _layers(self) -> tuple[Layer, ...]:
        return self._compilation.layers(self._compilation.kernel_of)

    @property
    def _blueprint(self) -> Blueprint:
        return Blueprint.of(self._compilation.host, [self._kernels[at] for at in self._compilation.kernel_of])

    def _new_state(self) -> _Linked:
        return _Linked(self.sources)

    @property
    def _notes(self) -> Mapping[str, Any]:
        return {name: self._compilation.notes.get(name, {}) for name in ("state", "precision", "error_report")}

    def profile(self, inputs: Mapping[str, Any], runs: int = 10) -> NoReturn:
        """Refuse: this machine's times say little about another's."""
        raise TargetError.here("a model in C is not timed on this machine", "Count its instructions on a board.")

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        """Refuse: the sources are what there is to keep."""
        raise self._is_only_c()

    def __getattr__(self, name: str) -> Any:
        raise self._is_only_c() if name == "_program" else AttributeError(name)

    @staticmethod
    def _is_only_c() -> TargetError:
        return TargetError.here(
            "this model is C source, with no native code", "Write it with export, or with tenloom compile."
        )
