"""The trials of a task so far, as search strategies and callbacks see them."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tenloom.auto.choices import Choice
from tenloom.search.jobs import Program
from tenloom.search.records import Outcome, Record
from tenloom.search.tasks import Task

# Values for some choices. The others take their defaults.
Point = Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Trial:
    """One measured candidate."""

    task: Task
    record: Record
    made: Mapping[str, Choice]  # Every choice that its space asked for.
    trace: object = None
    times: Sequence[float] = ()  # Seconds a call, as measured in each repeat.
    spent: float = 0.0  # Seconds that the trial took.
    program: Program | None = None

    @property
    def seconds(self) -> float:
        """The time of a call, which is infinite unless it was right."""
        return self.record.seconds if self.record.outcome is Outcome.OK and self.record.seconds else math.inf


class Sample(NamedTuple):
    """A point, and its speed as a multiple of the default's. One that failed has none."""

    point: Point
    speed: float


class History:
    """A task's trials."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.random = task, random.Random(seed)
        self.trials: list[Trial] = []
        self.samples: list[Sample] = []  # With those of earlier searches.
        self.best: Trial | None = None
        # Each choice as it was first asked, with the candidates of every time.
        self.knobs: dict[str, Choice] = {}
        self._proposed: set[frozenset[tuple[str, int]]] = set()

    def learn(self, made: Mapping[str, Choice]) -> None:
        """Add some knobs to the known search space."""
        for name, choice in made.items():
            known = self.knobs.setdefault(name, choice)
            if known.candidates != choice.candidates:
                self.knobs[name] = known._replace(candidates=tuple(sorted({*known.candidates, *choice.candidates})))

    def is_new(self, point: Point) -> bool:
        """Tell whether a point has yet to be proposed."""
        return frozenset(point.items()) not in self._proposed

    def mark(self, point: Point) -> None:
        """Take note that a point has been proposed."""
        self._proposed.add(frozenset(point.items()))

    def forget_proposals(self) -> None:
        """Let every point be proposed again."""
        self._proposed.clear()

    def values(self, point: Point) -> dict[str, int]:
        """Return a value for every known choice."""
        return {name: point.get(name, knob.default) for name, knob in self.knobs.items()}
