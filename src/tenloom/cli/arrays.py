"""The arrays that a command reads from files, draws at random and writes."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension, read_arrays, replacing
from tenloom.cli.options import parse_sizes, parse_values
from tenloom.runtime.model import Array, Model
from tenloom.runtime.samples import CHECKED_SIZES, TIMED_SIZES, random_inputs


def _load(path: str | Path) -> Array | dict[str, Array]:
    with open(path, "rb") as stream:
        loaded: Array | dict[str, Array] = read_arrays(stream, path)
    return loaded


def values_of(texts: Sequence[str] | None) -> dict[str, Any]:
    """Return `--value` as `tenloom.compile` takes it."""
    return {name: _load(given) if isinstance(given, Path) else given for name, given in parse_values(texts).items()}


def _read(path: str, name: str | None, model: Model) -> Mapping[str, Array]:
    loaded = _load(path)
    if isinstance(loaded, dict):
        if name is not None:
            raise ArgumentError(f"{path} names its own arrays. Give it with no name before it.")
        return loaded
    if name is None and len(model.inputs) != 1:
        raise ArgumentError(f"say which input {path} is, as NAME={path}. The model takes: {_listed(model)}.")
    return {model.inputs[0].name if name is None else name: loaded}


def _listed(model: Model) -> str:
    return ", ".join(map(str, model.inputs)) or "nothing"


def read_inputs(model: Model, files: Sequence[str]) -> dict[str, Array]:
    """Return the arrays that `--input` names."""
    kinds, inputs = {spec.name: spec.dtype for spec in model.inputs}, dict[str, Array]()
    for text in files:
        # Names and paths may both hold an equals sign.
        name = max((each for each in kinds if text.startswith(f"{each}=")), key=len, default=None)
        if name is None and "=" in text and not Path(text).exists():
            raise ArgumentError(f"there is no input {text.partition('=')[0]!r}. The model takes: {_listed(model)}.")
        for key, array in _read(text if name is None else text[len(name) + 1 :], name, model).items():
            if key in inputs:
                raise ArgumentError(f"the input {key!r} is given twice")
            is_bfloat16 = kinds.get(key) == "bfloat16" and array.dtype == "V2"  # As NumPy saves it.
            inputs[key] = array.view(dtypes.to_numpy("bfloat16")) if is_bfloat16 else array
    return inputs


def read_samples(paths: Sequence[Path]) -> list[Array | dict[str, Array]]:
    """Return the samples that `--samples` names. Each file is one."""
    files = []
    for path in paths:
        # macOS leaves a hidden ._name.npy beside each file in archives and on other file systems.
        inside = (x for x in path.glob("[!.]*") if extension(x) in (".npy", ".npz"))
        found = sorted(inside) if path.is_dir() else [path]
        if not found:
            raise ArgumentError(f"the folder {path} has no .npy or .npz file")
        files += found
    return list(map(_load, files))


def inputs_for(
    model: Model, files: Sequence[str] | None, sizes: Sequence[str] | None, seed: int, *, timed: bool
) -> dict[str, Array]:
    """Return the inputs in some files, or else random ones."""
    if files and sizes:
        raise typer.BadParameter("--size is for random inputs, so it does not go with --input")
    if files:
        return read_inputs(model, files)
    return random_inputs(model.inputs, parse_sizes(sizes), seed, TIMED_SIZES if timed else CHECKED_SIZES)


def write_arrays(path: Path, names: Sequence[str], arrays: Sequence[Array]) -> None:
    """Write a `.npz`, or one array as a `.npy`."""
    with replacing(path) as scratch:
        if extension(path) == ".npy":
            with scratch.open("wb") as stream:  # Given a name, NumPy would add to one that ends in .NPY.
                np.save(stream, arrays[0])
            return
        # Not `np.savez`, which takes some names for its own options.
        with zipfile.ZipFile(scratch, "w") as archive:
            for position, (name, array) in enumerate(zip(names, arrays, strict=True)):
                key = f"{name}.{position}" if name in names[:position] else name
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
