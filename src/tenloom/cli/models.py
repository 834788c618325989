"""From a command's arguments to a compiled model."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import typer

import tenloom
from tenloom.base import progress
from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension
from tenloom.cli.arrays import values_of
from tenloom.cli.networks import NETWORKS
from tenloom.cli.options import parse_shapes
from tenloom.cli.output import say
from tenloom.runtime import native
from tenloom.runtime.model import Model
from tenloom.runtime.program import find_program
from tenloom.runtime.systems import LIBRARY_SUFFIXES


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


def is_compiled(source: Any) -> bool:
    """Tell whether what `source_of` returned is a saved or exported model."""
    suffixes = ".tlm", *LIBRARY_SUFFIXES
    return isinstance(source, Path) and (extension(source) in suffixes or find_program(source) is not None)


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
