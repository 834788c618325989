"""The loop that every AutoTVM tuner runs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenloom.classic.tuning.logs import mean_cost
from tenloom.classic.tvm.autotvm.measure import MeasureInput, MeasureResult, batch_size, measuring
from tenloom.classic.tvm.autotvm.task.contexts import logger
from tenloom.classic.tvm.autotvm.tuner.callback import Callback, flops_of
from tenloom.classic.tvm.autotvm.utils import format_si_prefix
from tenloom.search.tuner import check_positive


class Tuner:
    """Measures what `next_batch` proposes while `has_next`, and passes the results to `update`."""

    def __init__(self, task: Any, **kwargs: Any) -> None:
        self.task, self.space, self.param = task, task.config_space, kwargs
        self.n_trial: int | None = None
        self.early_stopping: int | None = None
        self.best_iter = 0
        self.reset()

    def reset(self) -> None:
        """Forget the best so far."""
        self.best_config: Any = None
        self.best_flops = 0.0
        self.best_measure_pair: tuple[MeasureInput, MeasureResult] | None = None

    def has_next(self) -> bool:
        """Tell whether there is more to propose."""
        return False

    def next_batch(self, batch_size: int) -> list[Any]:
        """Propose up to so many configurations."""
        return []

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Learn from some results."""

    def tune(
        self,
        n_trial: int,
        measure_option: Mapping[str, Any],
        early_stopping: int | None = None,
        callbacks: Iterable[Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        """Measure until `n_trial` are done, the space runs out, or `early_stopping` in a row bring no gain."""
        check_positive(n_trial=n_trial or None, early_stopping=(early_stopping and math.ceil(early_stopping)) or None)
        self.n_trial, self.early_stopping, self.best_iter = n_trial, early_stopping, 0
        unit, callbacks, done = format_si_prefix(1, si_prefix), list(callbacks), 0
        errors: list[str] = []

        def report(inp: MeasureInput, result: MeasureResult) -> None:
            nonlocal done
            flops, best = flops_of(inp, result), self.best_measure_pair
            if mean_cost(result) < (mean_cost(best[1]) if best else math.inf):
                self.best_config, self.best_flops, self.best_measure_pair = inp.config, flops, (inp, result)
                self.best_iter = done
            done += 1
            errors.extend(map(str, result.costs[-1:] if result.error_no else ()))
            speeds = f"{si_prefix}FLOPS: {flops * unit:.2f}/{self.best_flops * unit:.2f}"
            logger.debug("No: %d\t%s\tresult: %s\t%s", done, speeds, result, inp.config)
            self.update([inp], [result])
            for callback in callbacks:
                callback(self, [inp], [result])

        with measuring(self.task, measure_option) as measure:
            while (left := min(n_trial, self.best_iter + (early_stopping or n_trial)) - done) > 0 and self.has_next():
                configs = self.next_batch(min(batch_size(measure_option), math.ceil(left)))
                if not configs:
                    break
                measure([MeasureInput(self.task.target, self.task, config) for config in configs], report)
        if errors and self.best_measure_pair is None:
            logger.warning("No trial of %s ran and gave the right result. The first: %s", self.task.name, errors[0])
