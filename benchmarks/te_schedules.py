"""What scheduling with `te` costs: a primitive, the replay of a trace, and lowering as programs grow.

python benchmarks/te_schedules.py
"""

import collections
import itertools
import json
import statistics
import sys
import time

import tenloom
from tenloom import te
from tenloom.cli import programs

_RUNS = 7


def _seconds(work, *args):
    start = time.process_time()
    work(*args)
    return time.process_time() - start


def _tile_a_product(s, a, b, c):
    """Take 17 steps, of every common kind."""
    total = s.cache_write(c, "local")
    rows, columns, i, j = s[c].tile(*c.op.axis, 48, 64)
    tiles = s[c].fuse(rows, columns)
    s[c].parallel(tiles)
    s[c].vectorize(s[c].split(j, 8)[1])
    s[total].compute_at(s[c], tiles)
    outer, inner = s[total].split(s[total].op.reduce_axis[0], 256)
    i_outer, j_outer, i, j = s[total].tile(*s[total].op.axis, 6, 16)
    s[total].reorder(outer, i_outer, j_outer, inner, i, j)
    s[total].unroll(i)
    s[total].vectorize(j)
    for operand in (a, b):
        s[s.cache_read(operand, "local", [total])].compute_at(s[total], outer)
    s[total].pragma(inner, "auto_unroll_max_step", 16)


def _three_products():
    products = [programs.matmul(997, 1009, 1013) for _ in range(3)]
    return te.create_schedule([c.op for *_, c in products]), products


class _Timed:
    """Stands for a schedule or a stage, and times each primitive that is called on it."""

    def __init__(self, subject, times):
        self._subject, self._times = subject, times

    def __getitem__(self, key):
        return _Timed(self._subject[key], self._times)

    def __getattr__(self, name):
        member = getattr(self._subject, name)

        def timed(*args):
            args = [each._subject if isinstance(each, _Timed) else each for each in args]
            start = time.process_time()
            result = member(*args)
            self._times[name].append(time.process_time() - start)
            return result

        return timed if callable(member) else member


def primitives():
    times = collections.defaultdict(list)
    for _ in range(_RUNS):
        schedule, products = _three_products()
        _tile_a_product(_Timed(schedule, times), *products[0])
    medians = {name: statistics.median(each) * 1e3 for name, each in times.items()}
    print(", ".join(f"{name} {milliseconds:.2f}" for name, milliseconds in medians.items()), "ms")
    return _report("the slowest primitive", max(medians.values()), 2, "ms")


def replay():
    schedule, products = _three_products()
    for product in products:
        _tile_a_product(schedule, *product)
    text = json.dumps(schedule.trace.as_json())
    times = [_seconds(lambda s: te.Trace.from_json(text).apply(s), _three_products()[0]) for _ in range(_RUNS)]
    return _report(f"reading and replaying {len(schedule.trace)} steps", statistics.median(times), 0.1, "s")


def _chain(length, placement):
    """Each stage adds to the one before it."""
    tensors = [te.placeholder((64, 100), name="input")]
    for at in range(length):
        tensors.append(te.compute((64, 100), lambda i, j: tensors[-1][i, j] * 0.5 + 1.0, name=f"stage{at}"))
    schedule, last = te.create_schedule(tensors[-1].op), tensors[-1]
    for tensor, reader in itertools.pairwise(tensors[1:]):
        if placement == "inlined":
            schedule[tensor].compute_inline()
        elif placement != "at the root":
            host = last if placement == "in one loop" else reader
            schedule[tensor].compute_at(schedule[host], host.op.axis[0])
    return schedule, [tensors[0], last]


def chain(placement):
    short, long = (min(_seconds(tenloom.lower, *_chain(length, placement)) for _ in range(3)) for length in (50, 500))
    what = f"lowering 500 stages {placement} ({long:.3f} s) over 50 ({short:.3f} s)"
    return _report(what, long / short, 15, "times")


def _report(what, value, target, unit):
    print(f"{what}: {value:.3g} {unit}, for a target of {target}")
    return value <= target


if __name__ == "__main__":
    placements = ["at the root", "inlined", "in one loop", "each in the next"]
    sys.exit(not all([primitives(), replay(), *map(chain, placements)]))
