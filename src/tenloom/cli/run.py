"""`tenloom run`."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension
from tenloom.base.text import duration_text
from tenloom.cli import options
from tenloom.cli.arrays import inputs_for, write_arrays
from tenloom.cli.boards import board_and_target, cost_as_json, cost_text
from tenloom.cli.models import open_model, shapes_text
from tenloom.cli.output import print_json, print_table, reporting, say
from tenloom.runtime.model import Array, Model

if TYPE_CHECKING:
    from tenloom.micro.boards import Board

_STATISTICS: dict[str, Callable[[Array], Any]] = {"min": np.min, "mean": np.mean, "max": np.max}


def _summary(name: str, array: Array) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        values = array.astype(np.float64)
        figures = {key: float(statistic(values)) if array.size else None for key, statistic in _STATISTICS.items()}
    return {"name": name, "dtype": array.dtype.name, "shape": list(array.shape), **figures}


def _run_once(model: Model, inputs: dict[str, Array], board: Board | None) -> tuple[list[Array], dict[str, Any], str]:
    """Return the outputs, and what the run took, as JSON and in words."""
    if board is not None:
        done = board.run(model, inputs)
        return done.outputs, cost_as_json(board, done), cost_text(board, done)
    start = time.perf_counter()
    arrays = model.run(inputs)
    seconds = time.perf_counter() - start
    return arrays, {"seconds": seconds}, f"{duration_text(seconds)} for a first run"


def run(
    model: options.ModelName,
    files: options.InputFiles = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the outputs by name (.npz), or the only one (.npy).")
    ] = None,
    size: options.Sizes = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    target: options.TargetName = None,
    board: options.BoardName = None,
    records: options.Records = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a model once, and summarize or write its outputs."""
    if output and extension(output) not in (".npz", ".npy"):
        raise typer.BadParameter("it must end in .npz or .npy", param_hint="--output")
    with reporting():
        chosen, target = board_and_target(board, target, threads)
        further = options.parse_precision(precision, weights)
        compiled = open_model(model, shape, value, target, records, threads, **further).model
        names = [spec.name for spec in compiled.outputs]
        if output and extension(output) == ".npy" and len(names) != 1:
            raise ArgumentError(f"the model has {len(names)} outputs, and a .npy holds one. Write a .npz.")
        inputs = inputs_for(compiled, files, size, seed, timed=True)
        arrays, cost, took = _run_once(compiled, inputs, chosen)
        if output:
            write_arrays(output, names, arrays)

        summaries, shapes = list(map(_summary, names, arrays)), {key: each.shape for key, each in inputs.items()}
        if as_json:
            given = {"shapes": shapes, "random_inputs": not files}
            print_json({"model": model, **given, **cost, "outputs": summaries})
            return
        rows = [
            [each["name"], f"{each['dtype']}{each['shape']}"]
            + ["" if each[key] is None else f"{each[key]:.6g}" for key in _STATISTICS]
            for each in summaries
        ]
        title = f"{model} on {'' if files else 'random '}{shapes_text(shapes)}: {took}"
        print_table(title, ["output", "type", *_STATISTICS], rows, words=2)
        if output:
            say(f"Wrote {output}.")
