"""A pool whose workers are those of a Dask cluster."""

import collections
import contextlib
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.base.errors import ArgumentError, TargetError, TenloomError
from tenloom.base.extras import imported
from tenloom.runtime.artifact import Artifact
from tenloom.search import remote
from tenloom.search.jobs import Build, Failure, Fixture, Result, Run
from tenloom.search.records import Outcome
from tenloom.search.remote import Hardware
from tenloom.target.cpus import ON_DEMAND
from tenloom.target.machine import Machine

# How long Dask gets to bring back a worker that died.
_RESTART_SECONDS = 20
_LOOK_AROUND_SECONDS = 0.5

# Submits a job to the worker at an address, and returns its future. The flag asks for all the data to be sent.
_Submission = Callable[[str, bool], Any]


@dataclass(frozen=True)
class Cluster:
    """A Dask scheduler. With `device`, only workers that have the Dask resource of that name time candidates.

    A `tls://` address needs the three files, unless Dask's own configuration names them.
    """

    address: str
    device: str | None = None
    tls_ca_file: str | os.PathLike[str] | None = None
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None


def _connect(cluster: Cluster) -> Any:
    dask = imported("distributed", "cluster")
    # Given no address, Dask would start a cluster of its own.
    if not isinstance(cluster.address, str) or not cluster.address.strip():
        raise ArgumentError.here(f"the cluster's address is {cluster.address!r}", "Give the scheduler's.")
    files = {"tls_ca_file": cluster.tls_ca_file, "tls_client_cert": cluster.tls_cert, "tls_client_key": cluster.tls_key}
    given = {name: os.fspath(path) for name, path in files.items() if path is not None}
    if given and not cluster.address.startswith("tls://"):
        raise ArgumentError.here(f"{cluster.address} would not use TLS", "Begin it with tls://.")
    # One that fails to connect must be closed now. Collected while the next one starts, it would deadlock in Dask.
    client = dask.Client.__new__(dask.Client)
    try:
        security = dask.Security(require_encryption=True, **given) if given else None
        client.__init__(cluster.address, security=security, set_as_default=False)
        return client
    except (OSError, ValueError, TypeError) as error:
        with contextlib.suppress(AttributeError):  # It may have failed before it had anything to close.
            client.close()
        cause = str(error.__cause__ or error)
        raise TenloomError.here(f"cannot connect to the scheduler at {cluster.address}", cause) from None


def _described(hardware: Hardware) -> str:
    machine = hardware.machine
    tags = f", with the resources {', '.join(sorted(hardware.tags))}" if hardware.tags else ""
    return f'"llvm -mtriple={machine.triple} -mcpu={machine.cpu} -num-cores={machine.cores}"{tags}'


