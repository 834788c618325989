"""`precision="high"` beside float32, OpenVINO as it comes, and ONNX Runtime. Needs the `networks` extra.

    python benchmarks/precision.py networks [NAME...] [--target TARGET]    # the six of engines.py
    python benchmarks/precision.py zoo [NAME...] [--inputs small large]
    python benchmarks/precision.py errors                                  # real weights, photos and prose
    python benchmarks/precision.py bandwidth                               # a matrix of narrow weights times a vector

With `--target`, the peers are left out. An error is the distance from our float32, in relative norm.
"""

import argparse
import functools
import operator
import statistics

import cliffs
import engines
import networks
import numpy as np
import openvino
import zoo

import tenloom
from tenloom import relay
from tenloom.cli.measure import take_turns
from tenloom.relay.narrow import Blocks, NarrowConstant
from tenloom.target.machine import thread_count
from tenloom.view import roofline

RIVALS = "float32", "OpenVINO", "ONNX Runtime"
MATRIX_BYTES, DEPTH = 400_000_000, 4096


def open_vino(path, inputs):
    """Its arithmetic is its own choice. It is only kept from pinning this thread to one core."""
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    request = core.compile_model(model, "CPU", {"ENABLE_CPU_PINNING": False}).create_infer_request()
    return functools.partial(request.infer, inputs, share_inputs=True, share_outputs=True)


def ratio(theirs, ours):
    return statistics.median(map(operator.truediv, theirs, ours))


def compare(title, path, inputs, options):
    """Print one case, and return each rival's time over ours."""
    shapes = {name: array.shape for name, array in inputs.items()}
    high, wide = (tenloom.compile(path, shapes, options.target, precision=level) for level in ("high", "highest"))
    calls = {"high": functools.partial(high.run, inputs), "float32": functools.partial(wide.run, inputs)}
    if options.target is None:
        calls["ONNX Runtime"] = cliffs.onnx_runtime(path, shapes, inputs, thread_count())
        try:
            (peer := open_vino(path, inputs))()
            calls["OpenVINO"] = peer
        except RuntimeError:
            pass  # It does not take every model.
    errors = [cliffs.error_of(calls[name]()[0], wide.run(inputs)[0]) for name in ("high", "OpenVINO") if name in calls]
    times = dict(zip(calls, take_turns(list(calls.values()), thread_count(), options.turns), strict=True))
    ratios = {name: ratio(times[name], times["high"]) for name in RIVALS if name in times}
    cells = [f"{ratios[name]:.2f}" if name in ratios else "-" for name in RIVALS] + [f"{each:.1e}" for each in errors]
    print(f"| {title} | {statistics.median(times['high']) * 1e3:.3g} |", " | ".join(cells), "|", flush=True)
    return ratios


def speeds(cases, options):
    print("| Model | ms |", *(f"Against {name} |" for name in RIVALS), "Error | OpenVINO's error |")
    found = {title: compare(title, str(path), inputs, options) for title, path, inputs in cases}
    for name in RIVALS:
        if ratios := {title: each[name] for title, each in found.items() if name in each}:
            lowest = ", ".join(f"{title} {ratios[title]:.2f}" for title in sorted(ratios, key=ratios.get)[:4])
            print(f"against {name}: geometric mean {statistics.geometric_mean(ratios.values()):.2f}; lowest {lowest}")


def errors(options):
    from real_inputs import real_inputs

    for name in options.names or networks.PRETRAINED:
        path, inputs = str(networks.network_path(name)), real_inputs(name, "fresh", 8)
        shapes = {key: array.shape for key, array in inputs[0].items()}
        high, exact = tenloom.compile(path, shapes, precision="high"), []
        for each in inputs:
            exact.append(cliffs.onnx_runtime(path, shapes, each, thread_count())()[0])
        ours = max(cliffs.error_of(high.run(each)[0], wanted) for each, wanted in zip(inputs, exact, strict=True))
        theirs = cliffs.error_of(open_vino(path, inputs[0])()[0], exact[0])
        print(f"{name}: at worst {ours:.1e} from ONNX Runtime. OpenVINO: {theirs:.1e}", flush=True)


def bandwidth(options):
    random, floats = np.random.default_rng(0), np.ones((MATRIX_BYTES // 4 // DEPTH, DEPTH), "float32")
    reading = functools.partial(roofline.summing(), floats, np.empty(len(floats), "float32"))
    for bits, size in ((8, 64), (4, 32)):
        units = MATRIX_BYTES * 8 // bits // DEPTH
        values = random.integers(1 << bits, size=(units, DEPTH), dtype="uint8")
        weights = NarrowConstant(Blocks(values, bits, (1, size), np.ones((units, DEPTH // size), "bfloat16")))
        x, inputs = relay.var("x", shape=(1, DEPTH)), {"x": random.standard_normal((1, DEPTH), "float32")}
        for level in ("highest", "high"):
            model = tenloom.compile(
                relay.Function([x], relay.nn.dense(x, weights)), None, options.target, precision=level
            )
            ours, plain = take_turns([functools.partial(model.run, inputs), reading], thread_count(), options.turns)
            read = sum(layer.bytes for layer in model.profile(inputs, 1))
            share, rate = ratio(plain, ours) * read / floats.nbytes, read / statistics.median(ours)
            print(f"int{bits}, {level}: {rate / 1e9:.0f} GB/s, {share:.0%} of a read loop's", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("networks", "zoo", "errors", "bandwidth"))
    parser.add_argument("names", nargs="*")
    parser.add_argument("--inputs", nargs="+", choices=("small", "large"), default=("small", "large"))
    parser.add_argument("--target")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if options.what == "networks":
        names = options.names or engines.TITLES
        speeds(((name, networks.network_path(name), networks.example_inputs(name)) for name in names), options)
    elif options.what == "zoo":
        entries = [(name, zoo.ZOO[name], which) for name in options.names or zoo.ZOO for which in options.inputs]
        speeds(((f"{n} {size}", zoo.path_of(n), x.inputs(*getattr(x, size))) for n, x, size in entries), options)
    else:
        (errors if options.what == "errors" else bandwidth)(options)


if __name__ == "__main__":
    main()
