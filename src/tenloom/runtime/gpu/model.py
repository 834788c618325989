"""Running a compiled model on a GPU: over one arena in the device's memory, and on CUDA as one graph."""

from __future__ import annotations

import collections
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.runtime.device import Device, require
from tenloom.runtime.gpu import plan
from tenloom.runtime.gpu.function import Batch, GpuFunction, Replay
from tenloom.runtime.module import Module
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.program import Program
from tenloom.runtime.signature import Fault

Array = np.ndarray[Any, Any]
Counters = tuple[int, ...]

# Each set of input shapes has its own inputs, outputs and graph.
_REMEMBERED_SHAPES = 8
_REMEMBERED_TRIPS = 1024


class ResolvedSizes(NamedTuple):
    """What a model's sizes come to for some shapes of its inputs."""

    shapes: Sequence[tuple[int, ...]]  # Of the inputs, then the outputs.
    arena: int
    numbers: Callable[[Counters], Sequence[int]]


class Launches:
    """A model's memory and launches, for inputs of some shapes."""

    def __init__(self, model: DeviceModel, layout: ResolvedSizes, arena: DeviceArray) -> None:
        self._model, program = model, model.program
        pairs = zip(layout.shapes, (*program.inputs, *program.outputs), strict=True)
        own = [DeviceArray.empty(shape, dtypes.storage(spec.dtype), model.device) for shape, spec in pairs]
        self.inputs, self.outputs = own[: len(program.inputs)], own[len(program.inputs) :]
        self._blocks = [*own, model.constants, arena]
        self._numbers = functools.lru_cache(_REMEMBERED_TRIPS)(layout.numbers)
        self._graphs: dict[int, Replay] = {}

    def _value(self, operand: plan.Operand, counters: Counters) -> Any:
        first, *shape = self._numbers(counters)[operand.position : operand.position + 1 + operand.rank]
        return (
            first if operand.block is None else self._blocks[operand.block].view_at(first, tuple(shape), operand.dtype)
        )

    def _holds(self, condition: plan.Operand, counters: Counters) -> bool:
        value = self._value(condition, counters)
        return bool(value if condition.block is None else value.numpy().item())

    def _batch(self, launch: plan.Launch, counters: Counters) -> Batch:
        layer, operands = self._model.program.layers[launch.layer], (self._value(x, counters) for x in launch.operands)
        return self._model.functions[layer.kernel].prepare(*operands)._replace(name=str(layer))

    def _stretches(
        self, steps: Sequence[plan.Step], counters: Counters
    ) -> Iterator[tuple[list[plan.Launch], Counters]]:
        """Take the steps, but yield each run of launches, which the caller must start before it asks for more."""
        for is_launch, group in itertools.groupby(steps, lambda step: isinstance(step, plan.Launch)):
            if is_launch:
                yield [step for step in group if isinstance(step, plan.Launch)], counters
                continue
            for step in group:
                match step:
                    case plan.Copy(target, source):
                        self._value(target, counters).copyfrom(self._value(source, counters))
                    case plan.Check(condition, parts, values) if not self._holds(condition, counters):
                        raise ArgumentError.here(
                            Fault("argument", tuple(parts)).message([self._value(x, counters) for x in values])
                        )
                    case plan.Branch(condition, if_true, if_false):
                        yield from self._stretches(if_true if self._holds(condition, counters) else if_false, counters)
                    case plan.Loop():
                        yield from self._trips(step, counters)

    def _trips(self, loop: plan.Loop, counters: Counters) -> Iterator[tuple[list[plan.Launch], Counters]]:
        for trip in itertools.count() if loop.trips is None else range(self._value(loop.trips, counters)):
            if loop.flag is not None and not self._holds(loop.flag, counters):
                break
            yield from self._stretches(loop.body, (*counters[: loop.counter], trip, *counters[loop.counter + 1 :]))

    def _everything(self) -> Iterator[tuple[list[plan.Launch], Counters]]:
        whole = self._model.program.gpu
        assert whole is not None
        return self._stretches(whole.steps, (0,) * whole.counters)

    def _replays(self) -> Iterator[Replay]:
        """What runs with every counter at zero is kept, as a graph. Later trips are launched one by one."""
        for launches, counters in self._everything():
            if any(counters):
                yield Replay([self._batch(each, counters) for each in launches], joined=False)
                continue
            if launches[0].layer not in self._graphs:
                self._graphs[launches[0].layer] = Replay([self._batch(each, counters) for each in launches])
            yield self._graphs[launches[0].layer]

    def run(self) -> None:
        """Compute the outputs from the inputs. Only a flag or a checked index makes the CPU wait for the device."""
        for replay in self._replays():
            replay()

    def seconds(self, runs: int) -> float:
        """Return the time that each stretch takes when it runs some times over, by the device's clock, in all."""
        return sum(replay.seconds(runs) for replay in self._replays())

    def profile(self) -> Array:
        """Run the layers one by one. Return a row for each, with its seconds and how often it ran."""
        rows = np.zeros((len(self._model.program.layers), 2))
        for launches, counters in self._everything():
            for each in launches:
                rows[each.layer] += Replay([self._batch(each, counters)], joined=False).seconds(), 1
        return rows


class DeviceModel:
    """A model's kernels and constants on a device. Runs share its memory, so they hold `lock`."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device, self.lock = program, require(device), threading.Lock()
        self.functions: list[GpuFunction] = []
        for artifact in program.kernels:
            function = Module([artifact]).entry_func
            assert isinstance(function, GpuFunction)
            self.functions.append(function)
        self.constants = DeviceArray.empty(program.constants.shape, "uint8", device)
        self.constants.copyfrom(program.constants)
        self._arena = DeviceArray.empty((0,), "uint8", device)
        self._prepared: collections.OrderedDict[Any, Launches] = collections.OrderedDict()

    def launches(self, inputs: Sequence[Array], layout: Callable[[], ResolvedSizes]) -> Launches:
        """Return the launches for some inputs' shapes, with those inputs copied in."""
        key = tuple(each.shape for each in inputs)
        if key not in self._prepared:
            sizes = layout()
            if sizes.arena > self._arena.shape[0]:
                self._prepared.clear()  # They would keep the old arena alive.
                self._arena = DeviceArray.empty((sizes.arena,), "uint8", self.device)
            self._prepared[key] = Launches(self, sizes, self._arena)
            if len(self._prepared) > _REMEMBERED_SHAPES:
                self._prepared.popitem(last=False)
        self._prepared.move_to_end(key)
        for own, given in zip(self._prepared[key].inputs, inputs, strict=True):
            own.copyfrom(given)
        return self._prepared[key]
