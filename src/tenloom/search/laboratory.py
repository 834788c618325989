"""Turns candidates into compile and measurement jobs for a worker pool, under one set of options."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tenloom.base.context import PassContext
from tenloom.base.errors import TenloomError
from tenloom.driver.build import compile_functions
from tenloom.ir.stmt import PROVED_SAFE
from tenloom.model.definition import KernelOperand
from tenloom.runtime.artifact import Artifact
from tenloom.search.jobs import Build, Failure, Fixture, Program, Result, Run, Timing, as_sent
from tenloom.search.pools import Pool
from tenloom.search.records import Outcome
from tenloom.search.simulated import SimulatedPool
from tenloom.search.spaces import Candidate
from tenloom.target.machine import Machine

# What a function's JSON has that makes no difference to its speed.
_LABELS = re.compile(r'"(name|origin|message)": "[^"\\]*(\\.[^"\\]*)*"')


@dataclass(frozen=True)
class Options:
    """How candidates are measured."""

    check: bool = True
    timing: Timing = field(default_factory=Timing)
    build_timeout: float = 30.0
    run_timeout: float = 10.0  # For one call. It is raised to what the default needs.
    seed: int = 0


class Draft:
    """A candidate, ready to send. Those with the same `digest` are the same program under the same `conditions`."""

    def __init__(self, candidate: Candidate, conditions: object = "") -> None:
        self.candidate, self.text = candidate, as_sent(candidate.function)
        given = candidate.operands
        self.operands = tuple(map(KernelOperand, range(len(candidate.function.params))) if given is None else given)
        essence = ascii((_LABELS.sub("", self.text), self.operands, conditions))
        self.digest = hashlib.sha256(essence.encode()).hexdigest()[:24]


class Laboratory:
    """A pool, and the options and `PassContext` that its jobs are made with."""

    def __init__(self, pool: Pool, options: Options) -> None:
        self.pool, self.options, self._context = pool, options, PassContext.current()

    def _job(self, draft: Draft, machine: Machine) -> Build:
        safe = bool(draft.candidate.function.attrs.get(PROVED_SAFE))
        return Build(draft.text, safe, machine, self._context._for_workers(), self.options.build_timeout)

    def _build_here(self, draft: Draft, machine: Machine) -> Artifact | Failure:
        try:
            with self._context:
                return compile_functions({"candidate": draft.candidate.function}, machine)
        except TenloomError as error:
            return Failure(Outcome.BUILD_ERROR, str(error))

    def build(self, drafts: Iterable[Draft], machine: Machine) -> list[Program | Failure]:
        """Compile some candidates, the first while the later are still being made."""
        taken: list[Draft] = []

        def jobs() -> Iterable[Build]:
            for draft in drafts:
                taken.append(draft)
                yield self._job(draft, machine)

        has_own_passes = self._context.instruments or self._context._option("tir.add_lower_pass")
        if has_own_passes and not isinstance(self.pool, SimulatedPool):
            taken = list(drafts)  # The user's own passes exist only in this process.
            built = [self._build_here(draft, machine) for draft in taken]
        else:
            built = self.pool.build(jobs())
        return [
            each if isinstance(each, Failure) else Program(draft.digest, each, draft.operands)
            for draft, each in zip(taken, built, strict=True)
        ]

    def run(self, machine: Machine, fixture: Fixture, job: Run) -> Result | Failure:
        """Do one job."""
        [(_, result)] = self.pool.run(machine, fixture, [lambda: job])
        return result
