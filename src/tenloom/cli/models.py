"""From a command's arguments to a model and its inputs, and from arrays back to files."""

import functools
import inspect
import runpy
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import typer

import tenloom
from tenloom.base import dtypes, progress
from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension, read_arrays, replacing
from tenloom.cli.networks import NETWORKS
from tenloom.cli.options import parse_shapes, parse_sizes, parse_values
from tenloom.cli.output import say
from tenloom.runtime import native
from tenloom.runtime.model import Array, Model
from tenloom.runtime.program import find_program
from tenloom.runtime.samples import CHECKED_SIZES, TIMED_SIZES, random_inputs


class Opened(NamedTuple):
    """A model, what it was compiled from unless it was saved, and how long compiling or loading took."""

    model: Model
    source: Any
    seconds: float


def source_of(name: str) -> Any:
    """Return what `tenloom.compile` takes for a file or a built-in network."""
    if Path(name).exists():
        return Path(name)
    if name not in NETWORKS:
        raise ArgumentError(f"there is no file {name}, and the built-in networks are: {', '.join(NETWORKS)}")
    progress.report(f"making {name}", 0, 1)
    network = NETWORKS[name]()
    progress.report(f"making {name}", 1, 1)
    return network


def from_script(path: str, name: str) -> Any:
    """Return what a Python file defines under a name, or what that returns if it is a function."""
    names = runpy.run_path(path)
    if name not in names:
        raise ArgumentError(f"{path} does not define {name!r}")
    if not isinstance(found := names[name], FunctionType | functools.partial):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise ArgumentError(f"{name} in {path} cannot be called with no arguments: {error}") from None
    return found()


def _load(path: str | Path) -> Array | dict[str, Array]:
    with open(path, "rb") as stream:
        loaded: Array | dict[str, Array] = read_arrays(stream, path)
    return loaded


def values_of(texts: Sequence[str] | None) -> dict[str, Any]:
    """Return `--value` as `tenloom.compile` takes it."""
    return {name: _load(given) if isinstance(given, Path) else given for name, given in parse_values(texts).items()}


def is_compiled(source: Any) -> bool:
    """Tell whether what `source_of` returned is a saved or exported model."""
    return isinstance(source, Path) and (extension(source) in (".tlm", ".so") or find_program(source) is not None)


def open_model(
    name: str,
    shapes: Sequence[str] | None,
    values: Sequence[str] | None,
    target: str | Sequence[str] | None,
    records: Path | None,
    threads: int | None = None,
    **further: Any,
) -> Opened:
    """Load a saved model, or compile any other. `threads` sizes the pool, and chooses among tuning records.

    `further` are the other arguments of `tenloom.compile` that were given, each by the option of its name.
    """
    chosen, fixed, source = parse_shapes(shapes), values_of(values), source_of(name)
    if threads:
        native.set_thread_count(threads)
    start = time.perf_counter()
    if is_compiled(source):
        for option, given in {"--shape": shapes, "--value": values, "--target": target, "--records": records}.items():
            if given:
                raise typer.BadParameter(f"{name} is compiled already", param_hint=option)
        for option in further:
            raise typer.BadParameter(f"{name} is compiled already", param_hint=f"--{option.replace('_', '-')}")
        return Opened(tenloom.load(source), None, time.perf_counter() - start)
    planned = [tenloom.Target(each) for each in ([target] if isinstance(target, str) else target or ["llvm"])]
    if threads:
        planned = [tenloom.Target(f"{each} -num-cores={threads}") for each in planned]
    tuned = tenloom.Records(records) if records else None
    model = tenloom.compile(source, chosen, planned, records=tuned, values=fixed, **further)
    if tuned is not None:
        say(*map(str, tuned.used), stderr=True)
    return Opened(model, source, time.perf_counter() - start)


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
        found = sorted(x for x in path.iterdir() if extension(x) in (".npy", ".npz")) if path.is_dir() else [path]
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


def precision_of(model: Model) -> dict[str, Any]:
    """Return a model's precision, for `--json`."""
    return {"precision": model.precision, "weights": model.weights}


def precision_text(precision: str | None = None, weights: str | None = None) -> str:
    """Describe a precision, after a comma. The default needs no words."""
    level = f", {precision} precision" if precision not in (None, "highest") else ""
    return level + (f", {weights} weights" if weights else "")


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """Describe the shapes of some inputs."""
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items()) or "no inputs"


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
