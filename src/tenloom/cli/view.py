"""`tenloom view`."""

import runpy
from pathlib import Path
from typing import Annotated, Any

import typer

from tenloom import te
from tenloom.base.errors import ArgumentError
from tenloom.base.files import extension
from tenloom.cli import options
from tenloom.cli.arrays import read_inputs
from tenloom.cli.models import open_model
from tenloom.cli.output import reporting, say
from tenloom.cli.scripts import as_script


def _from_script(path: Path, name: str) -> Any:
    """Run a script as Python would, and return one of its variables: by default, its last schedule or model."""
    import tenloom.classic  # The script may import tvm.

    with as_script(path):
        variables = runpy.run_path(str(path), run_name="__main__")
    kinds = te.Schedule, tenloom.tir.Schedule, tenloom.Model
    found = [key for key, value in variables.items() if isinstance(value, kinds)]
    if name in variables or (found and not name):
        return variables[name or found[-1]]
    what = f"variable {name}" if name else "schedule or model"
    raise ArgumentError(
        f"{path} leaves no {what} at its top level. Those that it leaves: {', '.join(found) or 'none'}."
    )


def view(
    subject: Annotated[
        str,
        typer.Argument(help="A model, a .jsonl file of tuning records, or SCRIPT.py[:VARIABLE], which is run."),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write. Default: the subject's name, as .html.")
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Print each step as a diff. Only -o then writes a page.")
    ] = False,
    measure: Annotated[bool, typer.Option("--measure", help="Build and time every step.")] = False,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    target: options.TargetName = None,
    records: options.Records = None,
    precision: options.Level = None,
    weights: options.Weights = None,
) -> None:
    """Write a page that steps through a schedule, or through each kernel of a model."""
    from tenloom.view import view as page_of  # Slow to import.

    with reporting():
        script, _, variable = subject.rpartition(":") if ".py:" in subject.lower() else (subject, "", "")
        path, sizes = Path(script), options.parse_sizes(size)
        shown: Any = path
        inputs = None
        further = options.parse_precision(precision, weights)
        if extension(path) not in (".py", ".jsonl"):
            shown = open_model(subject, shape, value, target, records, **further).model
            inputs = read_inputs(shown, files or ())
        elif files or shape or value or records or further:
            raise typer.BadParameter(
                "--input, --shape, --value, --records, --precision and --weights apply only to a model"
            )
        elif extension(path) == ".py":
            shown = _from_script(path, variable)
        output = output or (None if diff else Path(f"{path.stem}.html"))
        page = page_of(
            shown, output, target=target, measure=measure, sizes=sizes, inputs=inputs, title=Path(subject).name
        )
        if diff:
            page.show()
        if output is not None:
            say(f"Wrote {output}", stderr=diff)
