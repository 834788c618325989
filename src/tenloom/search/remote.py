"""What runs in a Dask worker. It passes each job to processes of its own, so a crash or a hang never reaches Dask."""

import contextlib
import os
import pickle
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from tenloom.base import system
from tenloom.runtime.cache import cache_folder
from tenloom.search.pools import Station
from tenloom.target.machine import Machine, host

# A tuner that is killed cannot say so. Its processes end when they have had no job for this long.
IDLE_SECONDS = 30

_stations: dict[str, Station] = {}
_guard = threading.Lock()


class Hardware(NamedTuple):
    """What a worker advertises."""

    host: str
    machine: Machine
    tags: frozenset[str]  # Its Dask resources.
    threads: int
    version: str


def release_number() -> str:
    """Return the version of the package that this module is part of."""
    return str(sys.modules["tenloom"].__version__)


def advertise(dask_worker: Any) -> Hardware:
    """Describe this worker."""
    tags = frozenset(dask_worker.state.total_resources)
    return Hardware(socket.gethostname(), host(), tags, dask_worker.state.nthreads, release_number())


@contextlib.contextmanager
def device_lock(*, shared: bool) -> Iterator[None]:
    """Builds share the machine and a timing has it alone, whichever workers and tuners they come from."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    # Several hosts may share the folder. NFS gives a shared lock only on a file that is open for reading.
    with open(cache_folder() / f"device-{socket.gethostname()}.lock", "a+b") as file, system.lock(file, shared=shared):
        yield


def _station(tuner: str) -> Station:
    with _guard:
        if tuner not in _stations:
            _stations[tuner] = Station(os.cpu_count() or 1, IDLE_SECONDS)
        return _stations[tuner]


def build(tuner: str, job: bytes) -> bytes:
    """Compile. Jobs and results travel as bytes, since Dask would look inside them for tasks."""
    with device_lock(shared=True):
        return pickle.dumps(_station(tuner).build(pickle.loads(job)))


def run(tuner: str, job: bytes, threads: int, fixture: bytes | None) -> bytes:
    """Check and time. The result is None if the fixture is needed, and was not sent."""
    station, request = _station(tuner), pickle.loads(job)
    with device_lock(shared=False):
        if fixture is None and not station.holds(request.token):
            return pickle.dumps(None)
        return pickle.dumps(station.run(request, pickle.loads(fixture) if fixture else None, threads))


def release(tuner: str) -> None:
    """End a tuner's processes."""
    with _guard:
        station = _stations.pop(tuner, None)
    for worker in station.workers if station else ():
        worker.close()
        worker.stop()
