"""Hand-built functions, and running one in every way that there is."""

import numpy as np

import tenloom
from support.gpus import on_gpu
from tenloom import tir
from tenloom.interp import interpret
from tenloom.ir import ops
from tenloom.ir.stmt import BufferRegion, PrimFunc, Range, View


def written(write, *params):
    """The function whose body `write(builder, *params)` emits. It is given buffers in their assignable form."""
    builder = tir.ir_builder.create()
    write(builder, *[builder.buffer_ptr(each) if isinstance(each, tir.Buffer) else each for each in params])
    return PrimFunc(params, builder.get())


def view(buffer, source, spans, body):
    """A view of a box that is given as (start, extent) pairs."""
    region = tuple(Range(ops.convert(start), ops.convert(extent)) for start, extent in spans)
    return View(buffer, BufferRegion(source, region), body)


def runners(function, native=True):
    """Ways to run a function: interpreted, interpreted after lowering, and compiled, for a GPU unless `native`."""
    yield lambda *args: interpret(function, *args)
    yield lambda *args: interpret(next(iter(tenloom.lower(function).values())), *args)
    yield lambda *args: (tenloom.build if native else on_gpu)(function)(*args)


def assert_computes(function, inputs, expected, native=True):
    """Every way of running the function fills its last argument with what is expected."""
    expected = np.asarray(expected)
    for run in runners(function, native):
        output = np.full_like(expected, 77)
        run(*[np.copy(each) if isinstance(each, np.ndarray) else each for each in inputs], output)
        np.testing.assert_allclose(output, expected, rtol=1e-6)
