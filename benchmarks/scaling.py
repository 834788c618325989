"""A model of the speed-up that many threads could give a network, from times measured on one. Needs a C compiler.

    python benchmarks/scaling.py [MODEL...] [--threads N N...] [--size NAME=N] [--top N]

A model is a file, or a name in `zoo.py`, which needs the `networks` extra. The default is ResNet-50 and BERT-base.

Each task of each parallel loop is timed alone, and so is the serial code between loops. The pool's shares and stealing
are then simulated. A launch costs what it does here on two threads, times log2 of its threads. Memory bandwidth, shared
caches, data that moves between cores and falling clock rates are not modelled, so real speed-ups will be lower.
"""

import argparse
import collections
import ctypes
import functools
import heapq
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tenloom
from tenloom.cli.models import is_compiled
from tenloom.runtime import native
from tenloom.runtime.executor import Executor
from tenloom.runtime.export import create_shared
from tenloom.runtime.prepared import Arguments
from tenloom.runtime.program import CLOCK
from tenloom.runtime.samples import TIMED_SIZES, random_inputs

LAYER, SERIAL, LAUNCH, PIECE = range(4)
UNITS_PER_SHARE = 32  # As in `pool.ll`.
MOST_PIECES = 2048  # Longer loops are timed in this many parts.
WORD, ADDRESS = ctypes.c_int64, ctypes.c_void_p
USUAL_SIZES = {"resnet50": (1, 224, 224), "bert": (1, 128)}


@functools.cache
def recorder():
    with tempfile.TemporaryDirectory() as folder:
        create_shared(path := Path(folder, "scaling.so"), Path(__file__).with_suffix(".c"), ["-O2"])
        library = ctypes.CDLL(str(path))
    library.start.argtypes, library.finish.restype = [ADDRESS, WORD, ADDRESS, WORD, WORD], ADDRESS
    return library


def address(function):
    return ctypes.cast(function, ADDRESS).value


def launch_nanoseconds():
    """Return what the pool adds to two short tasks on two threads. The lower quartile leaves interruptions out."""
    native.set_thread_count(2)
    times = np.full(50_000, 2000, np.int64)
    call = ctypes.CFUNCTYPE(ctypes.c_int32, ADDRESS, ADDRESS, WORD, ADDRESS, WORD)(native.address_of("call"))
    call(address(recorder().time_launches), times.ctypes.data, times.size, native.address_of("parallel_for"), 2)
    return float(np.percentile(times[1:], 25))


class Recording(Executor):
    """Runs a program with the recorder in place of the pool and the clock."""

    log = np.empty((1 << 24, 2), np.int64)  # Shared, so that only the first run waits for its pages.

    def _launch(self, function, arguments):
        if function:
            return super()._launch(function, arguments)
        services = address(recorder().parallel_for), native.address_of("acquire"), native.address_of("release")
        context = np.array([*services, 0, 0, 0, 0, 0], np.int64)
        signature = self.program.entry.signatures[0]
        described = Arguments([(each.dtype, x.shape) for each, x in zip(signature.parameters, arguments, strict=True)])
        run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, WORD, ADDRESS)(self._code.addresses[signature.symbol])
        arguments[-2][CLOCK] = address(recorder().tick)
        recorder().start(self.log.ctypes.data, self.log.size, self.rows.ctypes.data, len(self.rows) - 1, self.pieces)
        if run(described.at(x.ctypes.data for x in arguments), len(arguments), context.ctypes.data):
            raise self._failure(tuple(context[3:6].tolist()), [x.shape for x in arguments])
        self.length = (recorder().finish() - self.log.ctypes.data) // 16
        return None

    def recorded(self, arrays, state, pieces):
        """Return the log of one run, in which a loop is timed in at most so many pieces."""
        self.pieces = pieces
        self.rows = np.zeros((1 + len(self.program.layers), 3), np.int64)
        self.run(arrays, self.new_output, state, self.rows)
        if self.length == len(self.log):
            raise SystemExit("This run has too many tasks to record. Give it a smaller input.")
        return self.log[: self.length].copy()


