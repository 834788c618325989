"""The four tuners. Each asks one of the engine's strategies what to propose."""

import functools
import itertools
import math
import random
import types
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.auto.choices import Choices
from tenloom.classic.tuning.hints import unused
from tenloom.classic.tuning.logs import mean_cost, refuse, require_among
from tenloom.classic.tvm.autotvm.measure import MeasureInput, MeasureResult
from tenloom.classic.tvm.autotvm.tuner.tuner import Tuner
from tenloom.search import strategies
from tenloom.search.history import History, Point, Sample
from tenloom.search.tuner import check_positive

# What the cost model learns: the speeds, their order, or whether each is at least half the best.
_OBJECTIVES: dict[str, strategies.Objective] = {
    "reg": np.asarray,
    "rank": lambda speeds: np.searchsorted(np.sort(speeds), speeds),
    "rank-binary": lambda speeds: 1.0 * (2 * speeds >= speeds.max()),
}


class _Strategic(Tuner):
    """To the strategy, each knob is a choice of a position among its candidates."""

    def __init__(self, task: Any, strategy: strategies.Strategy, range_idx: Sequence[int] | None = None) -> None:
        super().__init__(task)
        first, last = range_idx or (0, self.space.range_length - 1)
        if not 0 <= first <= last < self.space.range_length:
            raise refuse(f"range_idx is {range_idx}", f"Give a first and a last index below {self.space.range_length}.")
        self.begin_idx, self.end_idx, self.range_length = first, last + 1, last + 1 - first
        self.visited_max: int = self.space.subrange_length(self.begin_idx, self.end_idx)
        self.visited: set[int] = set()

        knobs = Choices()
        for name, space in self.space.space_map.items():
            knobs.pick(name, 0, range(len(space)))
        described: Any = types.SimpleNamespace(space=types.SimpleNamespace(features=self._features))
        self._history: Any = History(described, random.getrandbits(32))
        self._history.learn(knobs.made)
        default: list[Point] = [{}] if self.space._starts_with_default and first == 0 else []
        self._points = itertools.chain(default, strategy(self._history))

    def _index(self, point: Point) -> int:
        return int(self.space.knob2point([point.get(name, 0) for name in self.space.space_map]))

    def _features(self, values: Mapping[str, int]) -> list[float]:
        sizes = [
            size for each in self.space._entities(self._index(values)).values() for size in getattr(each, "size", ())
        ]
        return [*values.values(), *(math.log2(abs(size) or 1) for size in sizes)]

    @functools.cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        spaces = self.space.space_map.items()
        return {name: {repr(each): at for at, each in enumerate(space.entities)} for name, space in spaces}

    def _learn(self, config: Any, result: MeasureResult) -> None:
        point = {name: known.get(repr(config._entity_map.get(name)), -1) for name, known in self._positions.items()}
        if -1 in point.values():  # The template has changed since.
            return
        self._history.samples.append(Sample(point, 1 / (mean_cost(result) or math.ulp(1))))
        if not result.error_no:
            self._history.best = result  # The strategies in use ask only whether there is one.

    def has_next(self) -> bool:
        return len(self.visited) < self.visited_max

    def next_batch(self, batch_size: int) -> list[Any]:
        configs: list[Any] = []
        for point in self._points:
            if point is not None:
                self._history.mark(point)
                index = self._index(point)
                if index not in self.visited and self.space.is_index_valid(index):
                    self.visited.add(index)
                    configs.append(self.space.get(index))
            if len(configs) >= batch_size or not self.has_next() or (point is None and configs):
                break
        return configs

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        for inp, result in zip(inputs, results, strict=True):
            self._learn(inp.config, result)

    def load_history(self, data_set: Iterable[Any], min_seed_records: int = 0) -> None:
        """Learn from the earlier trials of this workload, if there are at least `min_seed_records` of any."""
        pairs = list(data_set)
        for inp, result in pairs if len(pairs) >= min_seed_records else ():
            if inp.task.workload == self.task.workload:
                self._learn(inp.config, result)


def _within(strategy: Any, range_idx: Sequence[int] | None) -> strategies.Strategy:
    return functools.partial(strategy, indices=range(range_idx[0], range_idx[1] + 1) if range_idx else None)


class GridSearchTuner(_Strategic):
    """Goes through the space in order, or from the first to the last of `range_idx`."""

    def __init__(self, task: Any, range_idx: Sequence[int] | None = None) -> None:
        super().__init__(task, _within(strategies.grid, range_idx), range_idx)

    @property
    def index(self) -> int | None:
        """The index that comes next."""
        return next((at for at in self.space._indices(self.begin_idx, self.end_idx) if at not in self.visited), None)


class RandomTuner(_Strategic):
    """Goes through the space, or from the first to the last of `range_idx`, in random order."""

    def __init__(self, task: Any, range_idx: Sequence[int] | None = None) -> None:
        super().__init__(task, _within(strategies.at_random, range_idx), range_idx)


class GATuner(_Strategic):
    """Breeds generations of configurations."""

    def __init__(self, task: Any, pop_size: int = 100, elite_num: int = 3, mutation_prob: float = 0.1) -> None:
        check_positive(pop_size=pop_size)
        if not 0 <= elite_num <= pop_size or not 0 <= mutation_prob <= 1:
            raise refuse("elite_num must be at most pop_size, and mutation_prob from 0 to 1")
        super().__init__(task, lambda history: strategies.genetic(history, pop_size, elite_num, mutation_prob))
        self.pop_size = min(pop_size, self.visited_max)
        self.elite_num, self.mutation_prob = min(elite_num, self.pop_size), mutation_prob


class XGBTuner(_Strategic):
    """Tries `plan_size` at random, and then evolves the best under the engine's cost model.

    That model's features are the knobs' values. It is fitted to what `loss_type` names, on one thread.
    """

    @unused("log_interval", feature_type=["knob"], num_threads=[1])
    def __init__(
        self,
        task: Any,
        plan_size: int = 64,
        feature_type: str = "itervar",
        loss_type: str = "reg",
        num_threads: int | None = None,
        optimizer: str = "sa",
        diversity_filter_ratio: float | None = None,
        log_interval: int = 50,
    ) -> None:
        check_positive(plan_size=plan_size, num_threads=num_threads)
        require_among("feature_type", feature_type, ("itervar", "knob", "curve"))
        require_among("loss_type", loss_type, _OBJECTIVES)
        require_among("optimizer", optimizer, ["sa"])
        require_among("diversity_filter_ratio", diversity_filter_ratio, [None])
        if not strategies.has_cost_model():
            warnings.warn('XGBTuner searches without a cost model. For one: pip install "tenloom[tune]"', stacklevel=2)
        self.plan_size, self._objective = plan_size, _OBJECTIVES[loss_type]
        super().__init__(task, self._plans)

    def _plans(self, history: History) -> strategies.Points:
        yield from itertools.islice(strategies.at_random(history), max(0, self.plan_size - len(history.samples)))
        yield from strategies.evolution(history, strategies.has_cost_model(), self.plan_size, self._objective)
