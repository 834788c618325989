"""`tenloom bench`."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from tenloom.base import progress
from tenloom.base.errors import TenloomError
from tenloom.base.text import duration_text
from tenloom.cli import options
from tenloom.cli.arrays import inputs_for
from tenloom.cli.measure import Measurement, measure_kernel, measure_model
from tenloom.cli.models import open_model, precision_text
from tenloom.cli.networks import NETWORKS
from tenloom.cli.output import print_json, print_table, reporting, say
from tenloom.cli.workloads import FAMILIES
from tenloom.target import Target
from tenloom.target.machine import MAX_THREADS

EPILOG = "\n\n".join(f"{name} shapes: {family.syntax}" for name, family in FAMILIES.items())

Job = Callable[[], Measurement]


def _row(result: Measurement) -> list[str]:
    own = [f"{result.build_seconds:.2f} s", "not checked" if result.error is None else f"{result.error:.0e}"]
    own += [duration_text(result.seconds), f"{result.gflops:.1f}" if result.gflops else ""]
    peer = [duration_text(result.peer_seconds), f"{result.ratio:.2f}"] if result.peer_seconds else []
    label = result.shape if result.workload in FAMILIES else f"{result.workload}, {result.shape}"
    return [label, str(result.threads), *own, *peer]


def _print(title: str, results: Sequence[Measurement]) -> None:
    peer = next((each.peer for each in results if each.peer), None)
    headings = ["workload", "threads", "build", "error", "Tenloom", "GFLOP/s", *([peer, "ratio"] if peer else [])]
    rows: list[list[str]] = []
    for threads in dict.fromkeys(each.threads for each in results):
        group = [each for each in results if each.threads == threads]
        rows += map(_row, group)
        if len(ratios := [each.ratio for each in group if each.ratio]) > 1:
            rows.append(["geometric mean", str(threads), *[""] * 5, f"{statistics.geometric_mean(ratios):.2f}"])
    print_table(title, headings, rows)


def _measure_all(name: str, jobs: Sequence[Job]) -> list[Measurement]:
    results: list[Measurement] = []
    for job in jobs:
        progress.report(name, len(results), len(jobs))
        results.append(job())
    progress.report(name, len(jobs), len(jobs))
    return results


def bench(
    workloads: Annotated[
        list[str],
        typer.Argument(
            help=f"Networks ({', '.join(NETWORKS)}), files of models, kernels ({', '.join(FAMILIES)}), "
            "or all for every built-in one."
        ),
    ],
    shape: Annotated[
        list[str] | None,
        typer.Option(help="For a kernel, a shape in place of the standard ones; for a model, NAME=SIZES. Repeatable."),
    ] = None,
    threads: Annotated[
        list[int] | None,
        typer.Option(min=1, max=MAX_THREADS, help="May be repeated. Default: all cores, and for kernels also one."),
    ] = None,
    turns: Annotated[int, typer.Option(min=1, help="Bursts of calls for each side.")] = 7,
    files: options.InputFiles = None,
    size: options.Sizes = None,
    value: options.Values = None,
    target: options.TargetName = None,
    records: options.Records = None,
    precision: options.Level = None,
    weights: options.Weights = None,
    as_json: options.AsJson = False,
) -> None:
    """Build, check and time models and kernels, beside ONNX Runtime or NumPy."""

    def model_job(name: str, count: int) -> Measurement:
        opened = open_model(name, shape, value, target, records, None if parsed.is_gpu else count, **further)
        return measure_model(name, opened, inputs_for(opened.model, files, size, 0, timed=True), count, turns)

    def jobs_of(name: str) -> list[Job]:
        if name in FAMILIES:
            if files or size or value or weights:
                raise typer.BadParameter(
                    f"--input, --size, --value and --weights are for models, and {name} is a kernel"
                )
            cases = {text: FAMILIES[name].case(text) for text in shape or FAMILIES[name].standard}
            return [
                functools.partial(measure_kernel, name, text, case, parsed, records, count, turns, precision)
                for count in dict.fromkeys(threads or [machine.cores if parsed.is_gpu else 1, machine.cores])
                for text, case in cases.items()
            ]
        if name not in NETWORKS and not Path(name).exists():
            known = ", ".join([*NETWORKS, *FAMILIES, "all"])
            raise TenloomError(f"there is no file or workload {name!r}. The workloads are: {known}.")
        return [functools.partial(model_job, name, count) for count in dict.fromkeys(threads or [machine.cores])]

    further = options.parse_precision(precision, weights)
    with reporting():
        parsed = Target(target or "llvm")
        machine = parsed.machine
        if machine.is_plain_c:
            raise TenloomError("C has no peer to be timed beside. Measure it on a board, with tenloom profile.")
        names = [each for name in workloads for each in ([*FAMILIES, *NETWORKS] if name == "all" else [name])]
        tables: dict[str, list[Job]] = {}
        for name in dict.fromkeys(names):
            tables.setdefault(name if name in FAMILIES else "models", []).extend(jobs_of(name))
        for name, jobs in tables.items():
            results = _measure_all(name, jobs)
            if as_json:
                for result in results:
                    print_json(dataclasses.asdict(result))
            else:
                built_here = all(each.error is not None for each in results)
                tuning = f", with {records}" if records else ", untuned" if built_here else ""
                where = f"{machine.cpu} ({machine.vector_bytes * 8}-bit vectors)"
                where = f"{parsed.kind.name}, with any peer on {where}" if parsed.is_gpu else where
                _print(f"{name}{precision_text(**further)}{tuning}, on {where}", results)
        if not as_json:
            say("The error is the distance from the peer's result, or a reference's, in relative norm.")
            say("The ratio is the peer's time over Tenloom's, so above 1 is faster.")