class Launch(NamedTuple):
    """`elapsed` is the time at which each piece begins, and then that of the whole loop.

    `setup` is what a piece takes more when it runs alone, as when it scales rows that its neighbours would have kept.
    """

    count: int
    elapsed: np.ndarray
    setup: float


class Call(NamedTuple):
    layer: int
    serial: float
    launches: list


def measured_calls(model, inputs, runs):
    """Return each kernel call of a run, with the least times seen. Pieces are scaled to add up to the unsplit loop."""
    recording, arrays = Recording(model._program), model._arrays(inputs)
    logs = [[recording.recorded(arrays, model._new_state(), most) for most in (1, MOST_PIECES)] for _ in range(runs)]
    if any(len({len(log) for log in side}) > 1 for side in zip(*logs, strict=True)):
        raise SystemExit("This model's work differs from run to run. Compile it with a seed, and save it.")
    whole, split = (np.min(side, axis=0) for side in zip(*logs, strict=True))
    starts = iter(np.flatnonzero(split[:, 0] == LAUNCH))
    calls, serial, launches = [], 0, []
    for at, (kind, value) in enumerate(whole.tolist()):
        if kind == SERIAL:
            serial += value
        elif kind == LAUNCH:
            pieces = split[next(starts) + 1 :][: max(0, min(value, MOST_PIECES)), 1] + 1e-9
            if pieces.size:
                total, setup = whole[at + 1, 1], max(0, pieces.sum() - whole[at + 1, 1]) / pieces.size
                launches.append(Launch(value, np.append(0, pieces.cumsum()) * total / pieces.sum(), setup))
        elif kind == LAYER:
            calls += [Call(value, serial, launches)] * (value >= 0)
            serial, launches = 0, []
    return calls


