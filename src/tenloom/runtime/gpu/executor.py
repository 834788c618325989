"""Runs a compiled model on a GPU, on arrays that may lie there or on the CPU."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.runtime import dlpack, native
from tenloom.runtime.device import Device, device, driver_of
from tenloom.runtime.executor import COMMIT, RUN, Destination, Executor, as_stored
from tenloom.runtime.function import checked_view
from tenloom.runtime.gpu.driver import at
from tenloom.runtime.gpu.model import DeviceModel, Server
from tenloom.runtime.gpu.requests import Request
from tenloom.runtime.gpu.state import DeviceState
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.prepared import Arguments
from tenloom.runtime.program import Program, TensorSpec
from tenloom.runtime.tables import State

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

# The most that a kernel asks of an address, which is for `wmma`.
_ALIGNMENT = 32


class Placed(NamedTuple):
    """A dense tensor, in memory that someone else keeps alive."""

    address: int
    shape: Shape
    dtype: str

    @property
    def size(self) -> int:
        """Its bytes."""
        return math.prod(self.shape) * dtypes.size_of(self.dtype)


def _placed(array: Array | Placed) -> Placed:
    return array if isinstance(array, Placed) else Placed(array.ctypes.data, array.shape, array.dtype.name)


def _like(spec: TensorSpec, shape: Sequence[int], address: int = 0) -> Placed:
    return Placed(address, tuple(shape), dtypes.storage(spec.dtype))


def checked_array(name: str, arg: Any, dtype: str, rank: int, refuse: Callable[..., ArgumentError]) -> Any:
    """As `checked_view`, but an array on a GPU stays there."""
    if not isinstance(arg, DeviceArray):
        if not dlpack.is_on_gpu(arg):
            return checked_view(name, arg, dtype, rank, refuse)
        arg = DeviceArray.borrowed(arg, for_one_call=True)
    if arg.dtype != dtypes.storage(dtype):
        raise refuse(f"{name} is {arg.dtype}, but must be {dtypes.storage(dtype)}")
    if len(arg.shape) != rank:
        raise refuse(f"{name} has the shape {arg.shape}, but must have {rank} dimensions")
    return arg


class GpuExecutor(Executor):
    """Runs a program on any GPU of its kind. Runs on one GPU take turns."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        assert program.gpu is not None
        self.first_device, self._models = device(program.gpu.kind), dict[Device, DeviceModel]()

    @functools.cached_property
    def _entries(self) -> list[Callable[[bytes], tuple[int, int, int] | None]]:
        return [native.address_launcher(self._code, each) for each in self.program.entry.signatures]

    def _enter(self, function: int, arguments: Sequence[Array | Placed]) -> tuple[int, int, int] | None:
        placed = list(map(_placed, arguments))
        described = Arguments([(each.dtype, each.shape) for each in placed])
        return self._entries[function](described.at(each.address for each in placed))

    def _launch(self, function: int, arguments: Sequence[Any]) -> None:
        if outcome := self._enter(function, arguments):
            raise self._failure(outcome, [each.shape for each in arguments])

    def new_state(self) -> State:
        assert self.program.tables is not None
        return DeviceState(self.program.tables)

    def shapes_of(self, inputs: Sequence[Shape]) -> list[Shape | None]:
        """Check the shapes of some inputs. Return those of the outputs, or None where the run decides."""
        return self.sizes(list(map(_like, self.program.inputs, inputs))).outputs

    def _on(self, dev: Device) -> DeviceModel:
        if dev not in self._models:
            self._models[dev] = DeviceModel(self.program, dev)
        return self._models[dev]

    def _make_requests(self, server: Server, blocks: Sequence[Placed], tables: Sequence[Array]) -> None:
        if outcome := server.serve_native(lambda: self._enter(RUN, [*blocks, *tables])):
            raise self._failure(outcome, [each.shape for each in blocks])

    def run_in_place(
        self,
        dev: Device,
        inputs: Sequence[tuple[int, Shape]],
        destination: Callable[[int, Shape], int],
        state: DeviceState | None = None,
        times: Array | None = None,
    ) -> None:
        """Queue a run on tensors at some addresses, from within the driver's `on_stream`.

        `destination` gives the address of an output, from its position and its shape.
        """
        program, model = self.program, self._on(dev)
        driver = model.queue.driver
        blocks = [_like(spec, shape, address) for spec, (address, shape) in zip(program.inputs, inputs, strict=True)]
        sizes, late = self.sizes(blocks), list[tuple[int, Placed]]()
        for position, shape in enumerate(sizes.outputs):
            if shape is not None:
                blocks.append(_like(program.outputs[position], shape, destination(position, shape)))
        alignment = max(_ALIGNMENT, driver.view_alignment)
        for number, given in enumerate(blocks):
            if given.address % alignment and given.size:
                blocks[number] = given._replace(address=model.buffer(("aligned", number), given.size))
                if number < len(inputs):
                    driver.copy(at(blocks[number].address), at(given.address), given.size)
                else:
                    late.append((given.address, blocks[number]))
        blocks.append(Placed(model.constants._place.address, model.constants.shape, "uint8"))
        blocks.append(Placed(model.buffer("arena", sizes.arena), (sizes.arena,), "uint8"))
        if state is not None:
            state.move_to(dev)
        server = Server(model, state, times)
        server.is_static &= None not in sizes.outputs  # The table must say where such an output lies.
        tables = model.words, model.words[:0] if state is None else state.words
        model.run(tuple(blocks), server, lambda: self._make_requests(server, blocks, tables))
        for position, cell in enumerate(self._held):
            if cell is not None:
                spec = program.outputs[position]
                address, *extents = model.words[cell : cell + 1 + len(spec.shape)].tolist()
                late.append((destination(position, tuple(extents)), _like(spec, extents, address)))
        for address, result in late:
            if result.size:
                driver.copy(at(address), at(result.address), result.size)
        if state is not None and times is None:
            self._launch(COMMIT, (state.words,))

    def _is_ours(self, array: Any) -> bool:
        return isinstance(array, DeviceArray) and array.device.device_type == self.first_device.device_type

    def run(
        self, arrays: Sequence[Any], destination: Destination | None, state: Any = None, times: Array | None = None
    ) -> list[Any]:
        """Run on the GPU and the stream of the inputs. Arrays that lie elsewhere are copied."""
        there = list(filter(self._is_ours, arrays))
        dev = there[0].device if there else (state and state.device) or self.first_device
        driver, streams = driver_of(dev), [each._stream for each in there if each._stream is not None]
        outputs: dict[int, Any] = {}
        staged: dict[int, DeviceArray] = {}

        def address_of(array: Any, name: tuple[str, int], spec: TensorSpec) -> DeviceArray:
            if not self._is_ours(array):
                kind = _like(spec, array.shape)
                return DeviceArray(at(self._on(dev).buffer(name, kind.size)), kind.shape, kind.dtype, dev)
            if array.device != dev:
                what = f"the {name[0]} {spec.name!r} is on {array.device}, but the model is running on {dev}"
                raise ArgumentError.here(what, "Put the inputs and the outputs on one device.")
            if array._stream not in (None, *streams[:1]):  # Its library is working on another stream.
                streams.append(array._stream)
                driver.sync()
            own: DeviceArray = array
            return own

        def place_output(position: int, shape: Shape) -> int:
            spec = self.program.outputs[position]
            if destination is None and there:
                outputs[position] = DeviceArray.empty(shape, dtypes.storage(spec.dtype), dev)
            else:
                outputs[position] = (destination or self.new_output)(position, shape)
            staged[position] = address_of(outputs[position], ("output", position), spec)
            return staged[position]._place.address

        stream = streams[0] if streams else None
        streams = [stream]
        try:
            with driver.on_stream(stream):
                inputs = []
                for position, (spec, array) in enumerate(zip(self.program.inputs, arrays, strict=True)):
                    if (own := address_of(array, ("input", position), spec)) is not array:
                        own.copyfrom(as_stored(array) if isinstance(array, np.ndarray) else array)
                    inputs.append((own._place.address, own.shape))
                self.run_in_place(dev, inputs, place_output, state, times)
                for position, output in outputs.items():
                    if isinstance(output, np.ndarray):
                        if output.size:
                            driver.read(staged[position]._place, output.reshape(-1).view(np.uint8))
                    elif output is not staged[position]:
                        output.copyfrom(staged[position])
        finally:
            if len(streams) > 1:
                driver.sync()
        return [outputs[position] for position in sorted(outputs)]


