"""Callbacks. Each is called as `callback(tuner, inputs, results)` when a trial is done."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom.classic.tuning.logs import is_path, mean_cost
from tenloom.classic.tvm.autotvm.record import encode, require_json
from tenloom.classic.tvm.autotvm.task.contexts import logger
from tenloom.classic.tvm.autotvm.utils import format_si_prefix
from tenloom.search.lines import append_line

__all__ = ["Monitor", "log_to_file", "progress_bar"]

Callback = Callable[[Any, Sequence[Any], Sequence[Any]], None]


def flops_of(inp: Any, result: Any) -> float:
    """Return a trial's operations a second, or 0 if it failed."""
    return float(inp.task.flop or 0) / (mean_cost(result) or sys.float_info.epsilon)


def log_to_file(file_out: Any, protocol: str = "json") -> Callback:
    """Append each trial to a log, given by its path or open."""
    require_json(protocol)

    def log(tuner: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        for line in map(encode, inputs, results):
            if is_path(file_out):
                append_line(file_out, line)
            else:
                print(line, file=file_out, flush=True)

    return log


class Monitor:
    """Keeps the speed and the time of each trial."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the trials so far."""
        self.scores: list[float] = []
        self.timestamps: list[float] = []

    def __call__(self, tuner: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self.scores += map(flops_of, inputs, results)
        self.timestamps += [result.timestamp for result in results]

    def trial_scores(self) -> Any:
        """Return each trial's operations a second."""
        return np.array(self.scores)

    def trial_timestamps(self) -> Any:
        """Return when each trial was done."""
        return np.array(self.timestamps)


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """Show one line of progress, unless the logger `autotvm` shows every trial."""
    started, unit, monitor = time.monotonic(), format_si_prefix(1, si_prefix), Monitor()

    def show(tuner: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        monitor(tuner, inputs, results)
        if not logger.isEnabledFor(logging.DEBUG):
            scores = monitor.scores
            speeds = f"Current/Best: {scores[-1] * unit:7.2f}/{max(scores) * unit:7.2f} {si_prefix}FLOPS"
            line = f"\r{prefix} {speeds} | Progress: ({len(scores)}/{total}) | {time.monotonic() - started:.2f} s"
            print(line, end=" Done.\n" if len(scores) >= total else "", flush=True)

    return show
