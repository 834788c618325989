"""A model on one GPU: its weights and scratch memory there, and the server of its host program's requests."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tenloom.runtime.device import Device, require
from tenloom.runtime.gpu import state
from tenloom.runtime.gpu.driver import Rows, at
from tenloom.runtime.gpu.launch_queue import REMEMBERED_SEQUENCES, LaunchQueue, LaunchSequence
from tenloom.runtime.gpu.requests import SERVER, Request, Words
from tenloom.runtime.gpu.state import DeviceState, Regions
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.program import Program

Array = np.ndarray[Any, Any]

_SERVER = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)


class Server:
    """Carries out the requests of one run. With `times`, it adds each layer's nanoseconds, operations and bytes."""

    def __init__(self, model: DeviceModel, session: DeviceState | None, times: Array | None) -> None:
        self._model, self._queue, self._session, self._times = model, model.queue, session, times
        self._error: BaseException | None = None
        self.is_static = session is None and times is None  # Whether the arguments alone decide what is launched.

    def serve(self, request: Words) -> int:
        """Return the answer to a request."""
        queue, (kind, *words) = self._queue, request
        self.is_static &= kind in (Request.LAUNCH, Request.COPY)
        match kind:
            case Request.LAUNCH if self._times is not None:
                self._times[1 + words[0]] += round(queue.seconds(request) * 1e9), *words[1:3]
            case Request.LAUNCH:
                queue.add(request)
            case Request.COPY:
                queue.copy(Rows(*words))
            case Request.READ:
                queue.flush()
                queue.driver.read(at(words[0]), data := np.empty(words[1], np.uint8))
                return int.from_bytes(data, "little", signed=True)
            case Request.CLEAR if words[1]:
                queue.flush()
                queue.driver.write(at(words[0]), np.zeros(words[1], np.uint8))
            case Request.RESERVE:
                return self._reserve(*words)
            case Request.OVERWRITE:
                state.overwrite(queue, *words)
            case Request.ROLL_BACK:
                state.roll_back(queue, *words)
        return 0

    def _reserve(self, is_state: int, position: int, size: int, kept: int) -> bool:
        regions = self._session.regions if is_state and self._session else self._model.regions
        if not regions.fits(position, size):
            self._queue.flush()  # It may use the old memory.
            try:
                regions.resize(self._model.device, position, size, kept)
            except MemoryError:
                return False
        return True

    def _on_request(self, words: Any, count: int) -> None:
        try:
            words[1] = self.serve(tuple(words[:count]))
            words[0] = Request.DONE
        except BaseException as error:  # Nothing can be raised through the host program.
            self._error = error

    def serve_native(self, run: Callable[[], Any]) -> Any:
        """Return the outcome of native code that makes requests, or raise what stopped one of them."""
        callback = _SERVER(self._on_request)
        self._model.words[SERVER] = ctypes.cast(callback, ctypes.c_void_p).value or 0
        outcome = run()
        error, self._error = self._error, None
        if error is not None:
            raise error
        if outcome is not None and not outcome[0]:
            raise KeyboardInterrupt  # No other exception can come before `_on_request` is ready to catch it.
        return outcome


class DeviceModel:
    """Runs share this memory, so they hold the driver's lock."""

    def __init__(self, program: Program, device: Device) -> None:
        self.device, self.queue = require(device), LaunchQueue(program, device)
        self.constants = DeviceArray.empty(program.constants.shape, "uint8", device)
        self.constants.copyfrom(program.constants)
        self.words = np.zeros(program.tables.scratch_words if program.tables else 0, np.int64)
        self.regions = Regions(self.words)
        self._buffers: dict[Hashable, DeviceArray] = {}
        self._static_runs: dict[Hashable, LaunchSequence] = {}

    def buffer(self, name: Hashable, size: int) -> int:
        """Return the address of at least some bytes. It stays the same until more are asked for under that name."""
        if name not in self._buffers or self._buffers[name].shape[0] < size:
            self._buffers.pop(name, None)  # The old one is freed first.
            self._buffers[name] = DeviceArray.empty((size,), "uint8", self.device)
        return self._buffers[name]._place.address

    def run(self, arguments: Hashable, server: Server, make_requests: Callable[[], None]) -> None:
        """Queue a run. If an earlier one with these shapes and addresses needed nothing from the device, repeat it."""
        queue = self.queue
        if server.is_static and (known := self._static_runs.get(arguments)):
            known()
            return
        queue.pending, queue.started = [], 0  # A run that failed may have left some.
        make_requests()
        if (sequence := queue.flush()) and queue.started == 1 and server.is_static:
            if len(self._static_runs) >= REMEMBERED_SEQUENCES:
                self._static_runs.clear()
            self._static_runs[arguments] = sequence
