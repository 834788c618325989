"""Elementwise arithmetic rounds as it is written on every target. Only reductions and `te.fma` fuse a multiply-add."""

import functools

import numpy as np
import pytest
from support.gpus import all_spread, on_gpu, source_of
from support.needs import needs_program
from support.programs import run_elementwise
from support.values import assert_identical, poisoned

import tenloom
from tenloom import te
from tenloom.script import from_source
from tenloom.script import tir as T

FORMULAS = {
    "product less itself": lambda a, b: a * b - a * b,
    "difference of squares": lambda a, b: a * a - b * b,
    "scale and shift": lambda a, b: a * b + a,
    "shift less a product": lambda a, b: b - a * b,
}


@pytest.fixture(params=["llvm", "c", "opencl"])
def elementwise(request, monkeypatch):
    if request.param == "c":
        monkeypatch.setenv("CC", f"{needs_program('gcc')} -march=native -ffp-contract=fast -ffast-math")
    if request.param == "opencl":
        return functools.partial(run_elementwise, on_threads=on_gpu)
    return functools.partial(run_elementwise, target=request.param, lanes=8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_round_before_they_are_added(elementwise, dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 67)).astype(dtype)
    b[::2] = a[::2]
    results = elementwise({**FORMULAS, "fma": lambda a, b: te.fma(a, b, 3)}, a, b)
    for name, formula in FORMULAS.items():
        assert_identical(results[name], formula(a, b), name)
    np.testing.assert_allclose(results["fma"], a * b + 3, atol=8 * np.finfo(dtype).eps)


def test_a_loop_that_reuses_a_scalar_is_no_reduction():
    @T.prim_func
    def squares(A: T.Buffer((40,), "float32"), B: T.Buffer((40,), "float32"), C: T.Buffer((40,), "float32")):
        held = T.alloc_buffer((1,), "float32")
        for i in range(40):
            held[0] = A[i] * A[i]
            held[0] = held[0] - B[i] * B[i]
            C[i] = held[0]

    a, result = np.random.default_rng(0).standard_normal(40, "float32"), poisoned((40,))
    tenloom.build(squares)(a, a.copy(), result)
    np.testing.assert_array_equal(result, 0)


def test_reductions_and_fma_are_fused():
    x, k = te.placeholder((16, 16)), te.reduce_axis((0, 16))
    for y, fuses in [
        (te.compute((16,), lambda i: te.sum(x[i, k] * x[k, i], k)), True),
        (te.compute((16,), lambda i: te.fma(x[i, 0], x[i, 1], x[i, 2])), True),
        (te.compute((16,), lambda i: x[i, 0] * x[i, 1] + x[i, 2]), False),
    ]:
        module = tenloom.build(te.create_schedule(y.op), [x, y], "llvm -mcpu=haswell -mtriple=x86_64-linux-gnu")
        assert ("vfmadd" in module.get_source("asm")) == fuses
        assert ("fma.rn" in source_of(all_spread(y), [x, y], fmt="ptx")) == fuses


def test_fma_is_printed_parsed_and_checked():
    x = te.placeholder((9,))
    y = te.compute((9,), lambda i: te.fma(x[i], 2, te.fma(x[i], x[i], 0.5)))
    text = te.create_prim_func([x, y]).script()
    assert "T.fma(" in text
    assert from_source(text).script() == text
    tenloom.check(tenloom.kernel([x, y]))
