"""Calls a GPU's function on copies of the CPU's arrays, for what checks and times it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.runtime import nd
from tenloom.runtime.device import Device
from tenloom.runtime.gpu.function import GpuFunction, Replay

# Calls are timed as graphs of up to this many, so that the CPU's time to launch each does not count.
_MOST_CALLS = 64


class Mirror:
    """A call, with an array on the device for each of its arrays."""

    def __init__(self, function: GpuFunction, args: Sequence[Any]) -> None:
        device = Device(function._kind)
        is_array = [parameter.shape is not None for parameter in function._signature.parameters]
        own = [nd.array(arg, device) if copied else arg for arg, copied in zip(args, is_array, strict=True)]
        self._pairs = [(arg, copy) for arg, copy in zip(args, own, strict=True) if copy is not arg]
        self._batch = function.prepare(*own)
        self._replays: dict[int, Replay] = {}

    def __call__(self) -> None:
        """Copy every array to the device, run, and copy back each that has changed."""
        for array, copy in self._pairs:
            copy.copyfrom(array)
        Replay([self._batch], joined=False)()
        for array, copy in self._pairs:
            result = copy.numpy()
            if result.tobytes() != array.tobytes():
                np.copyto(array, result)

    def seconds(self, runs: int) -> float:
        """Return the mean time of at least some runs, by the device's clock."""
        together = min(_MOST_CALLS, 1 << (runs - 1).bit_length())
        if together not in self._replays:
            self._replays[together] = Replay([self._batch] * together)
        replays = -(-runs // together)
        return self._replays[together].seconds(replays) / (replays * together)
