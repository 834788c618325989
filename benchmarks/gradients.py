"""The gradients of matmuls and convolutions, beside PyTorch's, on one thread.

    python benchmarks/gradients.py [WORD...] [--repeats N]

Each kernel gives the gradients for both operands. Times are CPU time, the minimum of interleaved repeats.
A ratio is PyTorch's time over ours.
"""

import argparse
import functools
import os
import statistics
import time
import timeit

import numpy as np
import torch

import tenloom
from tenloom import te, topi

MATMULS = [(256, 256, 256), (1024, 1024, 1024), (128, 768, 3072), (64, 784, 256)]
# Batch, channels, filters, image size, kernel size and stride: layers of a ResNet.
CONVOLUTIONS = [
    (8, 3, 64, 224, 7, 2), (8, 64, 64, 56, 3, 1), (8, 64, 128, 56, 3, 2), (8, 128, 128, 28, 3, 1),
    (8, 256, 256, 14, 3, 1), (8, 256, 512, 14, 3, 2), (8, 512, 512, 7, 3, 1), (8, 256, 64, 56, 1, 1),
    (8, 256, 512, 28, 1, 2),
]  # fmt: skip


def cases():
    """Yield a title, the operands' shapes, our definition, and what gives PyTorch's gradients."""
    for m, k, n in MATMULS:
        yield f"matmul {m}x{k}x{n}", [(m, k), (k, n)], topi.matmul, lambda a, b, head: (head @ b.T, a.T @ head)
    for batch, channels, filters, size, taps, stride in CONVOLUTIONS:
        window = [stride] * 2, [taps // 2] * 2, [1, 1]

        def backward(x, w, head, window=window):
            return torch.ops.aten.convolution_backward(head, x, w, None, *window, False, [0, 0], 1, [True, True, False])

        shapes = [(batch, channels, size, size), (filters, channels, taps, taps)]
        title = f"conv {taps}x{taps}/{stride} {channels}->{filters} at {size}"
        yield title, shapes, functools.partial(topi.nn.conv, strides=stride, padding=taps // 2), backward


def measure(title, shapes, define, backward, repeats):
    """Check and time one case, and return its ratio."""
    inputs = [te.placeholder(shape) for shape in shapes]
    output = define(*inputs)
    head = te.placeholder(output.shape)
    kernel = tenloom.kernel([*inputs, head, *te.gradient(output, inputs, head)])
    given = [torch.randn(*map(int, each.shape)) for each in (*inputs, head)]
    results = [torch.empty(shape).numpy() for shape in shapes]
    calls = functools.partial(kernel, *(each.numpy() for each in given), *results), functools.partial(backward, *given)
    calls[0]()
    for actual, expected in zip(results, calls[1](), strict=False):
        if not np.linalg.norm(actual - expected.numpy()) <= 1e-4 * np.linalg.norm(actual):
            raise SystemExit(f"{title} differs from PyTorch")
    times = [[timeit.timeit(call, number=1, timer=time.thread_time) for call in calls] for _ in range(repeats)]
    ours, theirs = np.min(times, axis=0)
    print(f"{title:32} {ours * 1e3:7.2f} ms, PyTorch {theirs * 1e3:7.2f} ms, ratio {theirs / ours:.2f}", flush=True)
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose titles hold one of these")
    parser.add_argument("--repeats", type=int, default=25)
    options = parser.parse_args()
    os.environ["TENLOOM_NUM_THREADS"] = "1"
    torch.manual_seed(0)
    torch.set_num_threads(1)
    chosen = [case for case in cases() if any(word in case[0] for word in options.words or [""])]
    print(f"geometric mean {statistics.geometric_mean(measure(*case, options.repeats) for case in chosen):.2f}")


if __name__ == "__main__":
    main()
