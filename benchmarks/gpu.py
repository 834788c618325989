"""Checks each GPU workload, then times it beside PyTorch. Both sides replay a CUDA graph, with TF32 off.

    python benchmarks/gpu.py [NAME...]        on an NVIDIA GPU, with PyTorch for CUDA installed
    python benchmarks/gpu.py --opencl-small   tiny sizes on OpenCL, beside PyTorch on the CPU

The second only tries this script where there is no GPU: its times say nothing. A NAME is the start of a
case's. It exits with 1 if a result is wrong or, on a GPU, if a target is missed.
"""

import argparse
import functools
import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch.nn import functional

import tenloom
from tenloom import te, topi
from tenloom.cli.networks import NETWORKS
from tenloom.runtime.device import driver_of
from tenloom.runtime.gpu.function import Replay
from tenloom.te.tensor import PlaceholderOp, post_order

ROUNDS, ROUND_SECONDS = 9, 0.05
# In relative norm, from PyTorch's result in float64. TF32 would be near 3e-4.
TOLERANCES = {"float32": 5e-5, "float16": 1e-3}


class Case(NamedTuple):
    name: str
    goal: float  # The peer's time over ours.
    define: Callable  # Returns the output tensor, or an ONNX model.
    peer: Callable | None = None  # Takes a kernel's inputs. A model's peer is made from its nodes.
    tuned: bool = False


def product(side, dtype):
    a, b = (te.placeholder((side, side), dtype, name) for name in "AB")
    sums = topi.nn.matmul(a, b, None, "float32")
    return sums if dtype == "float32" else topi.cast(sums, dtype)


def convolution(channels):
    x, w = te.placeholder((1, channels, 7, 7), name="x"), te.placeholder((channels, channels, 3, 3), name="w")
    sums = topi.nn.conv(x, w, 1, 1, 1, 1, "NCHW", "OIHW")
    return topi.nn.relu(topi.nn.bias_add(sums, te.placeholder((channels,), name="bias"), 1))


def layer_norm(shape):
    scale, shift = (te.placeholder(shape[1:], name=name) for name in ("scale", "shift"))
    return topi.nn.layer_norm(te.placeholder(shape, name="x"), scale, shift, [1])


def cases(small):
    sides, channels, rows = ((32, 64), 16, (24, 200)) if small else ((1024, 4096), 512, (16384, 4096))
    partial = functools.partial
    return [
        *(Case(f"matmul {side}", 0.85, partial(product, side, "float32"), torch.matmul) for side in sides),
        Case(f"float16 matmul {sides[1]}", 0.8, partial(product, sides[1], "float16"), torch.matmul, tuned=True),
        Case(
            f"conv2d {channels}x7x7",
            2.0,
            partial(convolution, channels),
            lambda x, w, bias: functional.relu(functional.conv2d(x, w, bias, padding=1)),
            tuned=True,
        ),
        *(Case(name, 1.2, make) for name, make in NETWORKS.items() if not small or name == "resnet18"),
        Case("softmax", 1.0, lambda: topi.nn.softmax(te.placeholder(rows, name="x")), partial(torch.softmax, dim=1)),
        Case(
            "layer norm",
            1.0,
            partial(layer_norm, rows),
            lambda x, scale, shift: functional.layer_norm(x, rows[1:], scale, shift),
        ),
    ]


# The operators of the built-in networks. Each takes a node's attributes, then its inputs.
TORCH_OPERATORS = {
    "Conv": lambda at, x, w: functional.conv2d(x, w, None, at["strides"], at["pads"][:2], 1, at["group"]),
    "BatchNormalization": lambda at, x, gain, bias, mean, variance: functional.batch_norm(
        x, mean, variance, gain, bias
    ),
    "Relu": lambda at, x: functional.relu(x),
    "Clip": lambda at, x, low, high: functional.hardtanh(x, low, high),
    "Add": lambda at, x, y: x + y,
    "MaxPool": lambda at, x: functional.max_pool2d(x, at["kernel_shape"], at["strides"], at["pads"][:2]),
    "GlobalAveragePool": lambda at, x: functional.adaptive_avg_pool2d(x, 1),
    "Flatten": lambda at, x: x.flatten(1),
    "Gemm": lambda at, x, w, bias: functional.linear(x, w, bias),
}


def in_torch(model):
    """Returns a network's weights, and a function of the image and those that makes PyTorch's usual calls."""
    graph = model.graph
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    weights = {name: array for name, array in arrays.items() if array.ndim}
    numbers = {name: float(array) for name, array in arrays.items() if not array.ndim}

    def run(image, *tensors):
        values = {graph.input[0].name: image, **dict(zip(weights, tensors, strict=True)), **numbers}
        for node in graph.node:
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            values[node.output[0]] = TORCH_OPERATORS[node.op_type](attributes, *map(values.get, node.input))
        return values[graph.output[0].name]

    return list(weights.values()), run


