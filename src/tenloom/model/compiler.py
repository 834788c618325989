"""From a graph to a compiled model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from tenloom.base.context import PassContext
from tenloom.base.limits import collection_paused, deep_recursion
from tenloom.base.precision import FULL_PRECISION
from tenloom.codegen.llvm.builder import Unit
from tenloom.ir.expr import IntImm
from tenloom.ir.printer import plainly
from tenloom.model import emit_gpu, emit_llvm
from tenloom.model.blueprint import Blueprint
from tenloom.model.host import Kind, Port
from tenloom.model.kernels import Kernel, compile_kernels
from tenloom.model.linking import Linked
from tenloom.model.lowering import Lowering, output_names
from tenloom.model.state import State, with_states
from tenloom.model.tied_weights import with_tied_lookups
from tenloom.model.weights import SharedWeights, Weights
from tenloom.model.writer import allocates
from tenloom.relay.control import throughout
from tenloom.relay.expr import Function
from tenloom.relay.functions import check_buildable
from tenloom.relay.inference import instance_of, key_of
from tenloom.relay.passes.branches import outline_branches
from tenloom.relay.passes.pipeline import optimize
from tenloom.relay.types import TensorType
from tenloom.runtime import cache
from tenloom.runtime.gpu.plan import DevicePlan
from tenloom.runtime.program import Layer, Program, StateSpec, Tables, TensorSpec, aligned_bytes
from tenloom.target.machine import Machine

# Winograd's transforms would be launches of their own, each a trip through memory. No rule fuses them on a GPU.
# In C they would take several times the RAM and the flash.
_ONLY_FOR_CPUS = ("Winograd",)


def _skipped_passes(machine: Machine) -> list[str]:
    """Return the graph passes that a GPU or plain C does without, unless the `PassContext` requires them."""
    unsuitable = _ONLY_FOR_CPUS if machine.gpu or machine.is_plain_c else ()
    return [name for name in unsuitable if name not in PassContext.current().required_pass]


def _spec(function: Function, name: str, kind: TensorType) -> TensorSpec:
    shape = tuple(size.value if isinstance(size, IntImm) else plainly(str(size)) for size in kind.shape)
    return TensorSpec(name, dict(function.attrs.get("narrow_dtypes", ())).get(name, kind.dtype), shape)


def _state_spec(function: Function, state: State, port: Port) -> StateSpec:
    assert port.cell is not None
    is_entropy = state.name == function.attrs.get("entropy")
    return StateSpec(_spec(function, state.name, state.type), port.cell.position, state.axis, is_entropy)


class Compilation:
    """A graph on its way to a model. Until `program` is called, a tuner may give `kernels` their schedules."""

    @collection_paused()
    def __init__(self, function: Function, machine: Machine) -> None:
        check_buildable(function)
        function, self.states = with_states(function, output_names(function), allocates(machine))
        self.function, self.machine = optimize(function, _skipped_passes(machine), machine), machine
        lowering = Lowering(throughout(self.function, outline_branches), self.states, machine)
        self.host, self._lowering = lowering.program, lowering
        self.kernels: list[Kernel] = []
        self.kernel_of: list[int] = []  # For each layer.
        numbers: dict[Hashable, int] = {}
        for step in self.host.calls:
            constants = frozenset(at for at, each in enumerate(step.inputs) if each.storage.kind is Kind.WEIGHT)
            self.kernel_of.append(numbers.setdefault((key_of(step.call), constants), len(numbers)))
            if len(numbers) > len(self.kernels):
                name = "_".join(["fused", *step.operators[:8]]).replace(".", "_")
                original = getattr(step.call.op, "original", None)
                self.kernels.append(Kernel(name, instance_of(step.call), constants, machine, original))

    @property
    def notes(self) -> dict[str, Any]:
        """The model's metadata: the importer's notes, the positions of the caller's state, and its precision."""
        names, hidden = output_names(self.function), self.function.attrs.get("hidden_state", ())
        shown = {each.name: (names[each.result], each.result) for each in self.states if each.name not in hidden}
        notes = {**self.function.attrs.get("notes", {}), **({"state": shown} if shown else {})}
        return {**notes, **self.function.attrs.get("precision", FULL_PRECISION).as_notes()}

    def layers(self, kernel_of: list[int]) -> tuple[Layer, ...]:
        """Describe each layer, given the number of its kernel."""
        kernels = (self.kernels[at] for at in self.kernel_of)
        return tuple(
            Layer(step.call.origin, step.operators, number, plainly(str(step.call.checked_type)), kernel.arithmetic)
            for step, number, kernel in zip(self.host.calls, kernel_of, kernels, strict=True)
        )

    def _tables(self) -> Tables:
        counts, regions = self._lowering.cell_counts, self._lowering.regions
        scratch, state = (tuple(each.position for each in regions if each.is_state == side) for side in (False, True))
        outputs = tuple(port.cell and port.cell.position for port in self.host.outputs)
        states = tuple(_state_spec(self.function, *pair) for pair in zip(self.states, self.host.states, strict=True))
        return Tables(counts[False], scratch, counts[True], state, outputs, states)

    @collection_paused()
    @deep_recursion()
    def program(self, shared: SharedWeights | None = None) -> Program:
        """Compile the kernels and the entry functions, and pack the weights, or only place them among `shared` ones."""
        own = self.kernels if self.machine.gpu else with_tied_lookups(self.host.calls, self.kernels, self.kernel_of)
        general = [each.generalized() for each in own]
        device, compiled, unit = self.machine.gpu, compile_kernels([each for each, _ in general]), Unit(self.machine)
        kernels, code = [own[at] for at in self.kernel_of], [compiled[at] for at in self.kernel_of]
        policy, may_move = (
            emit_gpu.POLICY if device else emit_llvm.POLICY,
            "movable_weights" in self.function.attrs and not device,
        )
        weights = self.weights = shared or Weights(policy.alignment("uint8"), may_move=may_move)
        linked = Linked(self.host, kernels, code, [general[at][1] for at in self.kernel_of], policy, weights)
        signatures = emit_llvm.define_entry(unit, linked, emit_gpu.DeviceRun if device else emit_llvm.Run)
        defaults = {
            name: (linked.weights.add(array), array.shape)
            for name, array in self.function.attrs.get("defaults", {}).items()
        }
        places = {"defaults": defaults, "movable_weights": list(linked.weights.movable.items())}
        entry = cache.compiled(unit.text(), self.machine, optimize=False)
        # It stands for the whole model when a CPU is tested.
        features = tuple(sorted({*entry.features, *(name for each in compiled for name in each.artifact.features)}))
        entry = replace(entry, signatures=signatures, faults=tuple(unit.faults), features=features)
        # Different calls can come to the same code, which must be linked once.
        artifacts = {each.identity: each.artifact for each in compiled}
        numbers = {identity: number for number, identity in enumerate(artifacts)}
        inputs, outputs = (
            tuple(_spec(self.function, port.name, port.value.type) for port in ports)
            for ports in (self.host.inputs, self.host.outputs)
        )
        return Program(
            inputs,
            outputs,
            self.layers([numbers[each.identity] for each in code]),
            entry,
            tuple(artifacts.values()),
            aligned_bytes(0) if shared else weights.block(),
            self._tables(),
            notes=self.notes | {name: each for name, each in places.items() if each},
            blueprint=Blueprint.of(self.host, kernels),
            gpu=DevicePlan(device.kind) if device else None,
            cpu=self.machine.cpu,
            spans=shared.take_spans() if shared else (),
        )


def fleet_of(compilations: Iterable[Compilation]) -> list[Program]:
    """Return a graph's builds for several CPUs, with one block of weights."""
    weights = SharedWeights(emit_llvm.POLICY.alignment("uint8"))
    builds = [each.program(weights) for each in compilations]
    block = weights.block()
    return [replace(each, constants=block) for each in builds]
