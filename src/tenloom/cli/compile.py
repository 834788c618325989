"""`tenloom compile`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tenloom.base.errors import InternalError, MismatchError, TenloomError
from tenloom.base.files import extension
from tenloom.base.text import counted, duration_text, size_text
from tenloom.cli import options
from tenloom.cli.arrays import read_samples
from tenloom.cli.check import agreement, given_inputs, report_as_json
from tenloom.cli.models import open_model, precision_of, precision_text
from tenloom.cli.output import print_json, reporting, require_folder, say
from tenloom.runtime.model import Model
from tenloom.runtime.systems import LIBRARY_SUFFIXES
from tenloom.target import Target

if TYPE_CHECKING:
    from tenloom.api.model_checking import ModelReport
    from tenloom.micro import Report

_SUFFIXES = (".tlm", *LIBRARY_SUFFIXES, ".tar")


def compile(
    model: options.ModelName,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A saved model (.tlm), a library with a C header (.so, .dylib, .dll), or its files to link (.tar). "
            "For a target like cortex-m4, a folder. Default: the model's name with .tlm or _c, in this folder.",
        ),
    ] = None,
    shape: options.Shapes = None,
    value: options.Values = None,
    state: options.States = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the model's random operators repeatable.")] = None,
    assumptions: Annotated[bool, typer.Option(help="Assume the usual of symbolic sizes, for faster code.")] = True,
    target: Annotated[
        list[str] | None,
        typer.Option(
            help="The target to compile for. Repeat it for one file with several CPUs. Default: this machine."
        ),
    ] = None,
    records: options.Records = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    max_error: Annotated[
        float | None, typer.Option(help="Take the fastest arithmetic that stays within this relative error of float32.")
    ] = None,
    samples: Annotated[
        list[Path] | None,
        typer.Option(help="For --max-error: a real input as .npy or .npz, or a folder of such. May be repeated."),
    ] = None,
    check: Annotated[bool, typer.Option(help="Compare the model with a reference before writing it.")] = True,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    name: Annotated[str | None, typer.Option(help="Begins the names of the C functions. Default: the file's.")] = None,
    cc: Annotated[str | None, typer.Option(help="The C compiler that links a library.")] = None,
    ram: Annotated[str | None, typer.Option(metavar="BYTES", help="For C: refuse a model that needs more RAM.")] = None,
    flash: Annotated[str | None, typer.Option(metavar="BYTES", help="For C: likewise for flash, such as 256K.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Compile a model, check it, and save or export it. A model that gives wrong results is not written."""
    from tenloom.codegen.c.project import checked_prefix, prefix_from  # Slow to import.
    from tenloom.micro import CModel

    with reporting():
        is_c = any(Target(each).kind.name == "c" for each in target or ())
    budgets = {"ram": options.parse_bytes(ram, "--ram"), "flash": options.parse_bytes(flash, "--flash")}
    if is_c:
        name = name or prefix_from(Path(model).stem)
        output = output or Path(f"{Path(model).stem}_c")
        if cc or extension(output) in (*_SUFFIXES, ".c", ".h"):
            raise typer.BadParameter(
                f"C is written to a folder, so {'--cc' if cc else extension(output)} does not apply"
            )
    else:
        output = output or Path(f"{Path(model).stem}.tlm")
        if extension(output) not in _SUFFIXES:
            raise typer.BadParameter("it must end in .tlm, .so, .dylib, .dll or .tar", param_hint="--output")
        if (cc and extension(output) not in LIBRARY_SUFFIXES) or (name and extension(output) == ".tlm"):
            raise typer.BadParameter(f"{'--cc' if cc else '--name'} does not apply to a {extension(output)}")
        if ram or flash:
            raise typer.BadParameter("--ram and --flash are for a target like cortex-m4")
    if (files or size) and not check:
        raise typer.BadParameter("--input and --size are for the check, so they do not go with --no-check")
    if (max_error is None) == bool(samples):
        raise typer.BadParameter("--max-error and --samples go together")
    if samples and (precision or weights or size):
        raise typer.BadParameter("--max-error does not go with --precision, --weights or --size")
    with reporting():
        require_folder(output)
        name = checked_prefix(name) if is_c else name
        further = options.parse_states(state) | ({} if seed is None else {"seed": seed})
        further |= {} if assumptions else {"assumptions": False}
        further |= options.parse_precision(precision, weights)
        further |= {"max_error": max_error, "samples": read_samples(samples)} if samples else {}
        compiled, source, seconds = open_model(model, shape, value, target, records, **further)
        if isinstance(compiled, CModel):
            compiled = compiled.within(**budgets)
        report, unchecked = None, "it is compiled already" if check else "--no-check"
        inputs = None
        if check and source is not None:
            inputs = given_inputs(compiled, files, size)
            report, unchecked = _checked(compiled, inputs, options.parse_sizes(size))

        if isinstance(compiled, CModel):
            vector = inputs or (compiled._definition and compiled._definition.held_out)
            written = compiled.export(output, str(name), vectors=[vector] if vector else None)
            memory = dataclasses.replace(compiled.report, name=str(name))
            fields, ending = _memory_as_json(memory), ["", str(memory), "", f"Wrote {', '.join(map(str, written))}."]
        else:
            written = _write(compiled, output, name, cc)
            fields, ending = {}, [f"Wrote {' and '.join(map(str, written))} ({size_text(output.stat().st_size)})."]
        if as_json:
            checked = {"check": report and report_as_json(report), "unchecked": None if report else unchecked}
            described = {"seconds": seconds, **_model_as_json(compiled)}
            print_json({"model": model, "files": list(map(str, written)), **described, **checked, **fields})
        else:
            say(
                *_summary(
                    f"{'Loaded' if source is None else 'Compiled'} {model} in {duration_text(seconds)}", compiled
                ),
                agreement(report) if report else f"NOT CHECKED: {unchecked}",
                *([f"The check ran the build for {compiled.cpus[0]}."] if report and compiled.cpus else []),
                *ending,
            )