def normal(shape, dtype, generator):
    return generator.standard_normal([int(size) for size in shape], np.float32).astype(dtype)


def prepare_kernel(case, output, target, budget, generator):
    """Returns our result, what times some runs of ours, the peer, and its inputs."""
    inputs = [op.output(0) for op in post_order([output.op]) if isinstance(op, PlaceholderOp)]
    args, device = [*inputs, output], tenloom.device(target)
    records = tenloom.tune(args, target=target, **budget) if case.tuned else None
    if records is not None:
        print(f"{case.name}: {records}", flush=True)
    module = tenloom.kernel(args, target, records=records)
    arrays = [normal(each.shape, each.dtype, generator) for each in inputs]
    poison = np.full([int(size) for size in output.shape], np.nan, output.dtype)
    copies = [tenloom.nd.array(each, device) for each in (*arrays, poison)]
    replay = Replay([module.entry_func.prepare(*copies)])
    replay()
    return copies[-1].numpy(), replay.seconds, case.peer, arrays


def prepare_model(network, target, generator):
    """As `prepare_kernel`. The image stays on the device while it is timed, as the peer's does."""
    model = tenloom.compile(network, target=target)
    image = normal(model.inputs[0].shape, "float32", generator)
    inputs = {model.inputs[0].name: tenloom.nd.array(image, tenloom.device(target))}
    out = model.run(inputs)
    weights, peer = in_torch(network)

    def seconds(runs):
        return driver_of(tenloom.device(target)).seconds(lambda: [model.run(inputs, out) for _ in range(runs)])

    return out[0].numpy(), seconds, peer, [image, *weights]


def peer_timer(call, on_gpu):
    """Returns what times some runs of the peer."""
    if not on_gpu:

        def by_the_clock(runs):
            start = time.perf_counter()
            for _ in range(runs):
                call()
            return time.perf_counter() - start

        return by_the_clock

    # Libraries choose their kernels and make their handles at the first calls, which a graph cannot hold.
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    gc.collect()  # Freeing device memory during the capture would spoil it.
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()

    def by_events(runs):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(runs):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    return by_events


def race(timers, rounds):
    """Returns each side's time for a run in every round. The sides take turns."""
    runs = [max(1, round(ROUND_SECONDS / min(timer(1) for _ in range(2)))) for timer in timers]
    times = [[timer(count) / count for timer, count in zip(timers, runs, strict=True)] for _ in range(rounds)]
    return list(zip(*times, strict=True))


def measure(case, target, budget):
    """Prints a case's line, and returns whether it passed."""
    on_gpu, generator, definition = target == "cuda", np.random.default_rng(), case.define()
    if case.peer is None:
        result, timer, peer, arrays = prepare_model(definition, target, generator)
    else:
        result, timer, peer, arrays = prepare_kernel(case, definition, target, budget, generator)
    tensors = [torch.tensor(each, device="cuda" if on_gpu else "cpu") for each in arrays]
    expected = peer(*(each.double() for each in tensors)).cpu().numpy()
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCES[result.dtype.name]:
        print(f"{case.name:22} WRONG: {error:.1e} from the float64 result, in relative norm", flush=True)
        return False
    ours, theirs = race([timer, peer_timer(lambda: peer(*tensors), on_gpu)], ROUNDS if on_gpu else 1)
    own, other = statistics.median(ours), statistics.median(theirs)
    met = other / own >= case.goal
    verdict = ("met" if met else "MISSED") if on_gpu else "no GPU"
    figures = f"{error:8.1e} {own * 1e6:11.1f} {(max(ours) - min(ours)) / own:7.1%} {other * 1e6:11.1f}"
    print(f"{case.name:22} {figures} {other / own:6.2f} {case.goal:6.2f}  {verdict}", flush=True)
    return met or not on_gpu


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--opencl-small", action="store_true")
    options = parser.parse_args()
    target, every = "opencl" if options.opencl_small else "cuda", cases(options.opencl_small)
    for name in options.names:
        if not any(case.name.startswith(name) for case in every):
            parser.error(f"there is no case {name!r}. The cases are: {', '.join(case.name for case in every)}")
    if not tenloom.device(target).exist or (target == "cuda" and not torch.cuda.is_available()):
        parser.error(f"Tenloom or PyTorch finds no {target} device")
    # OpenCL on a CPU compiles a kernel at its first launch, which must not count as hanging.
    budget = {"trials": 3, "timeout": 120} if options.opencl_small else {"seconds": 60}

    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    print(f"{tenloom.device(target).device_name}, PyTorch {torch.__version__}")
    print(f"{'':22} {'error':>8} {'Tenloom µs':>11} {'spread':>7} {'PyTorch µs':>11} {'ratio':>6} {'target':>6}")
    chosen = [case for case in every if case.name.startswith(tuple(options.names) or "")]
    passed = [measure(case, target, budget) for case in chosen]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
