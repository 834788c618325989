"""The long run of the fuzzers, of which the tests run a few seeds.

    python benchmarks/fuzz.py --first SEED --cases N [--kind KIND]... [--jobs N]

Each seed is one case, of a kind that the seed chooses. The kinds that need OpenCL, CUDA or an emulator run only when
they are named. Cases run in a child process, so a crash or a hang is one more fault. Each fault is printed with the
command that repeats it, and a single case shows its whole traceback.
"""

import argparse
import collections
import gc
import importlib
import multiprocessing.connection
import os
import pathlib
import random
import sys
import tempfile
import time
import traceback

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parent.parent / "tests"))

# The function in tests/fuzzing that takes a seed, and its share of a mixed run. Slow kinds have small shares.
KINDS = {
    "te": ("te_schedules.run", 155),
    "tir": ("tir_schedules.run", 105),
    "tangles": ("tir_tangles.run", 1),
    "stencils": ("tir_stencils.run", 20),
    "layers": ("automatic.run", 32),
    "onnx-layers": ("layers.run", 8),
    "integers": ("integers.run", 5),
    "graphs": ("graphs.fuzz", 4),
    "checked-graphs": ("graphs.checked", 5),
    "slices": ("onnx_graphs.slices", 12),
    "recurrences": ("onnx_graphs.recurrences", 7),
    "tflite": ("tflite_layers.run", 56),
    "tflite-programs": ("tflite_programs.run", 6),
    "vta": ("vta_tilings.by_hand", 4),
    "vta-rule": ("vta_tilings.by_rule", 1),
    "c-layers": ("c_code.layer", 4),
    "c-schedules": ("c_code.schedule", 8),
    "c-graphs": ("c_code.graph", 4),
    "boards": ("c_code.network", 0),
    "gpu": ("gpu_schedules.run", 0),
    "gpu-rules": ("gpu_automatic.run", 0),
}
REPORT_EVERY = 1000
CASES_FOR_A_PROCESS = 2000  # Bounds the memory that caches take.


def _cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])


def serve(connection, in_full):
    """Run each case that arrives, and answer with its fault, if any, and its CPU time."""
    from fuzzing.variations import verifying_everything

    gc.set_threshold(50_000)
    while case := connection.recv():
        kind, seed = case
        module, name = KINDS[kind][0].split(".")
        run, fault, start = getattr(importlib.import_module(f"fuzzing.{module}"), name), None, _cpu_seconds()
        try:
            with verifying_everything():
                run(seed)
        except BaseException as error:  # A test's helper may raise pytest's own outcomes.
            summary = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            fault = traceback.format_exc() if in_full else summary
        connection.send((fault, _cpu_seconds() - start))


class Worker:
    """A child process, and the case that it is running."""

    def __init__(self, in_full):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, in_full), daemon=True)
        self.process.start()
        theirs.close()
        self.case, self.since, self.served = None, 0, 0

    def start(self, case):
        self.case, self.since, self.served = case, time.monotonic(), self.served + 1
        self.connection.send(case)

    def outcome(self, timeout):
        """Return the case's fault and CPU time, or None while it runs."""
        if self.connection.poll():
            try:
                return self.connection.recv()
            except (EOFError, ConnectionError):
                self.process.join()
                return f"the process ended with the status {self.process.exitcode}", 0
        if time.monotonic() - self.since < timeout:
            return None
        self.stop()
        return f"it did not end in {timeout:g} s", timeout

    def stop(self):
        self.process.kill()
        self.process.join()


def outcomes(cases, jobs, timeout):
    """Yield the kind, seed, fault and CPU time of each case."""
    waiting, busy, idle = collections.deque(cases), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else Worker(in_full=len(cases) == 1))
                busy[-1].start(waiting.popleft())
            multiprocessing.connection.wait([worker.connection for worker in busy], 1)
            for worker in list(busy):
                if (outcome := worker.outcome(timeout)) is not None:
                    busy.remove(worker)
                    if worker.process.is_alive() and worker.served < CASES_FOR_A_PROCESS:
                        idle.append(worker)
                    else:
                        worker.stop()
                    yield *worker.case, *outcome
    finally:
        for worker in busy + idle:
            worker.stop()


def fuzz(seeds, kinds, jobs, timeout):
    """Print each fault and then the counts, and return how many cases failed."""
    shares = [KINDS[kind][1] or 1 for kind in kinds]
    cases = [(random.Random(f"kind {seed}").choices(kinds, shares)[0], seed) for seed in seeds]
    counts, faults, seconds = (collections.Counter() for _ in range(3))

    def row(name, count, failed, spent):
        print(f"{name:15} {count:6} cases {failed:4} faults {spent / count:7.3f} s of CPU a case", flush=True)

    try:
        for kind, seed, fault, spent in outcomes(cases, jobs, timeout):
            counts[kind] += 1
            faults[kind] += bool(fault)
            seconds[kind] += spent
            if fault:
                print(f"FAULT python benchmarks/fuzz.py --kind {kind} --first {seed} --cases 1\n  {fault}", flush=True)
            if counts.total() % REPORT_EVERY == 0 and counts.total() < len(cases):
                row("so far", counts.total(), faults.total(), seconds.total())
    finally:
        for kind in filter(counts.get, kinds):
            row(kind, counts[kind], faults[kind], seconds[kind])
        if counts:
            row("all", counts.total(), faults.total(), seconds.total())
    return faults.total()


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=_positive, default=1000)
    parser.add_argument("--kind", choices=KINDS, action="append", help="only this kind; may be repeated")
    parser.add_argument("--jobs", type=_positive, default=1, help="processes at once")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one case")
    options = parser.parse_args()
    kinds = list(dict.fromkeys(options.kind or (kind for kind, (_, share) in KINDS.items() if share)))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENLOOM_CACHE"] = cache  # A cached kernel would skip the verifier.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        return fuzz(range(options.first, options.first + options.cases), kinds, options.jobs, options.timeout)


if __name__ == "__main__":
    sys.exit(bool(main()))
