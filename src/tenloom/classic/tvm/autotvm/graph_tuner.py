"""`tvm.autotvm.graph_tuner`.

Classic TVM weighs each kernel's layout against the conversions between kernels. Here a graph pass fixes the
layouts and no knob changes them, so the best for the whole graph is each kernel's own best.
"""

from typing import Any

from tenloom.classic import absent
from tenloom.classic.tuning.hints import unused
from tenloom.classic.tuning.logs import best_for, pairs_in
from tenloom.classic.tvm.autotvm.record import pick_best
from tenloom.classic.tvm.autotvm.task.parsing import parse
from tenloom.target.target import Target

__all__ = ["DPTuner"]


class DPTuner:
    """Picks from a model's records the best of each kernel."""

    @unused("hints")
    def __init__(self, graph: Any, input_shapes: Any, records: Any, target_ops: Any, target: Any, **hints: Any) -> None:
        self._pairs, self._target = pairs_in(records, parse), Target(target)
        self._best: list[Any] = []

    @unused("args", "options")
    def benchmark_layout_transform(self, *args: Any, **options: Any) -> None:
        """Time the conversions that depend on a knob, of which there are none."""

    @unused("options")
    def run(self, **options: Any) -> None:
        """Choose."""
        filed: dict[str, list[Any]] = {}
        for inp, result in self._pairs:
            filed.setdefault(repr(inp.task.workload), []).append((Target(inp.target), result, (inp, result)))
        self._best = [pair for each in filed.values() if (pair := best_for(self._target, each))]

    def get_optimal_records(self) -> list[Any]:
        """Return the (input, result) pairs that `run` chose."""
        return list(self._best)

    def write_opt_sch2record_file(self, record_file: Any = "graph_opt_schedule.log") -> None:
        """Write them as a log, for `apply_graph_best`."""
        pick_best(self._best, record_file)


__getattr__ = absent.attributes(__name__)
