"""The C of a kernel or a model, with all that is needed to call it."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.base.files import refuse_foreign_source, replacing
from tenloom.runtime.signature import Fault


class Port(NamedTuple):
    """An argument of the entry function: a pointer to a dense tensor, or a value if it has no shape."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None  # A symbolic extent is -1. Its variables are ports too.
    is_output: bool

    @property
    def is_fixed(self) -> bool:
        """Whether its size is known."""
        return -1 not in (self.shape or ())

    @property
    def bytes(self) -> int:
        """Its size."""
        if not self.is_fixed:
            raise ArgumentError.here(f"the size of {self.name} is symbolic", "Build it with constant shapes.")
        return math.prod(self.shape or ()) * dtypes.size_of(self.dtype)

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}" + ("" if self.shape is None else str(list(self.shape)))


class LayerCost(NamedTuple):
    """What one call of a kernel needs."""

    name: str
    result: str  # The type of what it makes.
    multiply_adds: int
    live_bytes: int  # Of the arena, scratch included.
    scratch_bytes: int
    constant_bytes: int  # Those that no earlier layer reads.


@dataclass(frozen=True)
class Sources:
    """`name.c` and `name.h`, which define `int32_t name_run(ports...)`.

    That returns 0, or the position of a fault in `faults`, counted from one. If the macro `TENLOOM_AFTER_LAYER`
    names a `void function(int32_t)`, it is called with the number of each layer when that is done.
    """

    name: str
    cpu: str  # What the schedules are for, as `-mcpu` spells it, or an empty string. Any CPU can run them.
    files: Mapping[str, str]
    ports: tuple[Port, ...]
    layers: tuple[LayerCost, ...]
    arena_bytes: int
    constant_bytes: int
    faults: tuple[Fault, ...] = ()
    states: tuple[Port, ...] = ()  # With any, `name_reset()` starts them again and `name_state(index)` locates one.

    @property
    def entry(self) -> str:
        """The function to call."""
        return f"{self.name}_run"

    @property
    def text(self) -> str:
        """The two files as one."""
        header = self.files[f"{self.name}.h"].partition("\n")[2]
        return self.files[f"{self.name}.c"].replace(f'#include "{self.name}.h"\n', header, 1)

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Sources":
        """Read the form that `to_json` gives."""
        ports, states = (
            tuple(
                Port(name, dtype, None if shape is None else tuple(shape), is_output)
                for name, dtype, shape, is_output in listed
            )
            for listed in (stored["ports"], stored.get("states", ()))
        )
        layers = tuple(LayerCost(*each) for each in stored["layers"])
        faults = tuple(Fault(kind, tuple(parts)) for kind, parts in stored["faults"])
        return Sources(**{**stored, "ports": ports, "layers": layers, "faults": faults, "states": states})

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {**vars(self), "files": dict(self.files)}

    def write(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the files into a folder, which is made if its parent exists. Return their paths."""
        folder = Path(folder)
        if not folder.parent.is_dir() or folder.is_file():
            raise ArgumentError.here(f"cannot make the folder {folder}", "Name one whose parent exists.")
        for name in self.files:  # Before any is written.
            refuse_foreign_source(folder / name)
        folder.mkdir(exist_ok=True)
        for name, text in self.files.items():
            with replacing(folder / name) as scratch:
                scratch.write_text(text, encoding="utf-8")
        return [folder / name for name in self.files]
