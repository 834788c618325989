"""Running GPU schedules on NumPy arrays, with or without a GPU."""

import functools

import numpy as np
import pytest

import tenloom
from support.needs import needs_opencl, needs_package
from support.values import poisoned
from tenloom import nd, te
from tenloom.interp import interpret

# OpenCL runs anywhere. Without a GPU, tests/gpu/test_fake_driver.py runs the marked cases on a stand-in.
KINDS = ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)]

_GUARD_BYTES = 512


def device_of(kind):
    """The first device of a kind. Call this inside the test that uses it."""
    if kind == "opencl":
        needs_opencl()
    elif not tenloom.device(kind).exist:
        pytest.skip("needs an NVIDIA GPU")
    return tenloom.device(kind)


def _guarded(array, dev):
    """A copy on a device, and the larger array of poison that it lies in."""
    room = nd.array(poisoned((array.nbytes + 2 * _GUARD_BYTES,), "uint8"), dev)
    return room.view_at(_GUARD_BYTES, array.shape, array.dtype.name).copyfrom(array), room


def _call(module, dev, *args):
    placed = {at: _guarded(arg, dev) for at, arg in enumerate(args) if isinstance(arg, np.ndarray)}
    module(*(placed[at][0] if at in placed else arg for at, arg in enumerate(args)))
    for at, (array, room) in placed.items():
        args[at][...], whole = array.numpy(), room.numpy()
        assert (np.concatenate([whole[:_GUARD_BYTES], whole[-_GUARD_BYTES:]]) == 0xA5).all(), "wrote out of bounds"


def on_gpu(source, args=None, kind="opencl", *, also_cuda=True):
    """A function of NumPy arrays that runs on a device. Beside OpenCL, it must also compile for sm_90."""
    dev = device_of(kind)
    if kind == "opencl" and also_cuda:
        needs_package("cuda.bindings")
        assert tenloom.build(source, args, "cuda -arch=sm_90")._artifacts[0].device.binary.startswith(b"\x7fELF")
    return functools.partial(_call, tenloom.build(source, args, kind), dev)


def assert_runs(kind, schedule, args, inputs, expected, **options):
    """A schedule gives exactly what is expected on a device. Beside OpenCL, it does in the interpreter too."""
    runners = [on_gpu(schedule, args, kind, **options)]
    if kind == "opencl":
        with tenloom.Target(kind):
            runners.append(functools.partial(interpret, tenloom.lower(schedule, args)["main"]))
    for run in runners:
        output = poisoned(expected.shape, args[-1].dtype)
        run(*inputs, output)
        np.testing.assert_array_equal(output, expected)


def bind(stage, **loops):
    """Binds loops by short names: `bx` is blockIdx.x, `ty` is threadIdx.y, and `v` a virtual thread."""
    for name, loop in loops.items():
        tag = "vthread" if name[0] == "v" else f"{'blockIdx' if name[0] == 'b' else 'threadIdx'}.{name[1]}"
        stage.bind(loop, te.thread_axis(tag))


def spread(stage, threads=8, lanes=1):
    """Gives each thread some neighbouring elements of a stage."""
    rest = stage.fuse(*stage.op.axis)
    if lanes > 1:
        rest, inner = stage.split(rest, lanes)
        stage.vectorize(inner)
    block, thread = stage.split(rest, threads)
    bind(stage, bx=block, tx=thread)


def all_spread(*tensors, **options):
    """A schedule of the last tensor with a kernel for each stage."""
    s = te.create_schedule(tensors[-1].op)
    for stage in s.stages:
        if isinstance(stage.op, te.ComputeOp):
            spread(stage, **options)
    return s


def source_of(schedule, args, target="cuda -arch=sm_90", fmt=""):
    """The kernels' text."""
    needs_package("cuda.bindings" if target.startswith("cuda") else "pyopencl")
    return tenloom.build(schedule, args, target).imported_modules[0].get_source(fmt)
