"""`tenloom compile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tenloom.base.errors import ArgumentError, InternalError, MismatchError, TenloomError
from tenloom.base.text import counted, duration_text, size_text
from tenloom.cli import options
from tenloom.cli.check import agreement, report_as_json
from tenloom.cli.models import inputs_for, open_model
from tenloom.cli.output import print_json, reporting, say


def compile(
    model: options.ModelName,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A saved model (.tlm), a library with a C header (.so), or the files to link one (.tar). "
            "Default: the model's name with .tlm, in this folder.",
        ),
    ] = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    target: options.TargetName = None,
    records: options.Records = None,
    check: Annotated[bool, typer.Option(help="Compare the model with a reference before writing it.")] = True,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    name: Annotated[str | None, typer.Option(help="Begins the names of the C functions. Default: the file's.")] = None,
    cc: Annotated[str | None, typer.Option(help="The C compiler that links a .so.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Compile a model, check it, and save or export it. A model that gives wrong results is not written."""
    from tenloom.api.model_checking import check_model  # Slow to import.

    output = output or Path(f"{Path(model).stem}.tlm")
    if output.suffix not in (".tlm", ".so", ".tar"):
        raise typer.BadParameter("it must end in .tlm, .so or .tar", param_hint="--output")
    if (cc and output.suffix != ".so") or (name and output.suffix == ".tlm"):
        raise typer.BadParameter(f"{'--cc' if cc else '--name'} does not apply to a {output.suffix}")
    if (files or size) and not check:
        raise typer.BadParameter("--input and --size are for the check, so they do not go with --no-check")
    with reporting():
        if not output.parent.is_dir():
            raise ArgumentError(f"there is no folder {output.parent} to write {output.name} in")
        compiled, source, seconds = open_model(model, shape, value, target, records)
        layers, kernels = len(compiled._program.layers), len(compiled._program.kernels)
        report, unchecked = None, "it is compiled already" if check else "--no-check"
        if check and source is not None:
            inputs = inputs_for(compiled, files, size, 0, timed=False)
            try:
                report = check_model(compiled, inputs)
            except TenloomError as error:
                if files or size or isinstance(error, MismatchError | InternalError):
                    raise
                unchecked = str(error)  # It is for another machine, say, or random inputs do not suit it.
        if output.suffix == ".tlm":
            compiled.save(output)
        else:
            linker: dict[str, Any] = {"cc": cc} if cc else {}
            compiled.export_library(output, name=name, **linker)
        written = [output, *([output.with_suffix(".h")] if output.suffix == ".so" else [])]

        if as_json:
            specs = {part: [each._asdict() for each in getattr(compiled, part)] for part in ("inputs", "outputs")}
            checked = {"check": report and report_as_json(compiled, report), "unchecked": None if report else unchecked}
            counts = {"seconds": seconds, "layers": layers, "kernels": kernels}
            print_json({"model": model, "files": list(map(str, written)), **counts, **specs, **checked})
        else:
            verb = "Loaded" if source is None else "Compiled"
            parts = f"{counted(layers, 'layer')}, {counted(kernels, 'distinct kernel')}"
            say(
                f"{verb} {model} in {duration_text(seconds)}: {parts}.",
                *(f"  input  {spec}" for spec in compiled.inputs),
                *(f"  output {spec}" for spec in compiled.outputs),
                agreement(report) if report else f"NOT CHECKED: {unchecked}",
                f"Wrote {' and '.join(map(str, written))} ({size_text(output.stat().st_size)}).",
            )