class ClusterPool:
    """Builds on any of a cluster's workers, and times on those that have the hardware, one job a host."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._name = cluster, os.urandom(12).hex()
        self._client: Any = None
        self._workers: dict[str, Hardware] = {}
        self._unusable: list[str] = []
        self.width = 1

    def _look_around(self) -> None:
        version = remote.release_number()
        answers = self._client.run(remote.advertise, on_error="return")
        self._workers = {
            address: answer
            for address, answer in sorted(answers.items())
            if isinstance(answer, Hardware) and answer.version == version
        }
        self._unusable = [f"{address} lacks Tenloom {version}." for address in answers.keys() - self._workers]
        self.width = max(1, len(self._builders()))

    def _builders(self) -> list[str]:
        return [address for address, hardware in self._workers.items() for _ in range(hardware.threads)]

    def _devices(self, machine: Machine) -> list[str]:
        """Return a worker on each host that has the hardware. Without a `device`, it must be the target's CPU."""
        device, hosts = self._cluster.device, dict[str, str]()
        for address, hardware in self._workers.items():
            own = hardware.machine
            has_features = own.features >= machine.features - ON_DEMAND
            can_run = own.arch == machine.arch and has_features and own.cores >= machine.cores
            if can_run and (own.cpu == machine.cpu if device is None else device in hardware.tags):
                hosts.setdefault(hardware.host, address)
        return list(hosts.values())

    def require(self, machine: Machine) -> None:
        if machine.gpu is not None and self._cluster.device is None:
            remedy = 'Name the resource that they advertise, as in Cluster(address, device="h100").'
            raise TargetError.here("the cluster must be told which workers have the GPU", remedy)
        self._client = self._client or _connect(self._cluster)
        self._look_around()
        if not self._devices(machine):
            device = self._cluster.device
            wanted = _described(Hardware("", machine, frozenset([device] if device else []), 0, ""))
            offers = [f"One has {each}." for each in sorted(set(map(_described, self._workers.values())))]
            details = [*offers, *self._unusable] or ["It has no workers."]
            raise TargetError.here(f"no worker of {self._cluster.address} has {wanted}", *details)

    def _await_workers(self, slots: Callable[[], list[str]]) -> None:
        deadline = time.monotonic() + _RESTART_SECONDS
        while not slots():
            if time.monotonic() > deadline:
                what = f"{self._cluster.address} has lost every worker with the target's hardware"
                raise TargetError.here(what, "Bring one back, and tune again to resume.")
            time.sleep(_LOOK_AROUND_SECONDS)
            self._look_around()

    def _finished(self, running: dict[Any, tuple[int, str]]) -> list[Any]:
        """Wait for jobs that are done, or whose worker is gone: Dask would hold those for ever."""
        import distributed

        dask: Any = distributed
        while True:
            with contextlib.suppress(TimeoutError), self._client.as_current():
                dask.wait(list(running), _LOOK_AROUND_SECONDS, "FIRST_COMPLETED")
            if done := [future for future in running if future.done()]:
                return done
            alive = self._client.nthreads()
            if lost := [future for future, (_, address) in running.items() if address not in alive]:
                return lost

    def _spread(
        self, jobs: Iterable[_Submission], slots: Callable[[], list[str]], if_lost: Outcome
    ) -> Iterator[tuple[int, Any]]:
        """Give each free slot a job. One that loses its worker is not to blame, unless that happens twice."""
        fresh = enumerate(jobs)
        known: dict[int, _Submission] = {}
        again: list[int] = []
        losses: collections.Counter[int] = collections.Counter()
        running: dict[Any, tuple[int, str]] = {}
        try:
            while True:
                if not running:
                    self._await_workers(slots)
                free = collections.Counter(slots()) - collections.Counter(address for _, address in running.values())
                for address in free.elements():
                    if again:
                        number = again.pop()
                        running[known[number](address, True)] = number, address
                    elif found := next(fresh, None):
                        number, known[number] = found
                        running[known[number](address, False)] = number, address
                if not running:
                    return
                for future in self._finished(running):
                    number, address = running.pop(future)
                    result = self._result(future)
                    if isinstance(result, Exception):
                        losses[number] += 1
                        self._look_around()
                        result = Failure(if_lost, f"{address} was lost: {result}") if losses[number] > 1 else None
                    if result is None:
                        again.append(number)
                    else:
                        yield number, result
        finally:
            for future in running:
                future.release()

    def _result(self, future: Any) -> Any:
        """Return a job's result, or the exception that tells how its worker was lost."""
        try:
            return pickle.loads(future.result(_RESTART_SECONDS if future.done() else 0))
        except TenloomError:
            raise
        except Exception as error:
            return error
        finally:
            future.release()

    def _submit(self, address: str, function: Callable[..., bytes], *args: Any) -> Any:
        return self._client.submit(function, self._name, *args, workers=[address], pure=False)

    def build(self, jobs: Iterable[Build]) -> list[Artifact | Failure]:
        def submission(job: Build) -> _Submission:
            return lambda address, _: self._submit(address, remote.build, pickle.dumps(job))

        results = dict(self._spread(map(submission, jobs), self._builders, Outcome.BUILD_ERROR))
        return [results[number] for number in sorted(results)]

    def run(
        self, machine: Machine, fixture: Fixture, jobs: Sequence[Callable[[], Run]]
    ) -> Iterator[tuple[int, Result | Failure]]:
        def submission(job: Callable[[], Run]) -> _Submission:
            def submit(address: str, with_data: bool) -> Any:
                data = None
                if with_data:
                    with contextlib.suppress(OSError, KeyError):  # The worker is gone, as the job will find.
                        data = self._client.scatter(pickle.dumps(fixture), [address], direct=False, hash=False)
                return self._submit(address, remote.run, pickle.dumps(job()), machine.cores, data)

            return submit

        return self._spread(map(submission, jobs), lambda: self._devices(machine), Outcome.RUN_ERROR)

    def close(self) -> None:
        if self._client is not None:
            with contextlib.suppress(OSError):  # The scheduler may be gone.
                self._client.run(remote.release, self._name, on_error="ignore")
            self._client.close()
            self._client = None
