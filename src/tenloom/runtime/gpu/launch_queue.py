"""Collects a model's launches and copies until the CPU needs a result, and replays sequences that recur."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tenloom.runtime.device import Device, driver_of
from tenloom.runtime.gpu.driver import GpuDriver, Rows, at
from tenloom.runtime.gpu.function import Batch, GpuFunction, Replay
from tenloom.runtime.gpu.requests import Request, Words
from tenloom.runtime.module import Module
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.program import Program

# A long loop is started in pieces of this many requests.
_LONGEST_SEQUENCE = 1024
_REMEMBERED_REQUESTS, REMEMBERED_SEQUENCES = 4096, 64


class LaunchSequence:
    """Work that is launched one by one the first time, and from then on as one graph."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches, self._has_run = batches, False

    @functools.cached_property
    def _graph(self) -> Replay:
        return Replay(self._batches)

    def __call__(self) -> None:
        replay, self._has_run = self._graph if self._has_run else Replay(self._batches, joined=False), True
        replay()


class LaunchQueue:
    """The kernels of one model on one device. What it remembers holds addresses, and keeps no tensor alive."""

    def __init__(self, program: Program, device: Device) -> None:
        driver = driver_of(device)
        assert isinstance(driver, GpuDriver)
        self.driver, self._device, self._layers = driver, device, program.layers
        self._functions = [Module([artifact]).entry_func for artifact in program.kernels]
        self.pending: list[Words] = []
        self.started = 0  # How many sequences have been.
        self._batch = functools.lru_cache(_REMEMBERED_REQUESTS)(self._prepare)
        self._sequence = functools.lru_cache(REMEMBERED_SEQUENCES)(
            lambda requests: LaunchSequence(list(map(self._batch, requests)))
        )

    def _prepare(self, request: Words) -> Batch:
        if request[0] == Request.COPY:
            return Batch("", self.driver, [self.driver.copier(Rows(*request[1:]))])
        layer, words = self._layers[request[1]], iter(request[4:])
        function = self._functions[layer.kernel]
        assert isinstance(function, GpuFunction)
        args = [
            next(words)
            if each.shape is None
            else DeviceArray(at(next(words)), tuple(itertools.islice(words, len(each.shape))), each.dtype, self._device)
            for each in function._signature.parameters
        ]
        return function.prepare(*args)._replace(name=str(layer))

    def add(self, request: Words) -> None:
        """Queue a launch or a copy."""
        self.pending.append(request)
        if len(self.pending) >= _LONGEST_SEQUENCE:
            self.flush()

    def copy(self, rows: Rows) -> None:
        """Queue a copy, which may be empty."""
        if rows.size > 0 and rows.number > 0:
            self.add((Request.COPY, *rows))

    def flush(self) -> LaunchSequence | None:
        """Start what is queued, and return it. This waits only if a kernel can report a fault."""
        requests, self.pending = tuple(self.pending), []
        if not requests:
            return None
        sequence = self._sequence(requests)
        self.started += 1
        sequence()
        return sequence

    def seconds(self, request: Words) -> float:
        """Do one request by itself, and return its time by the device's clock."""
        self.flush()
        return Replay([self._batch(request)], joined=False).seconds()
