"""Small programs that many tests build, and the machines to build them for."""

import itertools
import sys

import numpy as np

import tenloom
from support.values import fenced, poisoned
from tenloom import te

SYSTEM = {"win32": "pc-windows-msvc", "darwin": "apple-darwin"}.get(sys.platform, "linux-gnu")
X86_TARGETS = {"sse2": "llvm -mcpu=x86-64", "avx2": "llvm -mcpu=haswell", "avx512": "llvm -mcpu=skylake-avx512"}
X86_TARGETS = {name: f"{text} -mtriple=x86_64-{SYSTEM}" for name, text in X86_TARGETS.items()}
NEON = f"llvm -mtriple=aarch64-{SYSTEM} -mcpu=cortex-a72"
STORED = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64"  # What the samples of old formats were built for.


def runs_here(target):
    """Whether this CPU has every feature that a target asks for."""
    wanted, here = tenloom.Target(target).machine, tenloom.Target("llvm").machine
    return (wanted.arch, wanted.system) == (here.arch, here.system) and wanted.features <= here.features


def runnable_targets():
    """One target for each width of vector that this CPU can run."""
    return {name: target for name, target in X86_TARGETS.items() if runs_here(target)} or {"host": "llvm"}


def matmul(rows, columns, depth, dtype="float32"):
    """The tensors of C = A @ B."""
    a, b = te.placeholder((rows, depth), dtype, "A"), te.placeholder((depth, columns), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    return [a, b, te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "C")]


def vector_add(size, dtype="float32"):
    """The tensors of C = A + B."""
    a, b = te.placeholder((size,), dtype, "A"), te.placeholder((size,), dtype, "B")
    return [a, b, te.compute((size,), lambda i: a[i] + b[i], "C")]


def small_integers(*shape, dtype="float32", seed=0):
    """Signed whole numbers, whose sums of products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape).astype(dtype)


def plain(args, target="llvm", **options):
    """Builds the last tensor with no scheduling."""
    return tenloom.build(te.create_schedule(args[-1].op), args, target, **options)


def _stacked(functions, inputs):
    def row(which, i):
        *others, value = [function(*(tensor[i] for tensor in inputs)) for function in functions]
        for position, other in enumerate(others):
            value = te.if_then_else(which == position, other, value)
        return value

    return te.compute((len(functions), *inputs[0].shape), row)


def run_elementwise(functions, *arrays, lanes=1, target="llvm", on_threads=None):
    """Applies each function of a dictionary in compiled code. Touching memory past an array's end crashes.

    `on_threads(schedule, args)` builds for a GPU instead.
    """
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    # Results of one dtype are the rows of one output, which is much quicker to compile.
    groups = {}
    for name, function in functions.items():
        groups.setdefault(function(*(tensor[0] for tensor in inputs)).dtype, {})[name] = function
    outputs = [_stacked(group.values(), inputs) for group in groups.values()]
    schedule = te.create_schedule([output.op for output in outputs])
    for output in outputs:
        stage, (which, position) = schedule[output], output.op.axis
        outer, inner = stage.split(position, lanes)
        stage.reorder(outer, which, inner)
        stage.unroll(which)
        if lanes > 1:
            stage.vectorize(inner)
        if on_threads:
            stage.bind(outer, te.thread_axis("blockIdx.x"))
    results = [fenced(poisoned((len(group), len(arrays[0])), dtype)) for dtype, group in groups.items()]
    args = [*inputs, *outputs]
    (on_threads(schedule, args) if on_threads else tenloom.build(schedule, args, target))(
        *map(fenced, arrays), *results
    )
    return dict(zip(itertools.chain(*groups.values()), itertools.chain(*results), strict=True))
