"""`tvm.testing.autotvm`: a small task, and a runner that runs nothing, for testing tuners."""

import random
import time
from collections.abc import Sequence
from typing import Any

from tenloom import te
from tenloom.classic.tvm import autotvm
from tenloom.classic.tvm.autotvm.measure import MeasureInput, MeasureResult, Runner
from tenloom.target.target import Target, resolve

__all__ = ["DummyRunner", "bad_matmul", "get_sample_records", "get_sample_task", "matmul"]


class DummyRunner(Runner):
    """Answers with random costs."""

    def __init__(self) -> None:
        super().__init__(1, 1)

    def run(self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[Any]) -> list[MeasureResult]:
        """Return a result of less than a second for each candidate."""
        return [MeasureResult((random.uniform(0.01, 1),), 0, 0.2, time.time()) for _ in measure_inputs]


def _tiled(rows: int, depth: int, columns: int, dtype: str, terms: int) -> tuple[te.Schedule, list[te.Tensor]]:
    a, b = te.placeholder((rows, depth), dtype, "A"), te.placeholder((depth, columns), dtype, "B")
    k = te.reduce_axis((0, terms), "k")
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    schedule, cfg, loops = te.create_schedule(c.op), autotvm.get_config(), []
    for name, axis in zip(("tile_y", "tile_x"), c.op.axis, strict=True):
        cfg.define_split(name, axis, num_outputs=2)
        loops += cfg[name].apply(schedule, c, axis)
    schedule[c].reorder(*loops[::2], k, *loops[1::2])
    return schedule, [a, b, c]


def _matmul(rows: int, depth: int, columns: int, dtype: str) -> Any:
    """Multiply two matrices, with the knobs `tile_y` and `tile_x`."""
    return _tiled(rows, depth, columns, dtype, depth)


def _bad_matmul(rows: int, depth: int, columns: int, dtype: str) -> Any:
    """Do as `matmul`, but leave the last term out on a target with the key `bad_device`."""
    return _tiled(rows, depth, columns, dtype, depth - ("bad_device" in resolve(None).keys))


matmul = autotvm.template("testing/matmul", _matmul)
bad_matmul = autotvm.template("testing/bad_matmul", _bad_matmul)


def get_sample_task(n: int = 128) -> tuple[Any, Target]:
    """Return the task of a square `matmul`, and its target."""
    target = Target("llvm")
    return autotvm.create("testing/matmul", (n, n, n, "float32"), target), target


def get_sample_records(n: int) -> list[tuple[MeasureInput, MeasureResult]]:
    """Return made-up trials of the sample task's first configurations, each slower than the one before."""
    task, target = get_sample_task()
    inputs = [MeasureInput(target, task, task.config_space.get(index)) for index in range(n)]
    return [(each, MeasureResult((at + 1,), 0, at, time.time())) for at, each in enumerate(inputs)]
