"""TFLite models on the emulated Cortex-M4: instructions beside the unscheduled C's, and memory.

    python benchmarks/micro.py [--target cortex-m4] MODEL.tflite...

The manual's figures are for MLPerf Tiny's kws_ref_model.tflite and pretrainedResnet_quant.tflite. Every run is first
compared with LiteRT's reference kernels. It needs ai-edge-litert, and the emulator's packages.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tenloom
from tenloom.micro.boards import EmulatedBoard, HostBoard

LEAST_SPEEDUP, MOST_PER_MULTIPLY_ADD, MOST_ARENA_EXCESS = 3, 3.5, 0.15
SAMPLES = 8
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def random_array(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def samples(path):
    """Yield random inputs, each with what LiteRT gives for them."""
    rng = np.random.default_rng(0)
    reference = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    reference.allocate_tensors()
    for _ in range(SAMPLES):
        inputs = [random_array(rng, each["shape"], each["dtype"]) for each in reference.get_input_details()]
        for details, array in zip(reference.get_input_details(), inputs, strict=True):
            reference.set_tensor(details["index"], array)
        reference.invoke()
        yield inputs, [reference.get_tensor(each["index"]) for each in reference.get_output_details()]


def checked_run(board, model, known):
    with board.open(model) as session:
        for inputs, expected in known:
            run = session.run(inputs)
            for ours, theirs in zip(run.outputs, expected, strict=True):
                slack = 1e-4 * (ours.dtype.kind == "f")
                np.testing.assert_allclose(ours, theirs, rtol=slack, atol=slack)
    return run


def measure(path, target):
    """Print a model's figures, and tell whether they meet the goals."""
    model, known, board = tenloom.compile(path, target=target), list(samples(path)), EmulatedBoard(flags=WARNINGS)
    checked_run(HostBoard(sanitize=True, flags=WARNINGS), model, known)
    run, plain, report = checked_run(board, model, known), checked_run(board, model.unscheduled(), known), model.report
    tensors = max(layer.live_bytes - layer.scratch_bytes for layer in report.layers)
    speedup, each, excess = (
        plain.count / run.count,
        run.count / max(run.multiply_adds, 1),
        report.arena / max(tensors, 1) - 1,
    )
    print(f"{path.name}: agrees with LiteRT on {SAMPLES} random inputs, under the sanitizers and on the board")
    print(f"  {run.count:,} instructions (not cycles) for {run.multiply_adds:,} multiply-adds: {each:.2f} each")
    print(f"  {plain.count:,} unscheduled: {speedup:.2f} times as many")
    print(f"  arena {report.arena:,} bytes with scratch, {excess:.1%} over the {tensors:,} of the most live tensors")
    print(f"  stack {run.stack_bytes:,} bytes, constants {report.constants:,}, code {report.code:,}")
    return speedup >= LEAST_SPEEDUP and each <= MOST_PER_MULTIPLY_ADD and excess <= MOST_ARENA_EXCESS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="cortex-m4")
    arguments = parser.parse_args()
    missed = [path.name for path in arguments.models if not measure(path, arguments.target)]
    sys.exit(f"short of a goal: {', '.join(missed)}" if missed else 0)
