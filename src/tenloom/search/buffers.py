"""The user's own inputs and expected outputs, which candidates are checked on."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, FormatError, explain
from tenloom.base.files import read_arrays, replacing
from tenloom.ir.stmt import Buffer
from tenloom.runtime.nd import as_numpy

if TYPE_CHECKING:
    from tenloom.search.tasks import Task

Array = np.ndarray[Any, Any]

VERSION = 1


def _save(path: Path, arrays: dict[int, Array]) -> None:
    # As bytes, since NumPy's files cannot hold bfloat16. The task knows the shapes and dtypes.
    stored: dict[str, Any] = {str(at): array.reshape(-1).view(np.uint8) for at, array in arrays.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        np.savez(scratch, version=np.array(VERSION), **stored)


def _load(path: Path, task: Task, params: dict[int, Buffer]) -> dict[int, Array]:
    try:
        with path.open("rb") as stream:
            stored = read_arrays(stream, "it")
            if stored["version"] != VERSION:
                raise ValueError(f"it has version {stored['version']}, and this release reads up to {VERSION}")
            return {
                at: stored[str(at)].view(dtypes.to_numpy(param.dtype)).reshape(task.shape_of(param.shape))
                for at, param in params.items()
                if str(at) in stored
            }
    except (ValueError, LookupError, TypeError) as error:
        remedy = "Register the buffers again, or delete it."
        raise FormatError(explain(f"cannot read the saved buffers {path}", "", str(error), remedy)) from None


class Buffers:
    """Arrays for some of a kernel's arguments. With a `working_dir` they are saved, for searches that have none."""

    def __init__(self, working_dir: str | os.PathLike[str] | None = None) -> None:
        self._folder = None if working_dir is None else Path(working_dir)
        self._arrays: dict[str | int, Array] = {}

    def register(self, key: str | int, array: Any) -> None:
        """Give the values of an input, or those expected of an output, by its name or its position."""
        self._arrays[key] = np.array(as_numpy(array), order="C")

    def _registered(self, task: Task, params: dict[int, Buffer]) -> dict[int, Array]:
        arrays = {}
        for key, array in self._arrays.items():
            meant = [at for at, param in params.items() if key in (at, param.name)]
            if not meant:
                names = ", ".join(param.name for param in params.values())
                raise ArgumentError.here(f"{task.name} has no array {key!r}", f"Its arrays are: {names}.")
            if len(meant) > 1:
                raise ArgumentError.here(
                    f"{task.name} has {len(meant)} arrays named {key!r}", "Give its position instead."
                )
            param = params[meant[0]]
            shape = task.shape_of(param.shape)
            if array.shape != shape or array.dtype != dtypes.to_numpy(param.dtype):
                found, wanted = f"{array.dtype}{list(array.shape)}", f"{param.dtype}{list(shape)}"
                raise ArgumentError.here(f"the buffer for {param.name} is {found}, but must be {wanted}")
            arrays[meant[0]] = array
        missing = [param.name for at, param in params.items() if at not in arrays and at not in task.outputs]
        if missing and not arrays.keys().isdisjoint(task.outputs):
            raise ArgumentError.here("an expected output needs every input", f"Give {', '.join(missing)} too.")
        return arrays

    def of(self, task: Task) -> dict[int, Array]:
        """Return the arrays for a task, by position: those registered, or else those saved before."""
        params = {at: param for at, param in enumerate(task.plain.params) if isinstance(param, Buffer)}
        arrays = self._registered(task, params)
        if self._folder is None:
            return arrays
        signature = task.workload.key, [(param.name, task.shape_of(param.shape)) for param in params.values()]
        path = self._folder / f"buffers-{hashlib.sha256(ascii(signature).encode()).hexdigest()[:24]}.npz"
        if arrays:
            _save(path, arrays)
        return arrays or (_load(path, task, params) if path.exists() else {})
