"""Untuned networks beside ONNX Runtime and OpenVINO, in float32. Needs the `networks` extra.

    pip uninstall openvino-telemetry
    python benchmarks/engines.py [NETWORK...] [--threads N] [--batch N] [--chart FILE.svg]

Each ratio is the faster engine's time over ours. Results are compared first.
"""

import argparse
import functools
import operator
import statistics

import numpy as np
import onnxruntime
import openvino
from networks import WHISPER, example_inputs, network_path

import tenloom
from tenloom.cli.measure import take_turns
from tenloom.runtime import native
from tenloom.target.machine import thread_count

TITLES = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "minilm": "MiniLM",
    "vit_base": "ViT-B/16",
    WHISPER: "Whisper-tiny encoder",
}
ENGINES = ("Tenloom", "ONNX Runtime", "OpenVINO")
TOLERANCE = 1e-4


def onnx_runtime(path, inputs, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for name, size in zip(("batch_size", "sequence_length"), next(iter(inputs.values())).shape, strict=False):
        options.add_free_dimension_override_by_name(name, size)
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None, inputs)


def open_vino(path, inputs, threads):
    """It would compute in bfloat16 where the CPU can, and pin this thread to one core."""
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return functools.partial(request.infer, inputs, share_inputs=True, share_outputs=True)


def measure(name, threads, batch, turns):
    """Return each engine's seconds, and the ratio."""
    path, inputs = network_path(name, batch), example_inputs(name, batch=batch)
    model = tenloom.compile(path, {key: array.shape for key, array in inputs.items()}, f"llvm -num-cores={threads}")
    calls = [functools.partial(model.run, inputs), *(peer(path, inputs, threads) for peer in (onnx_runtime, open_vino))]
    ours, expected, theirs = (call()[0] for call in calls)
    error, their_error = (np.linalg.norm(each - expected) / np.linalg.norm(expected) for each in (ours, theirs))
    if not max(error, their_error) <= TOLERANCE:
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e}, and on OpenVINO by {their_error:.1e}")
    own, *peers = times = take_turns(calls, threads, turns)
    ratio = min(statistics.median(map(operator.truediv, peer, own)) for peer in peers)
    seconds = list(map(statistics.median, times))
    cells = [TITLES.get(name, name), *(f"{each * 1e3:.3g}" for each in seconds), f"{ratio:.2f}", f"{error:.0e}"]
    print("|", " | ".join(cells), "|", flush=True)
    return seconds, ratio


def draw(results, threads, path):
    """Chart each engine's speed against ONNX Runtime's."""
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "tenloom", "font.size": 11}
    figure, axes = pyplot.subplots(figsize=(9, 3.2), layout="constrained")
    for at, (engine, colour) in enumerate(zip(ENGINES, ("#2563eb", "#9ca3af", "#d1b06b"), strict=True)):
        speeds = [seconds[1] / seconds[at] for seconds, _ in results.values()]
        bars = axes.bar(np.arange(len(results)) + 0.27 * (at - 1), speeds, 0.25, label=engine, color=colour)
        axes.bar_label(bars, [f"{seconds[at] * 1e3:.3g}" for seconds, _ in results.values()], fontsize=9)
    axes.set_xticks(range(len(results)), [TITLES.get(name, name) for name in results])
    axes.set_ylabel("Speed, with ONNX Runtime as 1")
    axes.set_title(f"Untuned, float32, {threads} threads. Higher is faster; labels are milliseconds", loc="left")
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="upper right")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(TITLES))
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--chart", metavar="FILE.svg")
    options = parser.parse_args()
    native.set_thread_count(options.threads)
    print("| Network |", *(f"{engine}, ms |" for engine in ENGINES), "Ratio | Error |")
    results = {name: measure(name, options.threads, options.batch, options.turns) for name in options.networks}
    print(f"geometric mean {statistics.geometric_mean(ratio for _, ratio in results.values()):.2f}")
    if options.chart:
        draw(results, options.threads, options.chart)


if __name__ == "__main__":
    main()
