"""Builds the steps of a schedule, and times them."""

import time
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from tenloom.analysis.verify import given_sizes
from tenloom.base.errors import ArgumentError, TenloomError, citing
from tenloom.driver import build
from tenloom.driver.backends import accelerator_of
from tenloom.ir.expr import constant_value, index_const
from tenloom.ir.stmt import Buffer, PrimFunc
from tenloom.ir.visit import substitute
from tenloom.runtime import nd
from tenloom.target.target import Target
from tenloom.te.samples import random_array
from tenloom.view.content import Time

# A step runs this many times, or fewer if that would take longer than this.
_MOST_RUNS, _MOST_SECONDS = 200, 0.1


def check_sizes(sizes: Mapping[str, int], known: Set[str]) -> None:
    """Refuse values that are not those of symbolic sizes."""
    for name, value in sizes.items():
        if name not in known:
            there = f"The symbolic sizes are: {', '.join(sorted(known)) or 'none'}."
            raise ArgumentError.here(f"there is no size named {name!r}", there)
        if not isinstance(value, int | np.integer) or value < 0:
            raise ArgumentError.here(f"the size {name} is {value!r}", "Give a whole number.")


class Stopwatch:
    """Times functions on random data, at given values of their symbolic sizes."""

    def __init__(self, target: Target, sizes: Mapping[str, int]) -> None:
        self._target, self._sizes = target, sizes

    def _arguments(self, function: PrimFunc) -> list[Any]:
        values = {var: index_const(int(self._sizes[var.name])) for var in given_sizes(function)}

        def array(buffer: Buffer) -> nd.NDArray:
            shape = [int(constant_value(substitute(extent, values)) or 0) for extent in buffer.shape]
            # Integers are zero, which is a valid index into anything.
            return nd.array(random_array(np.random.default_rng(0), shape, buffer.dtype, limit=1))

        return [array(each) if isinstance(each, Buffer) else self._sizes[each.name] for each in function.params]

    @citing(None)
    def time(self, function: PrimFunc) -> Time:
        """Return the best of some runs, or the time by a simulated accelerator's clock."""
        try:
            kernel, arguments = build(function, target=self._target), self._arguments(function)
            if (accelerator := accelerator_of(self._target)) is not None:
                cycles, hertz, _ = accelerator.timeline(kernel._artifacts[0])
                return Time(cycles / hertz) if cycles else Time(None, "Nothing runs on the accelerator yet.")
            runs: list[float] = []
            # The first run also loads the code, so it stands alone only if it is long.
            while len(runs) < _MOST_RUNS and sum(runs) < _MOST_SECONDS * (10 if len(runs) == 1 else 1):
                start = time.perf_counter()
                kernel(*arguments)
                runs.append(time.perf_counter() - start)
        except TenloomError as error:
            return Time(None, str(error))
        return Time(min(runs))
