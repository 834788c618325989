"""Measures candidates for an accelerator by its own count of cycles. That needs no workers, and has no noise."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tenloom.base.errors import TenloomError
from tenloom.driver.backends import Accelerator
from tenloom.driver.build import compile_for
from tenloom.runtime.artifact import Artifact
from tenloom.search.jobs import Build, Failure, Fixture, Program, Result, Run
from tenloom.search.records import Outcome
from tenloom.search.runner import Bench
from tenloom.target.machine import Machine
from tenloom.target.target import Target


class SimulatedPool:
    """A pool that is this process."""

    width = 1

    def __init__(self, target: Target, accelerator: Accelerator) -> None:
        self._target, self._accelerator = target, accelerator
        self._times: dict[str, float] = {}

    def require(self, machine: Machine) -> None:
        """A simulator runs anywhere."""

    def _built(self, job: Build) -> Artifact | Failure:
        function = job.loaded()
        try:
            return compile_for({"candidate": function}, self._target)
        except TenloomError as error:
            return Failure(Outcome.BUILD_ERROR, str(error))

    def build(self, jobs: Iterable[Build]) -> list[Artifact | Failure]:
        return list(map(self._built, jobs))

    def _seconds(self, program: Program) -> float:
        if program.digest not in self._times:
            timeline = self._accelerator.timeline(program.artifact)
            self._times[program.digest] = max(1, timeline.cycles) / timeline.hertz
        return self._times[program.digest]

    def _result(self, bench: Bench, job: Run) -> Result | Failure:
        if job.check or job.timing is None:
            function, args = bench.load(job.programs[0])
            bench.poison(again=False)
            function(*args)
        if job.timing is None:
            return Result(outputs={at: bench.arrays[at].copy() for at in bench.fixture.outputs})
        suspects = bench.inspect() if job.check else []
        if isinstance(suspects, Failure):
            return suspects
        return Result([[self._seconds(program)] for program in job.programs], suspects)

    def run(
        self, machine: Machine, fixture: Fixture, jobs: Sequence[Callable[[], Run]]
    ) -> Iterator[tuple[int, Result | Failure]]:
        bench = Bench(fixture)
        for number, job in enumerate(jobs):
            try:
                result = self._result(bench, job())
            except TenloomError as error:
                result = Failure(Outcome.RUN_ERROR, f"{type(error).__name__}: {error}")
            yield number, result

    def close(self) -> None:
        """There is nothing to end."""
