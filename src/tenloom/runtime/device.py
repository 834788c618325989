"""Devices."""

from __future__ import annotations

import importlib
import threading
from dataclasses import dataclass

from tenloom.base import system
from tenloom.base.errors import TargetError, explain, user_line
from tenloom.runtime.device_driver import Driver, Opener
from tenloom.runtime.gpu.driver import GpuDriver
from tenloom.target.gpu import PROBES, Gpu

# DLPack's numbers.
_TYPES = {
    "cpu": 1, "cuda": 2, "opencl": 4, "aocl": 5, "sdaccel": 6, "vulkan": 7, "metal": 8, "vpi": 9, "rocm": 10,
    "ext_dev": 12, "webgpu": 15, "hexagon": 16,
}  # fmt: skip
_ALIASES = {
    "llvm": "cpu", "c": "cpu", "stackvm": "cpu", "gpu": "cuda", "nvptx": "cuda", "cl": "opencl", "aocl_sw_emu": "aocl",
}  # fmt: skip
_NAMES = {number: name for name, number in _TYPES.items()}

_openers: dict[str, Opener | None] = {
    "cuda": lambda number: importlib.import_module("tenloom.runtime.gpu.cuda").Cuda(number),
    "opencl": lambda number: importlib.import_module("tenloom.runtime.gpu.opencl").OpenCL(number),
}
_drivers: dict[Device, Driver] = {}
_opening = threading.Lock()


@dataclass(frozen=True)
class Device:
    """Where an array lives and a kernel runs. One that is absent can still be named."""

    device_type: int
    device_id: int = 0

    def __post_init__(self) -> None:
        if self.device_type not in _NAMES:
            raise _unknown(self.device_type)

    @property
    def exist(self) -> bool:
        """Whether arrays and kernels can use this device."""
        try:
            require(self)
        except TargetError:
            return False
        return True

    def _gpu(self) -> GpuDriver | None:
        driver = None if self.shares_memory else driver_of(self)
        return driver if isinstance(driver, GpuDriver) else None

    @property
    def is_cpu(self) -> bool:
        """Whether this is the host."""
        return self.device_type == _TYPES["cpu"]

    @property
    def shares_memory(self) -> bool:
        """Whether its arrays lie in the CPU's memory."""
        return self.is_cpu or _openers.get(_NAMES[self.device_type], False) is None

    @property
    def device_name(self) -> str | None:
        """What a GPU calls itself. None for a CPU."""
        return driver.name if (driver := self._gpu()) else None

    @property
    def compute_version(self) -> str | None:
        """A GPU's generation, such as "9.0", or its version of OpenCL. None for a CPU."""
        return driver.compute_version if (driver := self._gpu()) else None

    @property
    def max_threads_per_block(self) -> int | None:
        """The most threads in a GPU's block. None for a CPU."""
        return driver.gpu.max_threads if (driver := self._gpu()) else None

    @property
    def max_shared_memory_per_block(self) -> int | None:
        """The most bytes of shared memory for a GPU's block. None for a CPU."""
        return driver.gpu.shared_bytes if (driver := self._gpu()) else None

    @property
    def multi_processor_count(self) -> int | None:
        """How many multiprocessors a GPU has. None for a CPU."""
        return driver.gpu.multiprocessors if (driver := self._gpu()) else None

    @property
    def warp_size(self) -> int:
        """How many threads run in step, which on a CPU is one."""
        return driver.gpu.warp_size if (driver := self._gpu()) else 1

    def _memory_bytes(self) -> tuple[int | None, int | None]:
        if self.shares_memory:
            return system.memory_bytes()
        return driver.memory_bytes() if (driver := self._gpu()) else (None, None)

    @property
    def available_global_memory(self) -> int | None:
        """The bytes of memory that are free. None if the device does not say, as under OpenCL."""
        return self._memory_bytes()[0]

    @property
    def total_global_memory(self) -> int | None:
        """The bytes of memory in all."""
        return self._memory_bytes()[1]

    def sync(self) -> None:
        """Wait for the device's work. A CPU kernel has finished by the time its call returns."""
        if not self.shares_memory:
            driver_of(self).sync()

    def __repr__(self) -> str:
        return f"{_NAMES[self.device_type]}({self.device_id})"


def _unknown(name: object) -> TargetError:
    return TargetError(explain(f"unknown device {name!r}", user_line(), f"The devices are: {', '.join(_TYPES)}."))


def require(dev: Device) -> Device:
    """Return a device, which must be usable."""
    if not isinstance(dev, Device):
        raise TargetError(explain(f"a {type(dev).__name__} is not a device", user_line(), "Use cpu() or device(name)."))
    if not dev.shares_memory:
        driver_of(dev)
    return dev


def register_driver(name: str, opener: Opener | None) -> None:
    """Say how to open the devices of one kind. None is for those that work in the CPU's memory, and in step with it."""
    _openers[name] = opener


def driver_of(dev: Device) -> Driver:
    """Return the one driver of a device with memory of its own, or raise to say why there is none."""
    if driver := _drivers.get(dev):
        return driver
    with _opening:
        if dev not in _drivers:
            opener = _openers.get(_NAMES[dev.device_type])
            if opener is None:
                raise TargetError(explain(f"the device {dev!r} is not available", user_line(), "Use cpu()."))
            _drivers[dev] = opener(dev.device_id)
        return _drivers[dev]


def _first_gpu(kind: str) -> Gpu | None:
    first = Device(_TYPES[kind])
    return driver.gpu if first.exist and (driver := first._gpu()) else None


PROBES.append(_first_gpu)


def cpu(dev_id: int = 0) -> Device:
    """Return the host."""
    return Device(_TYPES["cpu"], dev_id)


def device(dev_type: object, dev_id: int = 0) -> Device:
    """Return a device by its name, its DLPack number, or a target that runs on it."""
    if isinstance(dev_type, Device):
        return dev_type
    word = _NAMES.get(dev_type, "") if isinstance(dev_type, int) else str(dev_type).strip().partition(" ")[0]
    name = _ALIASES.get(word, word)
    if name not in _TYPES:
        raise _unknown(dev_type)
    return Device(_TYPES[name], dev_id)
