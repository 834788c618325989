"""Where jobs run. A pool compiles a whole batch and only then times it, so compiling never disturbs a timing."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol

from tenloom.base.errors import TargetError
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.device import device, require
from tenloom.runtime.module import obstacle
from tenloom.search import runner
from tenloom.search.jobs import Build, Failure, Fixture, Result, Run
from tenloom.search.processes import Worker, WorkerError, WorkerTimeout
from tenloom.search.records import Outcome
from tenloom.target.cpus import ON_DEMAND
from tenloom.target.machine import Machine, host

_MOST_BUILDERS = 16
# For work that does not run a candidate: copying, packing and comparing arrays.
_CHORE_SECONDS = 300


class Pool(Protocol):
    """Workers on this machine or on others."""

    width: int  # How many builds can run at once.

    def require(self, machine: Machine) -> None:
        """Raise `TargetError` unless code for a machine can be timed."""

    def build(self, jobs: Iterable[Build]) -> list[Artifact | Failure]:
        """Compile, starting on each job as soon as it is yielded."""

    def run(
        self, machine: Machine, fixture: Fixture, jobs: Sequence[Callable[[], Run]]
    ) -> Iterator[tuple[int, Result | Failure]]:
        """Yield each job's number and result when it is done. A job is made only when a device is free for it."""

    def close(self) -> None:
        """End every process that this started."""


class Station:
    """One machine's worker processes: some that compile, and one that runs candidates."""

    def __init__(self, builders: int, idle_seconds: float = 0) -> None:
        self.runner = Worker(idle_seconds)
        self.workers = [self.runner, *(Worker(idle_seconds) for _ in range(builders))]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self.workers[1:]:
            self._idle.put(worker)

    def build(self, job: Build) -> Artifact | Failure:
        """Compile a function. Several threads may do so at once."""
        worker = self._idle.get()
        try:
            artifact: Artifact = worker.call(runner.compile_job, job, timeout=job.timeout)
            return artifact
        except WorkerError as error:
            return Failure(
                Outcome.BUILD_TIMEOUT if isinstance(error, WorkerTimeout) else Outcome.BUILD_ERROR, str(error)
            )
        finally:
            self._idle.put(worker)

    def holds(self, token: str) -> bool:
        """Tell whether a fixture is in place."""
        self.runner.start()
        return self.runner.holds == token

    def run(self, job: Run, fixture: Fixture | None, threads: int) -> Result | Failure:
        """Check and time programs. The fixture is needed unless it is in place."""
        try:
            if not self.holds(job.token):
                self.runner.call(runner.install, fixture, threads, timeout=_CHORE_SECONDS)
                self.runner.holds = job.token
            return self._measure(job)
        except WorkerError as error:
            if any(program.artifact.device for program in job.programs):
                self.runner.stop()  # After a fault, a GPU's context refuses all work for as long as its process lives.
            return Failure(Outcome.RUN_TIMEOUT if isinstance(error, WorkerTimeout) else Outcome.RUN_ERROR, str(error))

    def _measure(self, job: Run) -> Result | Failure:
        call, digest, timing = self.runner.call, job.programs[0].digest, job.timing
        call(runner.load, job.programs, timeout=_CHORE_SECONDS)
        seconds = call(runner.run_once, digest, timeout=job.timeout)
        if timing is None:
            return Result(outputs=call(runner.outputs, timeout=_CHORE_SECONDS))
        suspects = call(runner.inspect, timeout=_CHORE_SECONDS) if job.check else []
        if isinstance(suspects, Failure):
            return suspects
        rounds = 4 * runner.most_rounds(timing) * (timing.number * seconds + timing.seconds + timing.flush)
        limit = (job.timeout + rounds) * len(job.programs) + timing.cooldown
        times = call(runner.time_in_turn, job.programs, timing, timeout=limit)
        # One that might be chosen runs again on other poison, which also gives a race a second chance to show.
        if job.check and min(times[0]) < 2 * min(map(min, times)):
            call(runner.run_once, digest, True, timeout=job.timeout)
            more = call(runner.inspect, timeout=_CHORE_SECONDS)
            if isinstance(more, Failure):
                return more
            suspects += more
        return Result(times, suspects)


class LocalPool:
    """Processes on this machine."""

    def __init__(self, builders: int | None = None) -> None:
        self.width = builders or min(host().cores, _MOST_BUILDERS)
        self._station = Station(self.width)
        self._threads = ThreadPoolExecutor(self.width)
        self._stragglers: list[Future[Artifact | Failure]] = []  # Builds that Ctrl-C left running.

    def require(self, machine: Machine) -> None:
        if why := obstacle(Artifact(b"", machine.triple, tuple(machine.features - ON_DEMAND), "")):
            remedy = "Tune on that machine, or on a cluster that has one."
            raise TargetError.here(f"the target's code cannot be timed here: {why}", remedy)
        if machine.gpu is not None:
            require(device(machine.gpu.kind))
        for worker in self._station.workers:
            worker.start()

    def build(self, jobs: Iterable[Build]) -> list[Artifact | Failure]:
        started = []
        try:
            for job in jobs:
                started.append(self._threads.submit(self._station.build, job))
            return [future.result() for future in started]
        except KeyboardInterrupt:
            self._stragglers = [future for future in started if not future.cancel()]
            raise

    def run(
        self, machine: Machine, fixture: Fixture, jobs: Sequence[Callable[[], Run]]
    ) -> Iterator[tuple[int, Result | Failure]]:
        wait(self._stragglers)
        for number, job in enumerate(jobs):
            yield number, self._station.run(job(), fixture, machine.cores)

    def close(self) -> None:
        for worker in self._station.workers:
            worker.close()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._station.workers:
            worker.stop()
