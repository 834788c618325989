"""Runs ResNet-18's convolutions on the simulated VTA with the automatic schedule, and checks them against NumPy.

python benchmarks/accelerator.py
"""

import sys
import time

import numpy as np

import tenloom
from tenloom import te, topi, vta

LEAST_BUSY, MOST_SECONDS = 0.8, 2
SHIFT = 11
# Size, input channels, filters, window and stride.
LAYERS = [
    (56, 64, 64, 3, 1), (56, 64, 128, 3, 2), (28, 128, 128, 3, 1), (28, 128, 256, 3, 2), (14, 256, 256, 3, 1),
    (14, 256, 512, 3, 2), (7, 512, 512, 3, 1), (56, 64, 128, 1, 2), (28, 128, 256, 1, 2), (14, 256, 512, 1, 2),
]  # fmt: skip


def expected(data, kernel, bias, stride):
    taps = kernel.shape[-1]
    padded = np.pad(data[0].astype(float), [(0, 0), (taps // 2,) * 2, (taps // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
    total = np.tensordot(kernel.astype(float), windows, ([1, 2, 3], [0, 3, 4])).astype(int)
    return np.clip((total + bias) >> SHIFT, 0, 127)[None]


def measure(size, channels, filters, taps, stride):
    """Returns the statistics, the seconds to build, and those of the first call, which also checks the stream."""
    rng = np.random.default_rng(0)
    shapes = (1, channels, size, size), (filters, channels, taps, taps)
    arrays = [rng.integers(-128, 128, shape, "int8") for shape in shapes]
    arrays.append(rng.integers(-9999, 9999, (filters, 1, 1), "int32"))
    data, kernel, bias = inputs = [te.placeholder(each.shape, each.dtype.name) for each in arrays]
    total = topi.nn.conv2d(data, kernel, stride, taps // 2, 1, out_dtype="int32")
    out = topi.cast(topi.clip(topi.right_shift(total + bias, SHIFT), 0, 127), "int8")
    result = np.full([int(extent) for extent in out.shape], -1, "int8")

    vta.simulator.clear_stats()
    start = time.perf_counter()
    module = tenloom.kernel([*inputs, out], vta.get_env().target)
    built = time.perf_counter()
    module(*arrays, result)
    ran = time.perf_counter()
    np.testing.assert_equal(result, expected(*arrays, stride))
    return vta.simulator.stats(), built - start, ran - built


def main():
    print(
        f"{'image':>7}{'channels':>12}{'window':>8}{'stride':>8}{'cycles':>10}{'GEMM busy':>11}{'build':>8}{'run':>8}"
    )
    all_met = True
    for size, channels, filters, taps, stride in LAYERS:
        with vta.Environment(TARGET="tsim"):
            stats, building, running = measure(size, channels, filters, taps, stride)
        busy = stats["gemm_busy_cycles"] / stats["cycle_count"]
        met = running <= MOST_SECONDS and (taps == 1 or busy >= LEAST_BUSY)
        layer = f"{size:>7}{f'{channels} to {filters}':>12}{f'{taps}x{taps}':>8}{stride:>8}"
        figures = f"{stats['cycle_count']:>10,}{busy:>11.1%}{building:>6.2f} s{running:>6.2f} s"
        print(layer + figures + ("" if met else "  MISSED"))
        all_met &= met
    print(
        f"targets: the GEMM unit at least {LEAST_BUSY:.0%} busy on 3x3 windows, and a run of at most {MOST_SECONDS} s"
    )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
