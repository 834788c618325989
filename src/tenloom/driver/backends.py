"""The hook by which a kind of target brings its own passes and code generator."""

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tenloom.base.errors import TargetError, explain, user_line
from tenloom.ir.stmt import Buffer, PrimFunc
from tenloom.passes.pipeline import Pass
from tenloom.runtime.artifact import Artifact
from tenloom.target.target import Target

if TYPE_CHECKING:
    from tenloom.auto.choices import Choices
    from tenloom.te import Schedule, Tensor


class Lowered(NamedTuple):
    """A lowered function, and each (input, output) that a caller may pass one array for."""

    function: PrimFunc
    in_place: Collection[tuple[Buffer, Buffer]]


class Activity(NamedTuple):
    """What a unit does from one cycle up to another. The kind "stall" is waiting for another unit."""

    start: int
    end: int
    kind: str
    text: str


class Timeline(NamedTuple):
    """One call on a simulated machine, by the name of each unit."""

    cycles: int
    hertz: float
    units: Mapping[str, Sequence[Activity]]


class Accelerator(NamedTuple):
    """What `kernel`, `tune` and `view` need of a machine that the built-in rules and clocks do not know."""

    name: Callable[[Target], str]  # What tuning records are filed under.
    schedule: "Callable[[Sequence[Tensor], Target, Choices], Schedule]"  # Its automatic rule.
    timeline: Callable[[Artifact], Timeline]


class Backend(NamedTuple):
    """How functions become code for one kind of target.

    A back end with options or memory of its own also calls `register_kind` in `target/target.py`, or
    `register_driver` in `runtime/device.py`. docs/accelerators.md is the guide.
    """

    passes: Sequence[Pass]
    generate: Callable[[Mapping[str, Lowered], Target], Artifact]
    accelerator: Accelerator | None = None


# A back end, or the name of the module whose `BACKEND` it is, which is imported on first use.
_backends: dict[str, Backend | str] = {
    "llvm": "tenloom.driver.cpu",
    "c": "tenloom.driver.c",
    "cuda": "tenloom.driver.gpu",
    "opencl": "tenloom.driver.gpu",
}


# Each is given a GPU's kind and the source of its kernels, and returns the source to compile.
SOURCE_REWRITERS: list[Callable[[str, str], str]] = []
# Each is given CUDA source and an architecture. It returns what the driver is to load, or None to leave it to NVRTC.
CUDA_COMPILERS: list[Callable[[str, str], bytes | None]] = []
# Each tells whether a user's function now has a say in those. No cache of GPU kernels may then be read or written.
GPU_HOOKS_IN_USE: list[Callable[[], bool]] = []


def register_backend(kind: str, backend: Backend | str) -> None:
    """Say how to build for a kind of target."""
    _backends[kind] = backend


def has_backend(target: Target) -> bool:
    """Tell whether anything builds for a target."""
    return target.kind.name in _backends


def accelerator_of(target: Target) -> Accelerator | None:
    """Return what a target's back end says of its machine, if that is neither a CPU nor a GPU."""
    return backend_of(target).accelerator if has_backend(target) else None


def backend_of(target: Target) -> Backend:
    """Return the back end that builds for a target."""
    found = _backends.get(target.kind.name)
    if found is None:
        what = f"there is no back end for {target.kind.name} targets"
        raise TargetError(explain(what, user_line(), f"There are ones for: {', '.join(_backends)}."))
    backend: Backend = importlib.import_module(found).BACKEND if isinstance(found, str) else found
    return backend
