"""Calling a function whose kernels run on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import explain, user_line
from tenloom.runtime import dlpack, timing
from tenloom.runtime.device import Device, device, driver_of
from tenloom.runtime.device_driver import Place
from tenloom.runtime.function import ERRORS, Function
from tenloom.runtime.gpu.code import ALLOCATE, IMAGE, LAUNCH, RELEASE, GpuCode, Kernel
from tenloom.runtime.gpu.driver import GpuDriver, Launch, PreparedWork, Region, TensorMap
from tenloom.runtime.gpu.planning import Argument, Refusal, Request, requests_of
from tenloom.runtime.llvm import LinkedCode
from tenloom.runtime.nd import DeviceArray, NDArray
from tenloom.runtime.signature import Fault, Parameter, Signature

_TEMPORARY_ALIGNMENT = 512
_REMEMBERED_CALLS = _REMEMBERED_IMAGES = 64


class Loaded:
    """Some code on one device, with the memory that its calls share. They run in turn, so they can."""

    def __init__(self, code: GpuCode, dev: Device) -> None:
        driver = driver_of(dev)
        assert isinstance(driver, GpuDriver)
        self.code, self.driver, self.program = code, driver, driver.load(code)
        self._workspace: Region | None = None
        self.image = functools.lru_cache(_REMEMBERED_IMAGES)(lambda slot, *kind: driver.image(*kind))
        self.report = Region(Place(driver.allocate(24)), 24) if code.faults else None
        self._clear_report()

    def workspace(self, size: int) -> Place:
        """Return room for temporaries."""
        if self._workspace is None or self._workspace.size < size:
            # Prepared work keeps the old ones, so they must not be many.
            size = max(size, self._workspace.size * 3 // 2) if self._workspace else size
            self._workspace = None  # The old one is freed first.
            self._workspace = Region(Place(self.driver.allocate(size)), size)
        return self._workspace.place

    def _clear_report(self) -> None:
        if self.report is not None:
            self.driver.write(self.report.place, np.zeros(self.report.size, np.uint8))

    def take_fault(self, name: str) -> Exception | None:
        """Wait for the kernels, and return the error for the first fault that one has reported."""
        assert self.report is not None
        words = np.empty(3, np.int64)
        self.driver.read(self.report.place, words.view(np.uint8))
        if not words[0]:
            return None
        self._clear_report()
        fault = self.code.faults[words[0] - 1]
        return ERRORS[fault.kind](explain(f"{name}: {fault.message(words[1:].tolist())}", user_line()))


class Batch(NamedTuple):
    """The work of one call, on arguments that have been checked."""

    name: str
    driver: GpuDriver
    steps: Sequence[PreparedWork]
    reporter: Loaded | None = None  # Where its faults are reported, if it can have any.


class Replay:
    """Batches on one device that run again and again, in order. On CUDA, they are one graph."""

    def __init__(self, batches: Sequence[Batch], *, joined: bool = True) -> None:
        self._driver = batches[0].driver
        self._fallible: dict[Loaded, dict[str, None]] = {}  # Layers that share a kernel share its report.
        for batch in batches:
            if batch.reporter is not None:
                self._fallible.setdefault(batch.reporter, {})[batch.name] = None
        steps = [step for batch in batches for step in batch.steps]
        self._work = self._driver.joined(steps) if joined else GpuDriver.joined(self._driver, steps)

    def _raise_faults(self) -> None:
        for error in [loaded.take_fault(" or ".join(names)) for loaded, names in self._fallible.items()]:
            if error is not None:
                raise error

    def __call__(self) -> None:
        """Start the work. Wait for it only if it can fail."""
        with self._driver.lock:
            self._work()
            self._raise_faults()

    def seconds(self, runs: int = 1) -> float:
        """Return the time that some runs take together, by the device's clock."""
        with self._driver.lock:
            elapsed = self._driver.seconds(GpuDriver.joined(self._driver, [self._work] * runs))
            self._raise_faults()
        return elapsed


