"""The command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tenloom.cli.output import ERROR, MISMATCH, reporting, say

if TYPE_CHECKING:
    from tenloom.cli.selftest.report import Outcome


def _line(outcome: Outcome) -> str:
    figures = [
        f"error {outcome.error:.1e} (limit {outcome.tolerance:g})" if outcome.error is not None else "",
        f"{outcome.seconds * 1e6:,.1f} us" if outcome.seconds else "",
        outcome.detail,
    ]
    return f"{outcome.name:34} {outcome.status:10} {', '.join(filter(None, figures))}".rstrip()


def selftest(
    only: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="The starts of the checks' names: cpu, opencl, cuda, tensor-cores, cuda/attention. Default: all.",
        ),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the report.")] = Path(
        "tenloom-selftest.json"
    ),
    seconds: Annotated[float, typer.Option(min=1, help="The time limit of all the checks together.")] = 280,
) -> None:
    """Check and time this machine's CPU and GPUs against NumPy, and write a report that holds nothing private."""
    from tenloom.cli.selftest import runner  # Slow to import.
    from tenloom.cli.selftest.report import Report, Status

    names = runner.all_names()
    for start in only or ():
        if not any(name.startswith(start) for name in names):
            raise typer.BadParameter(f"no check is called {start!r}. The checks are: {', '.join(names)}")
    with reporting():
        report = Report(output)
        report.save()  # A path that cannot be written is found before any time is spent.
        for outcome in runner.run(report, only or (), seconds):
            say(_line(report.add(outcome)))
        say("", report.summary(), f"Wrote {output}. It holds no user name, host name, path or data of yours.")
    if not report.has_passed:
        raise typer.Exit(MISMATCH if any(each.status == Status.WRONG for each in report.outcomes) else ERROR)
