"""A board as the place where the tuner measures. One count of its counter is recorded as a nanosecond."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tenloom.base.errors import TenloomError
from tenloom.micro.boards.board import Board
from tenloom.micro.boards.choosing import board_for
from tenloom.micro.boards.errors import BoardTimeout
from tenloom.micro.boards.project import identity
from tenloom.micro.boards.session import Session
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.c.sources import Sources
from tenloom.search.jobs import Build, Failure, Fixture, Program, Result, Run, Suspects, Timing
from tenloom.search.pools import LocalPool
from tenloom.search.records import SECONDS_A_COUNT, Outcome
from tenloom.search.runner import Bench
from tenloom.target.machine import Machine, host

# Of a repeat that must last some time. Each run is a whole exchange with the board.
_MOST_RUNS = 20


class BoardPool(LocalPool):
    """Checks and measures C on a board, by default the one that suits its target. Other code runs on this machine.

    That includes the unscheduled program that candidates are checked against. `timeout` replaces the board's own.
    """

    _board: Board
    unit = ""  # What the board counts.

    def __init__(self, board: Any = None, timeout: float | None = None, builders: int | None = None) -> None:
        super().__init__(builders)
        self._wanted, self._timeout = board, timeout
        self._folder: Path | None = None
        self._firmware: dict[str, Path | Failure] = {}
        self._bench: Bench | None = None
        self._counted: dict[tuple[str, str], tuple[float, Sequence[Suspects]]] = {}

    def require(self, machine: Machine) -> None:
        if (board := board_for(self._wanted, machine)) is not None:
            board._require()
            self._board, self.unit, machine = board, board.unit, host()
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="tenloom-"))
        super().require(machine)

    def _built(self, sources: Sources) -> Path | Failure:
        key = identity(sources)
        if key not in self._firmware:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            try:
                self._board._write(sources, folder)
                self._board._build(folder, sources)
                self._firmware[key] = folder
            except TenloomError as error:
                outcome = Outcome.BUILD_TIMEOUT if isinstance(error, BoardTimeout) else Outcome.BUILD_ERROR
                self._firmware[key] = Failure(outcome, str(error))
        return self._firmware[key]

    def build(self, jobs: Iterable[Build]) -> list[Artifact | Failure]:
        artifacts = super().build(jobs)
        if self._folder and self._board._builds_side_by_side:
            threads = ThreadPoolExecutor(self.width)
            programs = [sources for each in artifacts if isinstance(each, Artifact) for sources in each.c]
            try:
                list(threads.map(self._built, programs))
            finally:
                threads.shutdown(cancel_futures=True)
        return artifacts

    def _call(self, session: Session, program: Program, bench: Bench, again: bool) -> float:
        bench.poison(again)
        return max(session._call(bench.operands(program)).count, 1) * SECONDS_A_COUNT

    def _mean(self, session: Session, program: Program, bench: Bench, timing: Timing) -> float:
        times = [self._call(session, program, bench, False)]
        while len(times) < timing.number or (sum(times) < timing.seconds and len(times) < _MOST_RUNS):
            times.append(self._call(session, program, bench, False))
        return sum(times) / len(times)

    def _measured(self, program: Program, bench: Bench, job: Run) -> tuple[list[float], Sequence[Suspects]] | Failure:
        assert job.timing is not None
        key, [sources] = (job.token, program.digest), program.artifact.c
        if key in self._counted:
            seconds, known = self._counted[key]
            return [seconds] * job.timing.repeat, known
        folder = self._built(sources)
        if isinstance(folder, Failure):
            return folder
        # A board that cannot be flashed or reached is no fault of the candidate's, so that ends the search.
        self._board._flash(folder)
        suspects: list[Suspects] = []
        with self._board._session(sources, folder, timeout=self._timeout) as session:
            try:
                for again in (False, True) if job.check else (False,):
                    seconds = self._call(session, program, bench, again)
                    if isinstance(found := bench.inspect() if job.check else [], Failure):
                        return found
                    suspects += found
                if self._board.unit == "nanoseconds":
                    return [self._mean(session, program, bench, job.timing) for _ in range(job.timing.repeat)], suspects
            except TenloomError as error:
                outcome = Outcome.RUN_TIMEOUT if isinstance(error, BoardTimeout) else Outcome.RUN_ERROR
                return Failure(outcome, str(error))
        # Instructions and cycles are the same at every run, so no program is flashed twice.
        self._counted[key] = seconds, suspects
        del self._firmware[identity(sources)]
        shutil.rmtree(folder)
        return [seconds] * job.timing.repeat, suspects

    def _result(self, machine: Machine, fixture: Fixture, job: Run) -> Result | Failure:
        if not job.programs[0].artifact.c:
            [(_, result)] = super().run(machine, fixture, [lambda: job])
            return result
        if self._bench is None or self._bench.fixture is not fixture:
            self._bench = Bench(fixture)
        results = []
        for program in job.programs:
            if isinstance(measured := self._measured(program, self._bench, job), Failure):
                return measured
            results.append(measured)
        return Result([times for times, _ in results], results[0][1])

    def run(
        self, machine: Machine, fixture: Fixture, jobs: Sequence[Callable[[], Run]]
    ) -> Iterator[tuple[int, Result | Failure]]:
        for number, make in enumerate(jobs):
            yield number, self._result(machine, fixture, make())

    def close(self) -> None:
        super().close()
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
