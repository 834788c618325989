"""Timing compiled functions."""

import math
import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import ArgumentError, explain, user_line


class BenchmarkResult:
    """Seconds for one run, measured several times."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median, self.std = (float(summary(results)) for summary in (np.mean, np.median, np.std))
        self.min, self.max = min(results), max(results)

    def __repr__(self) -> str:
        figures = ", ".join(
            f"{name}={getattr(self, name) * 1e3:.4g} ms" for name in ("mean", "median", "min", "max", "std")
        )
        return f"BenchmarkResult({figures})"


# Gives the seconds that some number of runs take together.
Timer = Callable[[int], float]


def wall_clock(function: Callable[..., Any], args: Sequence[Any]) -> Timer:
    """Time calls that have finished when they return."""

    def seconds(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            function(*args)
        return time.perf_counter() - start

    return seconds


def evaluator(
    function: Callable[..., Any],
    number: int,
    repeat: int,
    min_repeat_ms: float,
    before_repeat: Callable[[int, Sequence[Any]], None] = lambda done, args: None,
) -> Callable[..., BenchmarkResult]:
    """Return a function that times `function` on its arguments, by the clock of its `_timer` if it has one.

    `before_repeat` gets the number of repeats so far, and the arguments. It is not timed.
    """
    if not all(isinstance(count, numbers.Integral) and count >= 1 for count in (number, repeat)):
        what = f"cannot time with number={number!r} and repeat={repeat!r}"
        raise ArgumentError(explain(what, user_line(), "Both must be whole numbers, at least 1."))
    if not 0 <= min_repeat_ms < math.inf:
        raise ArgumentError(explain(f"min_repeat_ms is {min_repeat_ms}", user_line(), "Give zero or a finite time."))

    def measure(*args: Any) -> BenchmarkResult:
        seconds = function._timer(args) if hasattr(function, "_timer") else wall_clock(function, args)
        seconds(1)
        runs, results = number, list[float]()
        while len(results) < repeat:
            before_repeat(len(results), args)
            elapsed = seconds(runs)
            if elapsed * 1e3 >= min_repeat_ms:
                results.append(elapsed / runs)
            else:
                runs = math.ceil(runs * 1.2 * min(100, min_repeat_ms / 1e3 / max(elapsed, 1e-9)))
        return BenchmarkResult(results)

    return measure