class Format2Executor(GpuExecutor):
    """Runs a GPU model of format 2, whose plan lists its calls."""

    def _make_requests(self, server: Server, blocks: Sequence[Placed], tables: Sequence[Array]) -> None:
        assert self.program.gpu is not None
        calls, inputs = self.program.gpu.calls, blocks[: len(self.program.inputs)]
        ranks = [each[2] for operands, guards in calls for each in (*operands, *(flag for flag, _ in guards))]
        self._launch(RUN, [*inputs, places := np.empty(len(ranks) + sum(ranks), np.int64)])
        numbers = iter(places.tolist())

        def words(block: int | None, dtype: str, rank: int) -> list[int]:
            return [next(numbers) + (0 if block is None else blocks[block].address), *itertools.islice(numbers, rank)]

        for layer, ((operands, guards), operations) in enumerate(
            zip(calls, self.sizes(inputs).operations, strict=True)
        ):
            arguments = [word for each in operands for word in words(*each)]
            flags = [(flag[0], words(*flag)[0], side) for flag, side in guards]
            if all(
                bool(x if block is None else server.serve((Request.READ, x, 1))) == side for block, x, side in flags
            ):
                server.serve((Request.LAUNCH, layer, operations, 0, *arguments))


def gpu_executor_of(program: Program) -> GpuExecutor:
    """Return what runs a GPU's program."""
    return (GpuExecutor if program.tables else Format2Executor)(program)
