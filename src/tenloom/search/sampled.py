"""A space of block schedules: whatever a function samples becomes one of the engine's choices."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.base.errors import ArgumentError
from tenloom.ir.expr import constant_value
from tenloom.ir.stmt import PrimFunc
from tenloom.search.records import Record
from tenloom.search.spaces import Candidate, Space
from tenloom.tir.schedule import Schedule, Trace
from tenloom.tir.schedule.sampling import AT_ROOT, INLINED, divisors

PREFIX = "traces/"


class _Choosing(Schedule):
    """Asks its `Choices` in place of chance. A decision that the caller gives is the default."""

    choices: Choices

    def _pick(self, what: str, default: int, candidates: Sequence[int]) -> int:
        nearest = min(candidates, key=lambda each: abs(each - default))
        return self.choices.pick(f"{len(self._trace.insts)}.{what}", nearest, candidates)

    def sample_perfect_tile(
        self, loop: Any, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> Any:
        left = constant_value(self.get(loop).extent)
        if left and n > 1 and (decision is None or len(decision) == n):
            most = left if max_innermost_factor == -1 else max_innermost_factor
            wanted, factors = decision or [*[1] * (n - 1), min(most, 16)], list[int]()
            for position in reversed(range(1, n)):
                candidates = divisors(left, left if factors else max(1, most))
                factors.insert(0, self._pick(f"factor{position}", wanted[position], candidates))
                left //= factors[0]
            decision = [left, *factors]
        return super().sample_perfect_tile(loop, n, max_innermost_factor, decision)

    def sample_categorical(self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None) -> Any:
        if possible := [position for position, chance in enumerate(probs) if chance > 0]:
            likeliest = max(possible, key=probs.__getitem__)
            decision = self._pick("category", likeliest if decision is None else decision, possible)
        return super().sample_categorical(candidates, probs, decision)

    def sample_compute_location(self, block: Any, decision: int | None = None) -> Any:
        aside = self.copy()  # Looking leaves no steps in this trace.
        depth = sum(len(aside.get_loops(consumer)) for consumer in aside.get_consumers(block)[:1])
        place = self._pick("location", AT_ROOT if decision is None else decision, range(INLINED, depth))
        return super().sample_compute_location(block, place)


def replayed(function: Any, trace: Any) -> Schedule:
    """Return the schedule that a stored trace makes of a function or a module."""
    schedule = Schedule(function)
    Trace.apply_json_to_schedule(trace, schedule)
    return schedule


class SampledSpace(Space):
    """What `generate(schedule, choices)` makes. It changes the schedule, or returns one or several others."""

    def __init__(self, function: PrimFunc, generate: Callable[[Schedule, Choices], Any], label: str) -> None:
        self._function, self._generate, self.name = function, generate, PREFIX + label

    def schedule(self, choices: Choices) -> Schedule:
        """Return the schedule for some choices."""
        schedule = _Choosing(self._function, seed=0)
        schedule.choices = choices
        made = self._generate(schedule, choices) or schedule
        if isinstance(made, Sequence):
            made = made[choices.pick("design", 0, range(len(made)))]
        if not isinstance(made, Schedule):
            what = f"the function that schedules returned a {type(made).__name__}"
            raise ArgumentError.here(what, "Change the tir.Schedule that it is given, and return nothing.")
        return made

    def program(self, choices: Choices) -> Candidate:
        made = self.schedule(choices)
        return Candidate(made.mod["main"], made.trace.as_json())

    def replay(self, record: Record) -> Candidate:
        return Candidate(replayed(self._function, record.trace).mod["main"], record.trace)
