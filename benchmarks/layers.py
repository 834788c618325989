"""A seeded sweep of random fused layers, which flags any kernel below a third of its roofline.

    python benchmarks/layers.py [KIND...] [--first SEED] [--cases N] [--threads N]

Each model of `tests/fuzzing/layers.py` is checked against ONNX Runtime, and timed beside it.
A ratio is its time over ours.
"""

import argparse
import functools
import statistics
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import roofline

import tenloom
from tenloom.cli.measure import race
from tenloom.runtime import native

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from fuzzing.layers import KINDS, random_case

# ONNX Runtime rounds the coordinates of a long resize to float32.
TOLERANCE = 2e-3
LEAST_SHARE = 1 / 3
# A kernel that loses less of its model's time than this is no cliff.
NEGLIGIBLE = 0.05


def measure(network, x, title, threads, *, everything=False):
    """Print one case. Return its ratio, how many kernels it has, and how many of those are flagged."""
    options, inputs = onnxruntime.SessionOptions(), {"x": x}
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    peer = functools.partial(onnxruntime.InferenceSession(network.SerializeToString(), options).run, None, inputs)
    model = tenloom.compile(network)
    [expected], [actual] = peer(), model.run(inputs)
    if actual.shape != expected.shape or not np.linalg.norm(actual - expected) <= TOLERANCE * np.linalg.norm(expected):
        raise SystemExit(f"{title} differs from ONNX Runtime")
    seconds, _, ratio = race(functools.partial(model.run, inputs, out=[actual]), peer, threads, 1)
    print(f"{title}: {seconds * 1e3:.3g} ms, ratio {ratio:.2f}", flush=True)
    layers, flagged = model.profile(inputs, 9), 0
    total = sum(each.seconds for each in layers)
    for layer, least in zip(layers, roofline.least_seconds(layers, threads), strict=True):
        is_slow = least < LEAST_SHARE * layer.seconds and layer.seconds - least > NEGLIGIBLE * total
        flagged += is_slow
        if is_slow or everything:
            rates = (
                f"{layer.operations / layer.seconds / 1e9:.0f} GFLOP/s, {layer.bytes / layer.seconds / 1e9:.0f} GB/s"
            )
            what = f"{','.join(layer.operators)[:90]} {layer.result[:60]}"
            print(f"    {least / layer.seconds:4.0%} of its roofline, {layer.seconds * 1e3:.3g} ms, {rates}: {what}")
    return ratio, len(layers), flagged


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=4 * len(KINDS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--everything", action="store_true", help="list the kernels that are not flagged too")
    options, results = parser.parse_args(), []
    native.set_thread_count(options.threads)
    for seed in range(options.first, options.first + options.cases):
        network, x, title = random_case(seed, options.kinds)
        results.append(measure(network, x, f"{seed} {title}", options.threads, everything=options.everything))
    ratios, kernels, flagged = zip(*results, strict=True)
    print(f"{sum(flagged)} of {sum(kernels)} kernels are flagged.")
    print(f"Beside ONNX Runtime: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
