"""Running a compiled model on a GPU: over one arena in the device's memory, and on CUDA as one graph."""

import collections
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime.device import Device, require
from tenloom.runtime.device_array import DeviceArray
from tenloom.runtime.gpu.function import Batch, GpuFunction, Replay
from tenloom.runtime.module import Module
from tenloom.runtime.program import Operand, Program

Array = np.ndarray[Any, Any]

# Each set of input shapes has its own inputs, outputs and graph.
_REMEMBERED_SHAPES = 8


class Layout(NamedTuple):
    """What a model's sizes come to for some shapes of its inputs."""

    shapes: Sequence[tuple[int, ...]]  # Of the inputs, then the outputs.
    arena: int
    numbers: Sequence[int]  # For each operand of each call: a size, or else an offset and a shape.


class _Stretch(NamedTuple):
    """Calls that run together, if each boolean has the value beside it."""

    guards: Sequence[tuple[DeviceArray, bool]]
    batches: Sequence[Batch]

    def is_wanted(self) -> bool:
        return all(bool(flag.numpy().reshape(-1)[0]) == side for flag, side in self.guards)


def _joined(layers: Sequence[_Stretch]) -> list[_Stretch]:
    """Make one stretch of neighbours that no branch guards."""
    stretches: list[_Stretch] = []
    for guarded, group in itertools.groupby(layers, lambda layer: bool(layer.guards)):
        run = list(group)
        stretches += run if guarded else [_Stretch((), [batch for layer in run for batch in layer.batches])]
    return stretches


class Session:
    """A model's memory and launches, for inputs of some shapes."""

    def __init__(self, model: "DeviceModel", layout: Layout, arena: DeviceArray) -> None:
        program = model.program
        pairs = zip(layout.shapes, (*program.inputs, *program.outputs), strict=True)
        own = [DeviceArray.empty(shape, dtypes.storage(spec.dtype), model.device) for shape, spec in pairs]
        self.inputs, self.outputs = own[: len(program.inputs)], own[len(program.inputs) :]
        blocks, numbers = [*own, model.constants, arena], iter(layout.numbers)

        def value(operand: Operand) -> Any:
            first = next(numbers)
            if operand.block is None:
                return first
            return blocks[operand.block].view_at(first, tuple(itertools.islice(numbers, operand.rank)), operand.dtype)

        assert program.gpu is not None
        self._layers = []
        for layer, call in zip(program.layers, program.gpu.calls, strict=True):
            batch = model.functions[layer.kernel].prepare(*map(value, call.operands))._replace(name=str(layer))
            self._layers.append(_Stretch([(value(flag), side) for flag, side in call.guards], [batch]))
        self._stretches = [(each, Replay(each.batches)) for each in _joined(self._layers)]

    def run(self) -> None:
        """Compute the outputs from the inputs. Only a branch or a checked index makes the CPU wait for the device."""
        for stretch, replay in self._stretches:
            if stretch.is_wanted():
                replay()

    def seconds(self, runs: int) -> float:
        """Return the time that some runs take together, by the device's clock."""
        return sum(replay.seconds(runs) for stretch, replay in self._stretches if stretch.is_wanted())

    def layer_seconds(self) -> list[float]:
        """Run the layers one by one, and return the time of each."""
        return [Replay(each.batches, joined=False).seconds() if each.is_wanted() else 0.0 for each in self._layers]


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
        self._sessions: collections.OrderedDict[Any, Session] = collections.OrderedDict()

    def session(self, inputs: Sequence[Array], layout: Callable[[], Layout]) -> Session:
        """Return the session for some inputs' shapes, with those inputs copied in."""
        key = tuple(each.shape for each in inputs)
        if key not in self._sessions:
            sizes = layout()
            if sizes.arena > self._arena.shape[0]:
                self._sessions.clear()  # They would keep the old arena alive.
                self._arena = DeviceArray.empty((sizes.arena,), "uint8", self.device)
            self._sessions[key] = Session(self, sizes, self._arena)
            if len(self._sessions) > _REMEMBERED_SHAPES:
                self._sessions.popitem(last=False)
        self._sessions.move_to_end(key)
        for own, given in zip(self._sessions[key].inputs, inputs, strict=True):
            own.copyfrom(given)
        return self._sessions[key]
