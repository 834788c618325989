"""A module's GPU kernels, and how its CPU code asks for them.

That code touches no array. It makes four kinds of `call_packed`, which the runtime records and then carries out:

    ALLOCATE(slot, bytes)    RELEASE(slot)    IMAGE(slot, width, height, dtype)
    LAUNCH(kernel, grid x y z, block x y z, shared bytes, scalars...)

A slot is an argument's position, or a greater number for a temporary.
"""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenloom.runtime.signature import Fault

ALLOCATE, RELEASE, IMAGE, LAUNCH = "gpu.allocate", "gpu.release", "gpu.image", "gpu.launch"


class Kernel(NamedTuple):
    """What a kernel takes, in order: buffers, scalars, tensor maps, and where to report a fault if it can have one."""

    name: str
    slots: tuple[int, ...]
    alignments: tuple[int, ...]  # What each buffer's address must be a multiple of.
    scalars: tuple[str, ...]
    can_fail: bool
    maps: tuple[tuple[int, int], ...] = ()  # A slot of 16-bit floats, and the stride of the rows of its panels.


@dataclass(frozen=True)
class GpuCode:
    """The kernels of one build."""

    kind: str  # "cuda" or "opencl".
    arch: str
    source: str
    binary: bytes  # A cubin for `arch`. OpenCL compiles the source when it is first run.
    kernels: tuple[Kernel, ...]
    faults: tuple[Fault, ...]

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        lists = {name: [each._asdict() for each in getattr(self, name)] for name in ("kernels", "faults")}
        return {**vars(self), "binary": base64.b64encode(self.binary).decode(), **lists}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> GpuCode:
        """Read the stored form."""

        def frozen(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: frozen(field) for name, field in value.items()}
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return GpuCode(
            stored["kind"],
            stored["arch"],
            stored["source"],
            base64.b64decode(stored["binary"]),
            tuple(Kernel(**frozen(each)) for each in stored["kernels"]),
            tuple(Fault(**frozen(each)) for each in stored["faults"]),
        )
