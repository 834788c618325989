"""A compiled model as data, and the bytes that store it:

    magic | u32 version | u32 CRC-32 of the rest | u64 sizes of the three parts | JSON header | code | constants

The code is a run of artifacts: the entry functions, then each distinct kernel. Spaces after the header bring
the constants to a whole number of pages from the magic, so that they can be mapped.
Builds for several CPUs have a list of headers, their code one after the other, and one block of constants.
"""

from __future__ import annotations

import itertools
import json
import mmap
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tenloom.base import files
from tenloom.base.errors import FormatError
from tenloom.runtime import nd
from tenloom.runtime.artifact import Artifact, find_artifacts
from tenloom.runtime.gpu.plan import DevicePlan

FORMAT_VERSION = 3
_MAGIC = b"\x89TENLOOM-MODEL\r\n"
_PREAMBLE = struct.Struct("<IIQQQ")
# Read and summed a piece at a time, while the piece is in cache.
_PIECE_BYTES = 1 << 19
# The largest page of any common system.
_PAGE_BYTES = 1 << 14

# The first words of the table of scratch: the addresses of `tenloom_reserve` and `tenloom_nanoseconds`, and that of
# the rows to which a run adds each layer's nanoseconds, operations and bytes, or null. The first row is the run's own.
RESERVE, CLOCK, TIMES, SCRATCH_HEADER = range(4)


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
    arithmetic: str = ""  # The type that it multiplies in. Older files do not say.

    def __str__(self) -> str:
        return f"the layer {self.name} ({', '.join(self.operators)})"


# In place of 1, for a state that has a value: a run overwrote rows of it, and was not committed.
UNCOMMITTED = 2


class StateSpec(NamedTuple):
    """A state. From `position` on, its words are its region, whether it has a value, its capacity and its shape.

    The capacity is the stored extent of `axis`, if it is appended to along one. Entropy starts as random bits.
    The region after its shape holds the journal of a state that is `UNCOMMITTED`.
    """

    tensor: TensorSpec
    position: int
    axis: int | None
    is_entropy: bool


class Tables(NamedTuple):
    """The two tables of int64, which start as zeros, and the positions of the regions that their owner must free.

    An output whose shape the run decides has a position in the table of scratch: its address, and then its shape.
    """

    scratch_words: int
    scratch_regions: Sequence[int]
    state_words: int
    state_regions: Sequence[int]
    outputs: Sequence[int | None]
    states: tuple[StateSpec, ...]

    @staticmethod
    def from_json(stored: Sequence[Any]) -> Tables:
        """Read the stored form."""
        states = (StateSpec(TensorSpec(name, dtype, tuple(shape)), *rest) for (name, dtype, shape), *rest in stored[-1])
        return Tables(*stored[:-1], tuple(states))  # type: ignore[call-arg]


