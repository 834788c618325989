"""Devices."""

from dataclasses import dataclass

from tenloom.base.errors import TargetError, explain, user_line

# DLPack's numbers.
_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10, "ext_dev": 12}
_ALIASES = {"llvm": "cpu", "c": "cpu", "gpu": "cuda", "cl": "opencl"}
_NAMES = {number: name for name, number in _TYPES.items()}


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
        return self.device_type == _TYPES["cpu"]

    @property
    def compute_version(self) -> str | None:
        """A GPU's generation, such as "9.0". None for a CPU."""
        require(self)
        return None

    @property
    def max_threads_per_block(self) -> int | None:
        """The most threads in a GPU's block. None for a CPU."""
        require(self)
        return None

    @property
    def warp_size(self) -> int:
        """How many threads run in step, which on a CPU is one."""
        require(self)
        return 1

    def sync(self) -> None:
        """Wait for the device's work. A CPU kernel has finished by the time its call returns."""
        require(self)

    def __repr__(self) -> str:
        return f"{_NAMES[self.device_type]}({self.device_id})"


def _unknown(name: object) -> TargetError:
    return TargetError(explain(f"unknown device {name!r}", user_line(), f"The devices are: {', '.join(_TYPES)}."))


def require(dev: Device) -> Device:
    """Return a device, which must be usable."""
    if not isinstance(dev, Device):
        raise TargetError(explain(f"a {type(dev).__name__} is not a device", user_line(), "Use cpu() or device(name)."))
    if not dev.exist:
        raise TargetError(explain(f"the device {dev!r} is not available", user_line(), "Use cpu()."))
    return dev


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