class GpuFunction(Function):
    """A compiled function whose arrays are on a GPU. A call returns once its kernels are queued."""

    def __init__(
        self,
        signature: Signature,
        faults: Sequence[Fault],
        code: GpuCode,
        linked: Callable[[], LinkedCode],
        load: Callable[[Device], Loaded],
    ) -> None:
        super().__init__(signature, faults, lambda: self._run)
        self._code, self._load, self._kind = code, load, device(code.kind).device_type
        self._requests = functools.lru_cache(_REMEMBERED_CALLS)(
            lambda arguments: requests_of(linked(), signature.symbol, arguments)
        )

    def _run(self, args: tuple[Any, ...]) -> None:
        batch = self.prepare(*args)
        Replay([batch], joined=False)()
        if any(hasattr(arg, "__dlpack__") and not isinstance(arg, NDArray | np.ndarray) for arg in args):
            batch.driver.sync()  # Their library may use them next on a stream that we know nothing of.

    def _timer(self, args: Sequence[Any]) -> timing.Timer:
        return Replay([self.prepare(*args)]).seconds

    def _on_device(self, parameter: Parameter, arg: Any) -> DeviceArray:
        name, kind = parameter.name, self._code.kind
        if not hasattr(arg, "__dlpack_device__"):
            raise self._refuse(f"{name} is a {type(arg).__name__}, not an array")
        if not isinstance(arg, DeviceArray) and dlpack.is_on_gpu(arg):
            arg = DeviceArray.borrowed(arg)
        if not isinstance(arg, DeviceArray) or arg.device.device_type != self._kind:
            where = arg.device if isinstance(arg, NDArray) else "the CPU"
            remedy = f'Copy it with nd.array(x, device("{kind}")).'
            raise self._refuse(f"{name} is on {where}, but the function runs on {kind}", remedy)
        if arg.dtype != parameter.dtype:
            raise self._refuse(f"{name} is {arg.dtype}, but must be {parameter.dtype}")
        if len(arg.shape) != len(parameter.shape or ()):
            raise self._refuse(
                f"{name} has the shape {arg.shape}, but must have {len(parameter.shape or ())} dimensions"
            )
        if parameter.is_output and not arg._writable:
            raise self._refuse(f"the output {name} is read-only", "Pass an array that can be written, such as a copy.")
        return arg

    def prepare(self, *args: Any) -> Batch:
        """Check some arguments, and return the work of a call on them without starting it."""
        self._expect_count(args)
        arrays: dict[int, DeviceArray] = {}
        arguments: list[Argument] = []
        for slot, (parameter, arg) in enumerate(zip(self._signature.parameters, args, strict=True)):
            if parameter.shape is None:
                arguments.append((self._scalar(parameter, arg).tobytes(), None, parameter.dtype))
            else:
                array = arrays[slot] = self._on_device(parameter, arg)
                arguments.append((array._place.address, array.shape, array.dtype))
        devices = list(dict.fromkeys(array.device for array in arrays.values())) or [Device(self._kind)]
        if len(devices) > 1:
            raise self._refuse(f"its arrays are on both {devices[0]} and {devices[1]}", "Copy them to one device.")
        requests = self._requests(tuple(arguments))
        if isinstance(requests, Refusal):
            given = [(dtype, shape or ()) for _, shape, dtype in arguments]
            raise self._failure(self._faults[requests.status - 1], requests.values, given)
        with driver_of(devices[0]).lock:
            return self._batch(self._load(devices[0]), arrays, requests)

    def _batch(self, loaded: Loaded, arrays: dict[int, DeviceArray], requests: Sequence[Request]) -> Batch:
        driver, kernels = (
            loaded.driver,
            [self._code.kernels[each.values[0]] for each in requests if each.name == LAUNCH],
        )
        regions = {slot: Region(array._place, array._size) for slot, array in arrays.items()}
        can_fail = any(kernel.can_fail for kernel in kernels)
        for slot, array in arrays.items():
            if can_fail and not array._size:  # A kernel takes a bad index as zero, so that element must exist.
                spare = DeviceArray.empty(tuple(max(extent, 1) for extent in array.shape), array.dtype, array.device)
                regions[slot] = Region(spare._place, spare._size)
        before, after = self._realign(driver, regions, dict.fromkeys(kernels))
        offsets, peak = _lay_out(requests, max(_TEMPORARY_ALIGNMENT, driver.view_alignment))
        steps = []
        for name, values in requests:
            if name == ALLOCATE:
                regions[values[0]] = Region(loaded.workspace(peak)._replace(offset=next(offsets)), max(values[1], 0))
            elif name == IMAGE:
                regions[values[0]] = Region(Place(loaded.image(*values)), 0)
            elif name == LAUNCH and min(values[1:7]) > 0:
                kernel = self._code.kernels[values[0]]
                args: list[Region | TensorMap | np.generic] = [regions[slot] for slot in kernel.slots]
                args += [
                    dtypes.to_numpy(kind).type(value) for kind, value in zip(kernel.scalars, values[8:], strict=True)
                ]
                args += [TensorMap(regions[slot], stride) for slot, stride in kernel.maps]
                args += [loaded.report] if kernel.can_fail and loaded.report else []
                launch = Launch(kernel.name, tuple(values[1:4]), tuple(values[4:7]), max(values[7], 0), args)
                steps.append(driver.step(loaded.program, launch))
        return Batch(self._signature.name, driver, [*before, *steps, *after], loaded if can_fail else None)

    def _realign(
        self, driver: GpuDriver, regions: dict[int, Region], kernels: Iterable[Kernel]
    ) -> tuple[list[PreparedWork], list[PreparedWork]]:
        """Put a copy in the place of each array that starts where a kernel cannot. Return the steps in and out."""
        before: list[PreparedWork] = []
        after: list[PreparedWork] = []
        for kernel in kernels:
            for slot, alignment in zip(kernel.slots, kernel.alignments, strict=True):
                place, size = regions.get(slot) or (None, 0)
                if place is not None and size and place.address % max(alignment, driver.view_alignment):
                    regions[slot] = Region(Place(driver.allocate(size)), size)
                    before.append(functools.partial(driver.copy, regions[slot].place, place, size))
                    if self._signature.parameters[slot].is_output:
                        after.append(functools.partial(driver.copy, place, regions[slot].place, size))
        return before, after


def _lay_out(requests: Sequence[Request], alignment: int) -> tuple[Iterator[int], int]:
    """Return an iterator over the offset of each temporary, and the bytes that they need together."""
    ends: dict[int, int] = {}
    offsets, peak = [], 0
    for name, values in requests:
        if name == ALLOCATE:
            offsets.append(max(ends.values(), default=0))
            ends[values[0]] = offsets[-1] + -(-max(values[1], 1) // alignment) * alignment
            peak = max(peak, ends[values[0]])
        elif name == RELEASE:
            del ends[values[0]]
    return iter(offsets), peak
