"""Shows a tuner's progress on the standard error stream."""

import contextlib
from collections.abc import Iterator

from tenloom.search.history import Trial
from tenloom.search.records import Outcome
from tenloom.search.tuner import Tuner

# Where a bar cannot be redrawn, a line is written this often.
_SECONDS_A_LINE = 5


def _summary(tuner: Tuner) -> str:
    status, failed = tuner.status(), sum(trial.record.outcome is not Outcome.OK for trial in tuner.trials)
    parts = [f"trial {status.trials}" + (f" ({failed} failed)" if failed else ""), f"gain {status.speedup - 1:+.1%}"]
    if status.seconds_left is not None:
        parts.append(f"{status.seconds_left:.0f} s left")
    if len(tuner.explorations) > 1:
        timed = sum(each.history.best is not None for each in tuner.explorations)
        parts.append(f"{timed} of {len(tuner.explorations)} kernels timed")
    return ", ".join(parts)


@contextlib.contextmanager
def showing(tuner: Tuner, wanted: bool | None = None) -> Iterator[None]:
    """Show the trials, the gain so far and the time left. By default, only in a terminal or a notebook."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True, markup=False, highlight=False)
    live = console.is_terminal or console.is_jupyter
    if not (live if wanted is None else wanted):
        yield
        return
    # A bar that redraws by itself would take a core from the measurement.
    columns = BarColumn(20), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    row, next_line = bar.add_task("starting", total=1), 0.0

    def show(trial: Trial) -> None:
        nonlocal next_line
        status = tuner.status()
        if live:
            done = status.seconds / (status.seconds + (status.seconds_left or 0))
            bar.update(row, description=_summary(tuner), completed=done, refresh=True)
        elif status.seconds >= next_line:
            console.print(_summary(tuner))
            next_line = status.seconds + _SECONDS_A_LINE

    tuner.callbacks.append(show)
    with bar if live else contextlib.nullcontext():
        yield
