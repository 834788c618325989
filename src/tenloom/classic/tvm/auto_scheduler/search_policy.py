"""Search policies: which of the engine's strategies to use, and what it starts from."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.classic.tuning.hints import say_unused
from tenloom.classic.tuning.kernels import default_choices
from tenloom.classic.tuning.logs import refuse
from tenloom.classic.tvm.auto_scheduler.cost_model import CostModel, RandomModel, XGBModel
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.auto_scheduler.sketch_rules import OFFERED, PreloadCustomSketchRule, offered_states
from tenloom.search import strategies
from tenloom.search.history import History, Point
from tenloom.search.records import Outcome

__all__ = ["EmptyPolicy", "PreloadCustomSketchRule", "PreloadMeasuredStates", "SearchPolicy", "SketchPolicy"]


class PreloadMeasuredStates:
    """Has a search resume from a log."""

    def __init__(self, filename: Any = "auto_scheduler_tuning.json") -> None:
        self.filename = filename


class SketchPolicy:
    """Searches the decisions of the automatic rules, which take the place of sketches.

    `params` tune classic TVM's own search. Only `sample_init_min_population` has a meaning here.
    """

    def __init__(
        self,
        task: Any,
        program_cost_model: CostModel | None = None,
        params: Mapping[str, Any] | None = None,
        seed: int | None = None,
        verbose: int = 1,
        init_search_callbacks: Iterable[PreloadMeasuredStates | PreloadCustomSketchRule] | None = None,
    ) -> None:
        self.search_task, self.params, self.verbose = task, dict(params or {}), verbose
        self.program_cost_model = model = RandomModel() if program_cost_model is None else program_cost_model
        if getattr(type(model), "predict", None) not in (CostModel.predict, XGBModel.predict):
            raise refuse(f"the cost model is {model!r:.80}", "Give an XGBModel or a RandomModel.")
        for name in sorted(self.params.keys() - {"sample_init_min_population"}):
            say_unused("SketchPolicy", name, self.params[name])
        self._seed = seed or model._seed or 0
        rules = []
        for callback in init_search_callbacks or ():
            if isinstance(callback, PreloadCustomSketchRule):
                rules.append(callback)
            elif not isinstance(callback, PreloadMeasuredStates):
                remedy = "Give PreloadMeasuredStates or PreloadCustomSketchRule."
                raise refuse(f"a search cannot start with {callback!r:.80}", remedy)
            elif os.path.exists(callback.filename):  # On a first run there is nothing to resume from.
                model.update_from_file(callback.filename)
        self._offered = offered_states(self, rules)

    def set_verbose(self, verbose: int) -> None:
        """With 0, show no progress."""
        self.verbose = verbose

    def _strategy(self, history: History) -> strategies.Points:
        learned = isinstance(self.program_cost_model, XGBModel) and strategies.has_cost_model()
        yield from ({OFFERED: number + 1} for number in range(len(self._offered)))
        yield from strategies.descent(history)
        yield from strategies.evolution(history, learned)

    def _state(self, point: Point) -> State:
        kernel = self.search_task._kernel()
        record = kernel.record(Outcome.INVALID, point)  # Until it is measured.
        return State._of(
            replace(record, trace=kernel.space.program(Choices(point)).trace), self.search_task.compute_dag
        )

    def generate_sketches(self, print_for_debug: bool = False) -> list[State]:
        """Return the states that the search starts from: the default schedule, and those of the program's rules."""
        states = [self._state({}), *self._offered]
        if print_for_debug:
            print(*states, sep="\n")
        return states

    def sample_initial_population(self) -> list[State]:
        """Return states at random."""
        history = History(kernel := self.search_task._kernel(), self._seed)
        history.learn(default_choices(kernel))
        points = itertools.islice(strategies.at_random(history), self.params.get("sample_init_min_population", 50))
        return [self._state(point or {}) for point in points]


SearchPolicy = SketchPolicy


class EmptyPolicy(SketchPolicy):
    """Measures the default schedule, and nothing else."""

    def __init__(self, task: Any, init_search_callbacks: Any = None) -> None:
        super().__init__(task, init_search_callbacks=init_search_callbacks)

    def _strategy(self, history: History) -> strategies.Points:
        return iter(())
