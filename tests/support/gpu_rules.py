"""Runs an automatic GPU schedule in every way that needs no GPU."""

import functools

import numpy as np

import tenloom
from support.gpus import on_gpu
from support.programs import small_integers
from support.values import poisoned
from tenloom import te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.interp import interpret
from tenloom.search.jobs import Build, as_sent
from tenloom.te.emit import to_function
from tenloom.te.reference import Reference
from tenloom.te.tensor import PlaceholderOp, post_order

# OpenCL on this machine, with the schedules of a large GPU.
LARGE_OPENCL = "opencl -multiprocessors=132 -max_shared_memory_per_block=49152"
HOPPER = "cuda -arch=sm_90 -multiprocessors=132"


def inputs_of(*outputs):
    """The placeholders that some tensors read, in order."""
    return [op.output(0) for op in post_order([each.op for each in outputs]) if isinstance(op, PlaceholderOp)]


def half_product(rows, columns, depth, dtype="float16", flips=(False, False)):
    """A product of 16-bit floats, either of which may be transposed, with float32 sums."""
    a = te.placeholder((depth, rows) if flips[0] else (rows, depth), dtype)
    b = te.placeholder((columns, depth) if flips[1] else (depth, columns), dtype)
    return topi.nn.matmul(a, b, None, "float32", *flips)


def ptx_of(module):
    """What a CUDA module's kernels compile to."""
    return module.imported_modules[0].get_source("ptx")


def scheduled(outputs, target, wanted=None):
    """The rules' schedule, with some choices, named without their stage, made otherwise. Also what was chosen."""
    machine, names = tenloom.Target(target).machine, {}
    for _ in range(4 if wanted else 1):  # One choice can bring up another.
        choices = Choices(names)
        schedule = schedule_for(outputs, machine, (), choices)
        names = {n: v for n in choices.made for k, v in (wanted or {}).items() if n.split(".", 1)[-1] == k}
    return schedule, {name.split(".", 1)[-1]: choice.value for name, choice in choices.made.items()}


def built_as_by_the_tuner(schedule, args):
    """A module for Hopper, from a function that has been through JSON as on its way to a worker."""
    job = Build(as_sent(to_function(schedule, args)), True, tenloom.Target(HOPPER).machine, {}, 0)
    return tenloom.build(job.loaded(), target=HOPPER)


def assert_runs_on(kind, outputs, expect, *, sizes=({},), wanted=None, planned_for=LARGE_OPENCL, interpreted=True):
    """A device gives `expect(*inputs)`. Beside OpenCL, so does the interpreter at the first of the `sizes`.

    Returns the lowered text, the choices and the module for sm_90.
    """
    outputs = outputs if isinstance(outputs, list) else [outputs]
    inputs = inputs_of(*outputs)
    (schedule, chosen), args = scheduled(outputs, planned_for, wanted), [*inputs, *outputs]
    with tenloom.Target(kind):
        loops = tenloom.lower(schedule, args)["main"]
    on_device = on_gpu(schedule, args, kind, also_cuda=False)
    runs = [(on_device, values) for values in sizes]
    runs += [(functools.partial(interpret, loops), sizes[0])] if interpreted and kind == "opencl" else []
    for run, values in runs:
        shape_of = Reference({}, values).shape
        given = [small_integers(*shape_of(each.shape), dtype=each.dtype, seed=at) for at, each in enumerate(inputs)]
        expected, results = expect(*given), [poisoned(shape_of(each.shape), each.dtype) for each in outputs]
        run(*given, *results)
        for actual, right in zip(results, expected if len(outputs) > 1 else [expected], strict=True):
            np.testing.assert_allclose(actual, right, rtol=2e-5, atol=1e-6)
    hopper = built_as_by_the_tuner(schedule, args)
    assert hopper._artifacts[0].device.binary.startswith(b"\x7fELF")
    return str(loops), chosen, hopper