def makespan(launch, threads):
    """Return when the last thread finishes a loop, if they claim and steal as `pool.ll` does."""
    shares = min(threads, launch.count)
    units, pieces = min(launch.count, UNITS_PER_SHARE * shares), len(launch.elapsed) - 1
    firsts = np.arange(units + 1) * launch.count // units
    elapsed = np.interp(firsts, np.arange(pieces + 1) * launch.count // pieces, launch.elapsed).tolist()
    left = [[units * at // shares, units * (at + 1) // shares] for at in range(shares)]

    def drain(index, own):
        share, found = left[index], False
        while length := -((share[0] - share[1]) // 3):
            first, setup, found = share[0] if own else share[1] - length, 0 if found else launch.setup, True
            share[not own] += length if own else -length
            yield elapsed[first + length] - elapsed[first] + setup
        return found

    def work(rank):
        yield from drain(rank, True)
        home, step = rank, 1
        while step < shares:
            found = yield from drain(victim := (home + step) % shares, False)
            home, step = (home, step + 1) if rank == 0 else (victim, 1) if found else (home, 2 * step)

    busy, now = [(0.0, rank, work(rank)) for rank in range(shares)], 0.0
    while busy:
        now, rank, chunks = heapq.heappop(busy)
        if (duration := next(chunks, None)) is not None:
            heapq.heappush(busy, (now + duration, rank, chunks))
    return now


CAUSES = "serial code", "too few tasks", "uneven or repeated work", "launches"


def modelled(call, threads, launch_cost):
    """Return a call's time on one thread, and then what each of the causes adds to a perfect speed-up."""
    times = np.array([call.serial, call.serial * (1 - 1 / threads), 0, 0, 0], float)
    for launch in call.launches:
        total, span = launch.elapsed[-1], makespan(launch, threads)
        if_even = min(span, total / launch.count * math.ceil(launch.count / threads))
        times += (
            total,
            0,
            if_even - total / threads,
            span - if_even,
            launch_cost * math.log2(min(threads, launch.count)),
        )
    return times


def speed_up(times, threads):
    return times[0] / (times[0] / threads + times[1:].sum())


def report(name, model, calls, counts, launch_cost, top):
    kernels = collections.defaultdict(list)
    for call in calls:
        kernels[model._layers[call.layer].kernel].append(call)
    times = {
        kernel: {count: sum(modelled(call, count, launch_cost) for call in own) for count in counts}
        for kernel, own in kernels.items()
    }
    totals = {count: sum(each[count] for each in times.values()) for count in counts}
    main, launches = counts[0], sum(len(call.launches) for call in calls)
    print(f"\n## {name}: {totals[main][0] / 1e6:.3g} ms on one thread, {len(calls)} calls, {launches} launches\n")
    print("| Threads | Modelled speed-up | Efficiency |", *(f"Lost to {cause} |" for cause in CAUSES))
    print("|---" * (3 + len(CAUSES)) + "|")
    for count, total in totals.items():
        gain = speed_up(total, count)
        print(f"| {count} | {gain:.1f} | {gain / count:.0%} |", *(f"{x * gain / total[0]:.1%} |" for x in total[1:]))
    print("\n| Kernel | Result | Calls | One thread, µs | Tasks of each launch | Serial |", end=" ")
    print(*(f"Speed-up at {count} |" for count in counts), f"Lost of the run at {main} | Mostly to |")
    print("|---" * (8 + len(counts)) + "|")
    run = totals[main][0] / speed_up(totals[main], main)
    for kernel in sorted(times, key=lambda kernel: -times[kernel][main][1:].sum())[:top]:
        (first, *_), own = kernels[kernel], times[kernel][main]
        layer, tasks = model._layers[first.layer], ", ".join(str(each.count) for each in first.launches[:8])
        serial = sum(call.serial for call in kernels[kernel]) / own[0]
        print(
            f"| {' '.join(layer.operators)[:48]} | {layer.result[:40]} | {len(kernels[kernel])} | {own[0] / 1e3:.0f} |",
            f"{tasks or 'none'}{', ...' * (len(first.launches) > 8)} | {serial:.0%} |",
            *(f"{speed_up(times[kernel][count], count):.1f} |" for count in counts),
            f"{own[1:].sum() / run:.1%} | {CAUSES[own[1:].argmax()]} |",
        )


def opened(name, sizes, is_symbolic):
    """Return a model and its inputs."""
    if (path := Path(name)).exists():
        model = tenloom.load(path) if is_compiled(path) else tenloom.compile(path, None if is_symbolic else sizes)
        is_fixed = not (is_symbolic or is_compiled(path))
        return model, random_inputs(model.inputs, {} if is_fixed else sizes, 0, TIMED_SIZES)
    import zoo

    if name not in zoo.ZOO or sizes:
        raise SystemExit(f"There is no file {name}. These need none, and take no --size: {', '.join(zoo.ZOO)}.")
    inputs = zoo.ZOO[name].inputs(*USUAL_SIZES.get(name, zoo.ZOO[name].large))
    shapes = None if is_symbolic else {key: x.shape for key, x in inputs.items()}
    return tenloom.compile(zoo.path_of(name), shapes), inputs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(USUAL_SIZES))
    parser.add_argument("--threads", type=int, nargs="+", default=[16, 64], help="kernels are ranked at the first")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="a symbolic size of a file")
    parser.add_argument("--symbolic", action="store_true", help="leave the sizes symbolic in the build")
    parser.add_argument("--launch", type=float, metavar="MICROSECONDS", help="a launch's cost on two threads")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--top", type=int, default=12)
    options = parser.parse_args()
    sizes = {name: int(value) for name, _, value in (each.rpartition("=") for each in options.size)}
    launch_cost = launch_nanoseconds() if options.launch is None else options.launch * 1e3
    print(f"A model, not a measurement. A launch on two threads costs {launch_cost / 1e3:.2f} µs.")
    for name in options.models:
        model, inputs = opened(name, sizes, options.symbolic)
        report(name, model, measured_calls(model, inputs, options.runs), options.threads, launch_cost, options.top)


if __name__ == "__main__":
    main()