@dataclass(frozen=True, eq=False)
class Program:
    """All that running a model takes.

    `entry` defines three functions. `sizes(*inputs, result)` checks the inputs' shapes, and gives the arena's bytes and
    the dimensions of the outputs that follow from them. `run(*inputs, *those outputs, constants, arena, scratch,
    state)` takes the two `tables`, and `commit(state)` then makes its results the state. A layer's fault has the
    layer's number, counted from one, in the upper half of its status.

    On a GPU, `run` touches no tensor itself: it makes the requests that `runtime.gpu.requests` describes.

    The formats 1 and 2 have no tables, and their `sizes` also gives each layer's arithmetic operations. For a CPU,
    their `run` ends with the first layer to call and the one to stop at. `runtime.gpu.plan` describes a GPU's.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[Layer, ...]
    entry: Artifact
    kernels: tuple[Artifact, ...]
    constants: np.ndarray[Any, Any]
    tables: Tables | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)  # Any JSON, stored for whoever made the program.
    blueprint: Any = None  # How the compiler made it, for `tenloom.view`. It is not stored.
    gpu: DevicePlan | None = None
    cpu: str = ""  # What its code is tuned for.
    spans: Sequence[Sequence[int]] = ()  # If it shares the constants with other builds, the ranges that it reads.

    @property
    def size_count(self) -> int:
        """How many numbers `sizes` gives."""
        if self.tables is None:
            return 1 + sum(len(spec.shape) for spec in self.outputs) + len(self.layers)
        return 1 + sum(
            len(spec.shape) for spec, at in zip(self.outputs, self.tables.outputs, strict=True) if at is None
        )

    def _header(self) -> dict[str, Any]:
        header: dict[str, Any] = {
            part: [each._asdict() for each in getattr(self, part)] for part in ("inputs", "outputs", "layers")
        }
        header |= {"tables": self.tables, "gpu": self.gpu, "notes": dict(self.notes)}
        return header | {"cpu": self.cpu, "spans": self.spans, "kernels": len(self.kernels)}

    def write(self, stream: BinaryIO, *others: Program) -> int:
        """Write the stored form, with any builds that share the constants. Return how far into it those begin."""
        headers = [build._header() for build in (self, *others)]
        artifacts = (each for build in (self, *others) for each in (build.entry, *build.kernels))
        code = b"".join(replace(each, source="").to_bytes() for each in artifacts)
        text, start = json.dumps(headers if others else headers[0]).encode(), len(_MAGIC) + _PREAMBLE.size
        text += b" " * (-(start + len(text) + len(code)) % _PAGE_BYTES)
        checksum = zlib.crc32(self.constants.data, zlib.crc32(text + code))
        stream.write(_MAGIC + _PREAMBLE.pack(FORMAT_VERSION, checksum, len(text), len(code), self.constants.size))
        stream.write(text + code)
        stream.write(self.constants.data)
        return start + len(text) + len(code)


def save_builds(builds: Sequence[Program], path: Path) -> None:
    """Write a model's builds as one file. If that fails, an old file stays whole."""
    with files.replacing(path) as scratch, scratch.open("wb") as stream:
        builds[0].write(stream, *builds[1:])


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
    """Read a stored model that has one build."""
    [program] = read_builds(path)
    return program


def read_builds(path: Path, *, mapped: bool = False) -> list[Program]:
    """Read a stored model. If it is `mapped`, or has several builds, its constants stay in the file."""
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
        text, code = stream.read(text_size), stream.read(code_size)
        checksum, first = zlib.crc32(code, zlib.crc32(text)), stream.tell()
        mapped |= (is_fleet := text.startswith(b"["))
        constants = files.mapped(path)[first:][:constants_size] if mapped else aligned_bytes(constants_size)
        for start in range(0, constants_size, _PIECE_BYTES):
            piece = constants[start : start + _PIECE_BYTES].data
            if not mapped:
                stream.readinto(piece)
            checksum = zlib.crc32(piece, checksum)
            if is_fleet:
                files.evict(constants)  # Most belong to other builds.
    if checksum != expected or version < 1:
        raise FormatError(f"{path} is damaged: its checksum does not match. Copy it again, or save it again.")

    artifacts, headers = find_artifacts(code, str(path)), json.loads(text) if is_fleet else [json.loads(text)]
    return [_decoded(header, artifacts, constants) for header in headers]


def _decoded(header: Any, artifacts: Iterator[Artifact], constants: np.ndarray[Any, Any]) -> Program:
    inputs, outputs = (
        tuple(TensorSpec(each["name"], each["dtype"], tuple(each["shape"])) for each in header[part])
        for part in ("inputs", "outputs")
    )
    layers = tuple(
        Layer(each["name"], tuple(each["operators"]), each["kernel"], each["result"], each.get("arithmetic", ""))
        for each in header["layers"]
    )
    entry, kernels = next(artifacts), tuple(itertools.islice(artifacts, header.get("kernels")))
    gpu = DevicePlan.from_json(header["gpu"]) if header.get("gpu") else None
    tables = Tables.from_json(header["tables"]) if header.get("tables") else None
    further = {name: header[name] for name in ("notes", "cpu", "spans") if name in header}
    return Program(inputs, outputs, layers, entry, kernels, constants, tables, gpu=gpu, **further)
