"""Compiles pretrained networks to an error budget, and measures them on inputs that were not among the samples.

    python benchmarks/error_budget.py [--max-error 3e-2] [--samples 32] [--threads 1] [--layers] [NAME...]

Needs the `networks` extra, and downloads the networks.
"""

import argparse
import functools
import time
import timeit

import numpy as np
from networks import network_path
from real_inputs import real_inputs

import tenloom

FRESH, TURNS = 32, 15


def fastest(models, inputs):
    """The least time of each, in turns."""
    turns = [
        [min(timeit.repeat(functools.partial(each.run, inputs), number=1, repeat=5)) for each in models]
        for _ in range(TURNS)
    ]
    return np.min(turns, 0)


def errors(model, wide, inputs):
    pairs = ((model.run(each)[0], wide.run(each)[0]) for each in inputs)
    return np.array([np.linalg.norm(ours - exact) / np.linalg.norm(exact) for ours, exact in pairs])


def measure(name, options):
    alike = real_inputs(name, "samples", options.samples + FRESH)
    samples, fresh = alike[: options.samples], {"alike": alike[options.samples :]}
    fresh["from other sources"] = real_inputs(name, "fresh", FRESH)
    shapes = {key: array.shape for key, array in samples[0].items()}
    compile = functools.partial(tenloom.compile, network_path(name), shapes, threads=options.threads)
    start = time.perf_counter()
    model = compile(max_error=options.max_error, samples=samples)
    print(f"{name}: chosen in {time.perf_counter() - start:.0f} s")
    print(model.error_report if options.layers else model.error_report.summary)
    wide = compile()
    for title, inputs in fresh.items():
        found = errors(model, wide, inputs)
        over = (found > options.max_error).sum()
        print(
            f"{FRESH} fresh inputs, {title}: mean {found.mean():.1e}, worst {found.max():.1e}, {over} over the budget"
        )
    slow, quick = fastest([wide, model], samples[0]) * 1e3
    print(f"{quick:.2f} ms against {slow:.2f} ms: {slow / quick:.2f} times\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["microsoft-resnet50", "minilm"])
    parser.add_argument("--max-error", type=float, default=3e-2)
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--layers", action="store_true", help="Print each layer's choice.")
    parsed = parser.parse_args()
    for each in parsed.names:
        measure(each, parsed)
