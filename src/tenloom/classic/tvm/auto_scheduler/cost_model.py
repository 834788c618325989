"""Cost models. The engine fits its own from trials, so a model here is the trials that it has been told of."""

import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.base.files import replacing
from tenloom.classic.tuning.hints import unused
from tenloom.classic.tuning.kernels import default_choices
from tenloom.classic.tuning.logs import mean_cost
from tenloom.classic.tvm.auto_scheduler.measure_record import load_records
from tenloom.search import strategies
from tenloom.search.history import History, Sample
from tenloom.search.records import Outcome, Record, read_records

__all__ = ["CostModel", "RandomModel", "XGBModel"]


def measured_records(inputs: Sequence[Any], results: Sequence[Any]) -> list[Record]:
    """Return the engine's records of those trials that Tenloom's search proposed."""
    pairs = [(inp.state._record, result) for inp, result in zip(inputs, results, strict=True)]
    return [
        record if result.error_no else replace(record, outcome=Outcome.OK, seconds=mean_cost(result))
        for record, result in pairs
        if record is not None
    ]


class CostModel:
    """Keeps trials, from which a search resumes."""

    _seed: int | None = None

    def __init__(self) -> None:
        self._records: list[Record] = []

    def update(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Learn from some trials."""
        self._records += measured_records(inputs, results)

    def update_from_file(self, file_name: Any, n_lines: int | None = None) -> None:
        """Learn from a log, or from its first lines."""
        for inp, result in list(load_records(file_name))[:n_lines]:
            self.update([inp], [result])

    def save(self, file_name: Any) -> None:
        """Write what was learnt, as a file of Tenloom's tuning records."""
        with replacing(Path(file_name)) as scratch:
            scratch.write_text("".join(json.dumps(each.to_json()) + "\n" for each in self._records))

    def load(self, file_name: Any) -> None:
        """Read what `save` wrote."""
        self._records = read_records(file_name)

    def predict(self, task: Any, states: Sequence[Any]) -> Any:
        """Return a score from 0 to 1 for each state, at random."""
        return np.array([random.random() for _ in states])


class RandomModel(CostModel):
    """Leaves the search without a learned model."""


class XGBModel(CostModel):
    """Has the search use the engine's gradient-boosted model."""

    @unused("num_warmup_sample", "adaptive_training", "adapative_training", verbose_eval=[0])
    def __init__(
        self,
        verbose_eval: int = 25,
        num_warmup_sample: int = 100,
        seed: int | None = None,
        model_file: Any = None,
        adaptive_training: bool = False,
        adapative_training: bool = False,
    ) -> None:
        super().__init__()
        self._seed, self._file = seed, model_file

    def update(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        super().update(inputs, results)
        if self._file is not None:
            self.save(self._file)

    def predict(self, task: Any, states: Sequence[Any]) -> Any:
        """Return each state's likely speed, as a share of the best so far. It is random until there are trials."""
        kernel = task._kernel()
        known = [each for each in self._records if each.workload == kernel.workload and each.seconds]
        if not known or not states or not strategies.has_cost_model():
            return super().predict(task, states)
        history = History(kernel, self._seed or 0)
        history.learn(default_choices(kernel))
        history.samples = [Sample(each.choices, 1 / (each.seconds or 1)) for each in known]
        points = [dict(state._record.choices if state._record else {}) for state in states]
        ranks = {id(point): rank for rank, point in enumerate(strategies._by_predicted_speed(history, points))}
        speeds = np.array([sample.speed for sample in history.samples])
        return np.quantile(speeds / speeds.max(), [1 - ranks[id(point)] / len(points) for point in points])
