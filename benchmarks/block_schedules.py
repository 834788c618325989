"""What a step of a block schedule costs, and a replay. The targets are 2 ms for a typical step and 0.1 s for 50.

python benchmarks/block_schedules.py
"""

import collections
import json
import statistics
import time

from tenloom import te, tir
from tenloom.tir.schedule import Trace

RUNS = 9


def convolution(size):
    """Padding, a 3x3 convolution, a bias and an activation."""
    data, weight = te.placeholder((1, 64, size, size), name="data"), te.placeholder((64, 64, 3, 3), name="weight")
    bias = te.placeholder((64,), name="bias")

    def padding(n, c, y, x):
        return te.if_then_else(te.all(y >= 1, y <= size, x >= 1, x <= size), data[n, c, y - 1, x - 1], 0.0)

    padded = te.compute((1, 64, size + 2, size + 2), padding, name="pad")
    rc, ry, rx = te.reduce_axis((0, 64), "rc"), te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 3), "rx")
    conv = te.compute(
        data.shape,
        lambda n, f, y, x: te.sum(padded[n, rc, y + ry, x + rx] * weight[f, rc, ry, rx], axis=[rc, ry, rx]),
        name="conv",
    )
    biased = te.compute(data.shape, lambda n, f, y, x: conv[n, f, y, x] + bias[f], name="biased")
    return te.create_prim_func(
        [data, weight, bias, te.compute(data.shape, lambda *at: te.max(biased[at], 0.0), "relu")]
    )


def tile(sch):
    """Fifty steps, of the kinds that a tuner takes."""
    conv, relu = sch.get_block("conv"), sch.get_block("relu")
    sch.compute_inline(sch.get_block("biased"))
    loops = sch.get_loops(conv)
    tiles = [[1, 1, 1, 1], [2, 2, 4, 4], [-1, 2, 2, 1], [-1, 1, 1, 8], [16, 4], [1, 3], [1, 3]]
    parts = [
        sch.split(each, sch.sample_perfect_tile(each, len(sizes), 64, sizes))
        for each, sizes in zip(loops, tiles, strict=True)
    ]
    spatial, reducing = list(zip(*parts[:4], strict=True)), list(zip(*parts[4:], strict=True))
    sch.reorder(*spatial[0], *spatial[1], *reducing[0], *spatial[2], *reducing[1], *spatial[3])
    local = sch.cache_write(conv, 0, "local")
    sch.reverse_compute_at(local, spatial[1][-1])
    sch.reverse_compute_inline(relu)
    packed = sch.cache_read(conv, 1, "global")
    sch.compute_at(packed, spatial[0][-1])
    pad = sch.get_block("pad")
    sch.compute_at(pad, spatial[0][-1])
    sch.enter_postproc()
    outer = sch.fuse(*spatial[0])
    sch.parallel(outer)
    sch.annotate(outer, "pragma_auto_unroll_max_step", sch.sample_categorical([0, 16, 64], [0.25, 0.25, 0.5], 1))
    sch.annotate(outer, "pragma_unroll_explicit", 1)
    sch.vectorize(spatial[3][-1])
    sch.unroll(spatial[3][1])
    sch.vectorize(sch.get_loops(local)[-1])
    sch.vectorize(sch.split(sch.get_loops(pad)[-1], [None, 8])[1])
    sch.unroll(sch.fuse(*sch.get_loops(packed)[-2:]))
    sch.get_loops(sch.decompose_reduction(conv, reducing[0][0]))
    sch.unroll(reducing[1][-1])
    sch.unroll(reducing[1][-2])
    sch.unroll(sch.get_loops(local)[-2])
    sch.annotate(conv, "tiling_structure", "SSRSRS")


class Stopwatch:
    """Stands for a schedule, and times each call."""

    def __init__(self, sch, seconds):
        self._sch, self._seconds = sch, seconds

    def __getattr__(self, name):
        def timed(*args):
            start = time.perf_counter()
            result = getattr(self._sch, name)(*args)
            self._seconds[name].append(time.perf_counter() - start)
            return result

        return timed


def main():
    seconds, replays = collections.defaultdict(list), []
    # A new function each time, so that no run finds the answers of another.
    for size in range(16, 16 + 8 * RUNS, 8):
        sch = tir.Schedule(convolution(size))
        tile(Stopwatch(sch, seconds))
        text, fresh = json.dumps(sch.trace.as_json()), tir.Schedule(convolution(size))
        start = time.perf_counter()
        Trace.apply_json_to_schedule(json.loads(text), fresh)
        replays.append(time.perf_counter() - start)
    for name, times in sorted(seconds.items()):
        print(f"{name:24} {statistics.median(times) * 1e3:6.2f} ms")
    changes = [
        each for name, times in seconds.items() if not name.startswith(("get", "sample", "enter")) for each in times
    ]
    print(f"median of the steps that change the function: {statistics.median(changes) * 1e3:.2f} ms")
    print(f"replay of {len(sch.trace.insts)} steps from JSON: {statistics.median(replays):.3f} s")


if __name__ == "__main__":
    main()
