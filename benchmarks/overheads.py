"""What Tenloom costs besides its kernels: importing, a first build, a call, and memory after many builds.

python benchmarks/overheads.py [import] [build] [call] [memory] [runs] [cycles]
"""

import gc
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import tenloom
from tenloom import relay, te

_TIMED = "import time\n{setup}\nstart = time.perf_counter()\n{work}\nprint(time.perf_counter() - start)"
_FIRST_BUILDS = {
    "matmul 1024x1024x1024": "programs.matmul(1024, 1024, 1024)",
    "matmul 997x1009x1013": "programs.matmul(997, 1009, 1013)",
    "conv2d 1x128x28x28 k3": "programs.conv2d((1, 128, 28, 28), 128, 3, 1)",
    "softmax 1024x768": "programs.softmax(1024, 768)",
}


def _in_new_processes(setup, work, runs=5):
    """Return the median seconds of some work, each time in a new process with an empty compile cache."""
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", _TIMED.format(setup=setup, work=work)]
            times.append(float(subprocess.check_output(command, env={**os.environ, "TENLOOM_CACHE": cache})))
    return statistics.median(times)


def _adding(amount):
    data = te.placeholder((8,), name="data")
    return tenloom.kernel([data, te.compute((8,), lambda i: data[i] + float(amount))])


def importing():
    print(f"import tenloom, NumPy included: {_in_new_processes('', 'import tenloom'):.2f} s")


def building():
    for name, program in _FIRST_BUILDS.items():
        seconds = _in_new_processes("import tenloom\nfrom tenloom.cli import programs", f"tenloom.kernel({program})", 3)
        print(f"first schedule and build in a process, loading LLVM included, {name}: {seconds:.2f} s")


def calling():
    kernel, arrays = _adding(1), np.zeros((2, 8), np.float32)
    data, result = arrays
    seconds = min(timeit.repeat(lambda: kernel(data, result), number=20000, repeat=7)) / 20000
    print(f"call of a trivial kernel: {seconds * 1e6:.2f} us")


def _resident_megabytes():
    gc.collect()
    with open("/proc/self/statm") as statistics_file:
        return int(statistics_file.read().split()[1]) * resource.getpagesize() / 1e6


def _growth(work, count):
    """Return the megabytes that some work leaves behind, after a few rounds have loaded all that it needs."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENLOOM_CACHE"] = cache
        for number in range(count, count + 5):
            work(number)
        before = _resident_megabytes()
        for number in range(count):
            work(number)
    return _resident_megabytes() - before


def remembering(count=2000):
    data, result = np.zeros((2, 8), np.float32)
    growth = _growth(lambda amount: _adding(amount)(data, result), count)
    print(f"growth after {count} kernels were built, run and dropped: {growth:.1f} MB")


def _classifier(width):
    """A model of any batch size, with a megabyte of weights."""
    data = relay.var("data", shape=(te.size_var("batch"), 512))
    scores = relay.nn.dense(data, relay.const(np.ones((width, 512), "float32")))
    return relay.build(relay.Function([data], relay.nn.softmax(scores)))


def running(count=100_000):
    model, batches = _classifier(500), [{"data": np.ones((size, 512), "float32")} for size in (1, 2, 3)]
    print(f"growth after {count} runs of a model: {_growth(lambda turn: model.run(batches[turn % 3]), count):.1f} MB")


def cycling(count=200):
    inputs = {"data": np.ones((2, 512), "float32")}
    growth = _growth(lambda turn: _classifier(500 + turn).run(inputs), count)
    print(f"growth after {count} different models were compiled, run and dropped: {growth:.1f} MB")


if __name__ == "__main__":
    parts = {"import": importing, "build": building, "call": calling, "memory": remembering}
    parts |= {"runs": running, "cycles": cycling}
    for part in sys.argv[1:] or parts:
        parts[part]()
