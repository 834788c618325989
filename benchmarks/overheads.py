"""What Tenloom costs besides its kernels: importing, a first build, a call, and memory after many builds.

python benchmarks/overheads.py [import] [build] [call] [memory]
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
from tenloom import te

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


def remembering(count=2000):
    data, result = np.zeros((2, 8), np.float32)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENLOOM_CACHE"] = cache
        _adding(-1)(data, result)
        before = _resident_megabytes()
        for amount in range(count):
            _adding(amount)(data, result)
    print(f"growth after {count} kernels were built, run and dropped: {_resident_megabytes() - before:.1f} MB")


if __name__ == "__main__":
    parts = {"import": importing, "build": building, "call": calling, "memory": remembering}
    for part in sys.argv[1:] or parts:
        parts[part]()
