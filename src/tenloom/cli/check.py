"""`tenloom check`."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tenloom.cli import options
from tenloom.cli.arrays import inputs_for, values_of
from tenloom.cli.boards import board_and_target
from tenloom.cli.models import open_model, shapes_text, source_of
from tenloom.cli.output import print_json, reporting, say
from tenloom.runtime.model import Array, Model

if TYPE_CHECKING:
    from tenloom.api.model_checking import ModelReport


class Against(enum.StrEnum):
    """The references."""

    ONNXRUNTIME = "onnxruntime"
    LITERT = "litert"
    PYTORCH = "pytorch"
    REFERENCE = "reference"


def agreement(report: ModelReport) -> str:
    """Describe a check that passed."""
    name = {"onnxruntime": "ONNX Runtime", "litert": "LiteRT", "pytorch": "PyTorch"}.get(
        report.reference, "the reference"
    )
    error = max(report.errors, default=0)
    closely = f"to {error:.1e} in relative norm (limit {report.tolerance:g})" if error else "exactly"
    if report.beyond_rounding:
        closely = f"{closely} beyond its own rounding" if error else "to within its own rounding"
    hard = f" Also with {', '.join(report.hard_inputs)}." if report.hard_inputs else ""
    return f"Agrees with {name} {closely}, on {shapes_text(report.shapes)}.{hard}"


def given_inputs(model: Model, files: Sequence[str] | None, sizes: Sequence[str] | None) -> dict[str, Array] | None:
    """Return the inputs in some files. Without any, the check makes its own."""
    return inputs_for(model, files, sizes, 0, timed=False) if files else None


def report_as_json(report: ModelReport, layer: str | None = None) -> dict[str, Any]:
    """Describe a check for `--json`."""
    return {
        "passed": all(error <= report.tolerance for error in report.errors),
        "reference": report.reference,
        "tolerance": report.tolerance,
        "shapes": report.shapes,
        "errors": dict(zip(report.outputs, report.errors, strict=True)),
        "beyond_rounding": report.beyond_rounding,
        "hard_inputs": report.hard_inputs,
        "first_layer_that_differs": layer,
    }


def check(
    model: options.ModelName,
    source: Annotated[str | None, typer.Option(help="What a saved or exported model was compiled from.")] = None,
    against: Annotated[Against | None, typer.Option(help="Default: the format's own runtime, if it can run.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="In relative norm. Default: 1e-4, and more for narrower types.")
    ] = None,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    seed: options.Seed = 0,
    shape: options.Shapes = None,
    value: options.Values = None,
    state: options.States = None,
    target: options.TargetName = None,
    board: options.BoardName = None,
    records: options.Records = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare a compiled model with a reference, and name the first layer that differs."""
    from tenloom.api.model_checking import ModelMismatchError, check_model  # Slow to import.
    from tenloom.api.models import definition_of

    with reporting():
        chosen, target = board_and_target(board, target)
        further = options.parse_states(state) | options.parse_precision(precision, weights)
        compiled, own_source, _ = open_model(model, shape, None if source else value, target, records, **further)
        if (own_source is None) == (source is None):
            raise typer.BadParameter("it is needed for a saved or exported model, and only then", param_hint="--source")
        if source is not None:
            shapes = {spec.name: spec.shape for spec in compiled.inputs}
            compiled._definition = definition_of(
                source_of(source), shapes, values=values_of(value), precision=compiled._precision
            )
        inputs, sizes = given_inputs(compiled, files, size), options.parse_sizes(size)
        try:
            reference = against and against.value
            report = check_model(
                compiled, inputs, sizes=sizes, seed=seed, against=reference, tolerance=tolerance, board=chosen
            )
        except ModelMismatchError as error:
            if as_json:
                print_json({"model": model, **report_as_json(error.report, error.layer)})
            raise
        if as_json:
            print_json({"model": model, **report_as_json(report)})
        else:
            say(agreement(report), *([f"It ran on {chosen.name}."] if chosen else []))
