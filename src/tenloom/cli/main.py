"""The command line."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

import tenloom
from tenloom.base.errors import TenloomError
from tenloom.cli.measure import Measurement, measure
from tenloom.cli.workloads import FAMILIES
from tenloom.target import Machine, Target
from tenloom.target.machine import MAX_THREADS

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tenloom {tenloom.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tenloom, a tensor compiler."""


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _table(workload: str, machine: Machine, results: Sequence[Measurement]) -> Table:
    title = f"{workload}, float32, untuned, on {machine.cpu} ({machine.vector_bytes * 8}-bit vectors)"
    caption = f"Every result is checked. Ratio: time of {results[0].peer} over ours."
    table = Table(title=title, caption=caption, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("shape", overflow="fold")
    for heading in ("threads", "build", "Tenloom", "GFLOP/s", results[0].peer, "ratio"):
        table.add_column(heading, justify="right")
    for threads in dict.fromkeys(result.threads for result in results):
        group = [result for result in results if result.threads == threads]
        for each in group:
            rate = f"{each.gflops:.1f}" if each.gflops else ""
            times = f"{each.build_seconds:.2f} s", _duration(each.seconds), rate, _duration(each.peer_seconds)
            table.add_row(each.shape, str(threads), *times, f"{each.ratio:.2f}")
        if len(group) > 1:
            mean = statistics.geometric_mean(each.ratio for each in group)
            table.add_row("geometric mean", str(threads), "", "", "", "", f"{mean:.2f}", style="bold", end_section=True)
    return table


@app.command(epilog="\n\n".join(f"{name} shapes: {family.syntax}" for name, family in FAMILIES.items()))
def bench(
    workloads: Annotated[list[str], typer.Argument(help=f"Any of {', '.join(FAMILIES)}, or all.")],
    shape: Annotated[
        list[str] | None, typer.Option(help="A shape to use instead of the standard ones. May be repeated.")
    ] = None,
    threads: Annotated[
        list[int] | None, typer.Option(min=1, max=MAX_THREADS, help="May be repeated. Default: one, and all cores.")
    ] = None,
    turns: Annotated[int, typer.Option(min=1, help="Bursts of calls for each side.")] = 7,
    target: Annotated[str, typer.Option(help="The target to build for.")] = "llvm",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each result.")] = False,
) -> None:
    """Build, check and time built-in workloads beside NumPy or ONNX Runtime."""
    errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    try:
        names = list(FAMILIES) if workloads == ["all"] else workloads
        for name in names:
            if name not in FAMILIES:
                raise TenloomError(f"unknown workload {name!r}. The workloads are: {', '.join(FAMILIES)}, all.")
        cases = {name: {text: FAMILIES[name].case(text) for text in shape or FAMILIES[name].standard} for name in names}
        parsed = Target(target)
        machine = parsed.machine
        for name in names:
            jobs = [(count, text) for count in dict.fromkeys(threads or [1, machine.cores]) for text in cases[name]]
            # A bar that redraws by itself would take a core from the measurement.
            progress = track(
                jobs, name, auto_refresh=False, console=errors, transient=True, disable=not errors.is_terminal
            )
            results = [measure(name, text, cases[name][text], parsed, count, turns) for count, text in progress]
            if as_json:
                print(*(json.dumps(dataclasses.asdict(result)) for result in results), sep="\n", flush=True)
            else:
                Console(markup=False).print(_table(name, machine, results))
    except (TenloomError, MemoryError) as error:
        errors.print(f"error: {error}")
        raise typer.Exit(1) from None
