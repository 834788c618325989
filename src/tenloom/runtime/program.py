"""A compiled model as data, and the bytes that store it:

    magic | u32 version | u32 CRC-32 of the rest | u64 sizes of the three parts | JSON header | code | constants

The code is a run of artifacts: the entry functions, then each distinct kernel. Spaces after the header bring
the constants to a multiple of 64 bytes from the magic.
"""

from __future__ import annotations

import json
import mmap
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tenloom.base.errors import FormatError
from tenloom.runtime import nd
from tenloom.runtime.artifact import Artifact, find_artifacts
from tenloom.target.machine import CACHE_LINE_BYTES

FORMAT_VERSION = 2
# A model for a CPU is stored as it always was, so that older releases read it.
_WITHOUT_GPU = 1

_MAGIC = b"\x89TENLOOM-MODEL\r\n"
_PREAMBLE = struct.Struct("<IIQQQ")
# Read and summed a piece at a time, while the piece is in cache.
_PIECE_BYTES = 1 << 19


class TensorSpec(NamedTuple):
    """An input or an output. A symbolic dimension is given as text."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


class Layer(NamedTuple):
    """One call of a kernel."""

    name: str  # The model's name for its main operator.
    operators: tuple[str, ...]
    kernel: int
    result: str  # The type of what it makes.

    def __str__(self) -> str:
        return f"the layer {self.name} ({', '.join(self.operators)})"


class Operand(NamedTuple):
    """A tensor in one of a model's blocks: its inputs, its outputs, its constants and its arena. Or else a size."""

    block: int | None
    dtype: str
    rank: int


class DeviceCall(NamedTuple):
    """A layer's call of its kernel. It is made only if each of the booleans in `guards` has the value beside it."""

    operands: tuple[Operand, ...]
    guards: tuple[tuple[Operand, bool], ...]


class DevicePlan(NamedTuple):
    """The kind of GPU that a model runs on, and each layer's call."""

    kind: str
    calls: tuple[DeviceCall, ...]

    @staticmethod
    def from_json(kind: str, calls: Any) -> DevicePlan:
        """Read the stored form."""
        read = (
            DeviceCall(tuple(Operand(*each) for each in operands), tuple((Operand(*at), side) for at, side in guards))
            for operands, guards in calls
        )
        return DevicePlan(kind, tuple(read))

    @property
    def place_count(self) -> int:
        """How many numbers `places` gives."""
        return sum(1 + each.rank for call in self.calls for each in (*call.operands, *(at for at, _ in call.guards)))


@dataclass(frozen=True, eq=False)
class Program:
    """All that running a model takes.

    `entry` defines two functions. `run(*inputs, *outputs, constants, arena, first, last)` runs the layers
    from `first` up to `last`. `sizes(*inputs, result)` gives the arena's bytes, every dimension of the
    outputs, and each layer's arithmetic operations. A layer's fault has the layer's number, counted from
    one, in the upper half of its status.

    On a GPU the runtime makes the calls. In the place of `run` is `places(*inputs, result)`, which gives the offset
    and the shape of each call's operands and guards, or their value if they are sizes.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[Layer, ...]
    entry: Artifact
    kernels: tuple[Artifact, ...]
    constants: np.ndarray[Any, Any]
    notes: Mapping[str, Any] = field(default_factory=dict)  # Any JSON, stored for whoever made the program.
    blueprint: Any = None  # How the compiler made it, for `tenloom.view`. It is not stored.
    gpu: DevicePlan | None = None

    @property
    def size_count(self) -> int:
        """How many numbers `sizes` gives."""
        return 1 + sum(len(spec.shape) for spec in self.outputs) + len(self.layers)

    def write(self, stream: BinaryIO) -> int:
        """Write the stored form, and return how far into it the constants begin."""
        header: dict[str, Any] = {
            part: [each._asdict() for each in getattr(self, part)] for part in ("inputs", "outputs", "layers")
        }
        header |= {"gpu": list(self.gpu)} if self.gpu else {}
        version = FORMAT_VERSION if self.gpu else _WITHOUT_GPU
        code = b"".join(replace(each, source="").to_bytes() for each in (self.entry, *self.kernels))
        text, start = json.dumps({**header, "notes": dict(self.notes)}).encode(), len(_MAGIC) + _PREAMBLE.size
        text += b" " * (-(start + len(text) + len(code)) % CACHE_LINE_BYTES)
        checksum = zlib.crc32(self.constants.data, zlib.crc32(text + code))
        stream.write(_MAGIC + _PREAMBLE.pack(version, checksum, len(text), len(code), self.constants.size))
        stream.write(text + code)
        stream.write(self.constants.data)
        return start + len(text) + len(code)


def aligned_bytes(count: int) -> np.ndarray[Any, Any]:
    """Return unset memory that begins a cache line."""
    return np.asarray(nd.empty([count], "uint8"))


def find_program(path: Path) -> int | None:
    """Return where a model begins in a file: at the start, or anywhere in an exported library."""
    with path.open("rb") as stream:
        if not path.stat().st_size:
            return None
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            position = content.find(_MAGIC)
    return None if position < 0 else position


def read_program(path: Path) -> Program:
    """Read a stored model."""
    position = find_program(path)
    if position is None:
        raise FormatError(f"{path} is not a saved Tenloom model. Make one with tenloom.compile(...).save(path).")
    cut_short = FormatError(f"{path} is cut short. Copy it again, or save it again.")
    with path.open("rb") as stream:
        stream.seek(position + len(_MAGIC))
        preamble = stream.read(_PREAMBLE.size)
        if len(preamble) < _PREAMBLE.size:
            raise cut_short
        version, expected, text_size, code_size, constants_size = _PREAMBLE.unpack(preamble)
        if version > FORMAT_VERSION:
            raise FormatError(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade Tenloom."
            )
        if stream.tell() + text_size + code_size + constants_size > path.stat().st_size:
            raise cut_short
        text, code, constants = stream.read(text_size), stream.read(code_size), aligned_bytes(constants_size)
        checksum = zlib.crc32(code, zlib.crc32(text))
        for start in range(0, constants_size, _PIECE_BYTES):
            piece = constants[start : start + _PIECE_BYTES].data
            stream.readinto(piece)
            checksum = zlib.crc32(piece, checksum)
    if checksum != expected or version < 1:
        raise FormatError(f"{path} is damaged: its checksum does not match. Copy it again, or save it again.")

    header = json.loads(text)
    inputs, outputs = (
        tuple(TensorSpec(each["name"], each["dtype"], tuple(each["shape"])) for each in header[part])
        for part in ("inputs", "outputs")
    )
    layers = tuple(
        Layer(each["name"], tuple(each["operators"]), each["kernel"], each["result"]) for each in header["layers"]
    )
    entry, *kernels = find_artifacts(code, str(path))
    gpu = DevicePlan.from_json(*header["gpu"]) if "gpu" in header else None
    return Program(inputs, outputs, layers, entry, tuple(kernels), constants, header["notes"], gpu=gpu)
