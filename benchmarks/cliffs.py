"""Looks for performance cliffs: each model of `zoo.py` beside ONNX Runtime and OpenVINO, in float32 and untuned.

    python benchmarks/cliffs.py [NAME...] [--sizes fixed symbolic mixed] [--through run c torch] [--kernels N]

A build has its sizes all fixed, all symbolic, or mixed: the batch is fixed and the rest are not. The peers get the same
sizes. A ratio is the faster peer's time over ours. `--kernels` lists those that lose most time against their roofline.
"""

import argparse
import collections
import ctypes
import functools
import operator
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
import roofline
import zoo

import tenloom
from tenloom.base.limits import MAX_RANK
from tenloom.cli.measure import take_turns
from tenloom.runtime import native
from tenloom.target.machine import thread_count

TOLERANCE = 1e-3
MODES = "fixed", "symbolic", "mixed"


@functools.cache
def declared(path):
    graph = onnx.load(path, load_external_data=False).graph
    return {
        x.name: [size.dim_value or size.dim_param or None for size in x.type.tensor_type.shape.dim] for x in graph.input
    }


def shapes_for(mode, path, inputs):
    """Return each input's shape, with None for a size that stays symbolic."""

    def is_fixed(axis, own):
        return isinstance(own, int) or mode == "fixed" or (mode == "mixed" and axis == 0)

    return {
        name: tuple(size if is_fixed(axis, declared(path)[name][axis]) else None for axis, size in enumerate(x.shape))
        for name, x in inputs.items()
    }


def onnx_runtime(path, shapes, inputs, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, shape in shapes.items():
        for own, size in zip(declared(path)[name], shape, strict=True):
            if isinstance(own, str) and size is not None:
                options.add_free_dimension_override_by_name(own, size)
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None, inputs)


def open_vino(path, shapes, inputs, threads):
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    model = core.read_model(path)
    model.reshape({name: openvino.PartialShape([size or -1 for size in shape]) for name, shape in shapes.items()})
    request = core.compile_model(model, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    return functools.partial(request.infer, inputs, share_inputs=True, share_outputs=True)


class CTensor(ctypes.Structure):
    """A `tenloom_tensor`."""

    _fields_ = ("data", ctypes.c_void_p), ("rank", ctypes.c_int32), ("shape", ctypes.c_int64 * MAX_RANK)


def through_c(model, inputs, threads):
    with tempfile.TemporaryDirectory() as folder:
        model.export_library(Path(folder, "net.so"))
        library = ctypes.CDLL(str(Path(folder, "net.so")))
    library.net_open.restype = ctypes.c_void_p
    library.net_set_threads(threads)
    arrays, results = [inputs[spec.name] for spec in model.inputs], (CTensor * len(model.outputs))()
    given = (CTensor * len(arrays))(*(CTensor(x.ctypes.data, x.ndim, x.shape) for x in arrays))
    step = functools.partial(library.net_step, ctypes.c_void_p(library.net_open()), given, results)
    if step():
        raise SystemExit("the C library failed")
    first = ctypes.cast(results[0].data, ctypes.POINTER(ctypes.c_float))
    return step, np.ctypeslib.as_array(first, results[0].shape[: results[0].rank]).copy()


def through_torch(name, mode, inputs, threads):
    import torch

    torch.compiler.reset()
    torch.set_num_threads(threads)
    tensors = list(map(torch.from_numpy, inputs.values()))
    compiled = torch.no_grad()(torch.compile(zoo.module_of(name), backend="tenloom", dynamic=mode != "fixed"))
    result = compiled(*tensors)
    return functools.partial(compiled, *tensors), (result[0] if isinstance(result, tuple) else result).numpy()


def error_of(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected) if actual.shape == expected.shape else np.inf


def peers_of(path, shapes, inputs, threads):
    """Return the reference's first output, and the peers that agree with it."""
    peers = {"ONNX Runtime": onnx_runtime(path, shapes, inputs, threads)}
    expected = peers["ONNX Runtime"]()[0]
    try:
        peer = open_vino(path, shapes, inputs, threads)
        peers |= {"OpenVINO": peer} if error_of(peer()[0], expected) <= TOLERANCE else {}
    except RuntimeError:
        pass  # It does not take every model.
    return expected, peers


def measure(name, mode, size, options):
    """Print one case, and return its ratio for each interface."""
    path, inputs, threads = str(zoo.path_of(name)), zoo.ZOO[name].inputs(*size), options.threads
    shapes, start = shapes_for(mode, path, inputs), time.perf_counter()
    model = tenloom.compile(path, shapes)
    compiling, ours = time.perf_counter() - start, {}
    if "run" in options.through:
        ours["run"] = functools.partial(model.run, inputs), model.run(inputs)[0]
    if "c" in options.through:
        ours["c"] = through_c(model, inputs, threads)
    if "torch" in options.through and zoo.ZOO[name].module and mode != "mixed":
        ours["torch"] = through_torch(name, mode, inputs, threads)
    expected, peers = peers_of(path, shapes, inputs, threads)
    times = take_turns([*(call for call, _ in ours.values()), *peers.values()], threads, options.turns)
    theirs, ratios = times[len(ours) :], {}
    for (way, (_, result)), own in zip(ours.items(), times, strict=False):
        if not (error := error_of(result, expected)) <= TOLERANCE:
            raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e}, through {way}")
        ratios[way] = min(statistics.median(map(operator.truediv, peer, own)) for peer in theirs)
        cells = [f"{statistics.median(each) * 1e3:.3g}" for each in (own, *theirs)] + ["-"] * (2 - len(peers))
        row = name, mode, "x".join(map(str, size)), way, *cells, f"{ratios[way]:.2f}", f"{compiling:.1f}"
        print("|", " | ".join(row), "|", flush=True)
    if options.kernels:
        roofline.print_losses(model.profile(inputs, 5), threads, options.kernels)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(zoo.ZOO))
    parser.add_argument("--sizes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--inputs", nargs="+", choices=("small", "large"), default=("small", "large"))
    parser.add_argument("--through", nargs="+", choices=("run", "c", "torch"), default=["run"])
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--kernels", type=int, default=0, metavar="N")
    options = parser.parse_args()
    native.set_thread_count(options.threads)
    print("| Model | Sizes | Input | Through | Tenloom, ms | ONNX Runtime | OpenVINO | Ratio | Compiling, s |")
    ratios = collections.defaultdict(dict)
    for name in options.names:
        for mode in options.sizes:
            for which in options.inputs:
                for way, ratio in measure(name, mode, getattr(zoo.ZOO[name], which), options).items():
                    ratios[way, mode][name, which] = ratio
    for (way, mode), found in ratios.items():
        worst = ", ".join(f"{' '.join(case)} {found[case]:.2f}" for case in sorted(found, key=found.get)[:4])
        print(f"{mode}, through {way}: geometric mean {statistics.geometric_mean(found.values()):.2f}; lowest {worst}")


if __name__ == "__main__":
    main()