def _counts(compiled: Model) -> tuple[int, int]:
    """Return the number of layers, and of distinct kernels."""
    return len(compiled._layers), len({layer.kernel for layer in compiled._layers})


def _summary(title: str, compiled: Model) -> list[str]:
    layers, kernels = _counts(compiled)
    parts = f"{counted(layers, 'layer')}, {counted(kernels, 'distinct kernel')}"
    return [
        f"{title}: {parts}{precision_text(**precision_of(compiled))}.",
        *(f"  input  {spec}" for spec in compiled.inputs),
        *(f"  output {spec}" for spec in compiled.outputs),
        *(f"  state  {spec}" for spec in compiled.states),
        *([f"  builds {', '.join(compiled.cpus)}"] if compiled.cpus else []),
        *(["", str(compiled.error_report), ""] if compiled.error_report else []),
    ]


def _model_as_json(compiled: Model) -> dict[str, Any]:
    (layers, kernels), budget = _counts(compiled), compiled.error_report
    return {
        "layers": layers,
        "kernels": kernels,
        "cpus": compiled.cpus,
        **precision_of(compiled),
        **{part: [each._asdict() for each in getattr(compiled, part)] for part in ("inputs", "outputs", "states")},
        "error_report": budget and {**dataclasses.asdict(budget), "error": budget.error, "gain": budget.gain},
    }


def _checked(compiled: Model, inputs: dict[str, Any] | None, sizes: dict[str, int]) -> "tuple[ModelReport | None, str]":
    """Return the check's report, or else why there is none."""
    from tenloom.api.model_checking import check_model  # Slow to import.

    try:
        return check_model(compiled, inputs, sizes=sizes), ""
    except TenloomError as error:
        if inputs or sizes or isinstance(error, MismatchError | InternalError):
            raise
        return None, str(error)  # It is for another machine, say, or its reference cannot run random inputs either.


def _write(compiled: Model, output: Path, name: str | None, cc: str | None) -> list[Path]:
    if extension(output) == ".tlm":
        compiled.save(output)
    else:
        linker: dict[str, Any] = {"cc": cc} if cc else {}
        compiled.export_library(output, name=name, **linker)
    return [output, *([output.with_suffix(".h")] if extension(output) in LIBRARY_SUFFIXES else [])]


def _memory_as_json(memory: "Report") -> dict[str, Any]:
    parts = "ram", "arena", "tensors", "stack", "flash", "constants", "code"
    layers = [each._asdict() for each in memory.layers]
    return {"bytes": {part: getattr(memory, part) for part in parts}, "memory_by_layer": layers}
