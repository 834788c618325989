"""One program under each description of a machine: run where that is possible, natively or under an emulator."""

import math

import numpy as np
import pytest
from support import needs_program
from support.from_c import c_program
from support.programs import NEON, X86_TARGETS, matmul, runs_here, small_integers
from support.values import assert_identical, edge_values, fenced, poisoned

import tenloom
from tenloom import te

A, B = small_integers(37, 53), small_integers(53, 67)
# Each function, beside what it must give.
FUNCTIONS = [
    (te.exp, np.exp),
    (te.log, np.log),
    (te.tanh, np.tanh),
    (te.erf, np.vectorize(math.erf)),
    (te.round, np.rint),
    (lambda x: te.max(x, 0), lambda x: np.maximum(x, 0)),
    (lambda x: te.min(1, x), lambda x: np.minimum(x, 1)),
    (lambda x: x.astype("float64").astype("float16"), lambda x: x.astype("float16")),
    (lambda x: x.astype("bfloat16"), lambda x: x.astype("bfloat16")),
    (lambda x: x.astype("int32") // 7, lambda x: np.trunc(np.clip(np.nan_to_num(x), -(2**31), 2**31 - 1)) // 7),
]


def on_arm(module, folder):
    return c_program(module, folder, "aarch64-linux-gnu-gcc", [needs_program("qemu-aarch64"), "-cpu", "cortex-a72"])


@pytest.mark.parametrize(
    ("name", "used", "unused"),
    [("sse2", "mulps", "%ymm"), ("avx2", "vfmadd231ps", "%zmm"), ("avx512", "%zmm", "mulps")],
)
def test_matmul_on_x86(name, used, unused):
    kernel = tenloom.kernel(matmul(37, 67, 53), X86_TARGETS[name])
    assembly = kernel.get_source("asm")
    assert used in assembly
    assert unused not in assembly
    if runs_here(X86_TARGETS[name]):
        kernel(fenced(A), fenced(B), out := fenced(poisoned((37, 67))))
        assert_identical(out, A @ B)


def test_matmul_with_neon(tmp_path):
    kernel = tenloom.kernel(matmul(te.var("rows"), 67, 53), NEON)
    assert "fmla" in kernel.get_source("asm")
    assert_identical(on_arm(kernel, tmp_path)(A, B, poisoned((37, 67))), A @ B)
    kernel.export_library(tmp_path / "lib.so", cc="aarch64-linux-gnu-gcc", options=["-Wl,-z,defs"])
    assert (tmp_path / "lib.so").read_bytes()[16:20] == bytes([3, 0, 183, 0])  # ELF: a shared library, for AArch64.


def test_elementwise_work_with_neon(tmp_path):
    x = te.placeholder((te.var("n"),))

    def chosen(which, i):
        value = te.const(0.0)
        for position, (function, _) in enumerate(FUNCTIONS):
            value = te.if_then_else(which == position, function(x[i]).astype("float32"), value)
        return value

    kernel = tenloom.kernel([x, te.compute((len(FUNCTIONS), *x.shape), chosen)], NEON)
    assert ".4s" in kernel.get_source("asm")
    values = np.concatenate([edge_values("float32"), np.linspace(-9, 9, 58, dtype="float32")])
    results = on_arm(kernel, tmp_path)(values, poisoned((len(FUNCTIONS), len(values))))
    with np.errstate(all="ignore"):
        for result, (_, right) in zip(results, FUNCTIONS, strict=True):
            np.testing.assert_allclose(result, right(values.astype("float64")).astype("float32"), rtol=3e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int8", "int16"])
@pytest.mark.parametrize("width", [3, 8])
def test_a_masked_tail_of_a_sum_reads_nothing_past_the_end(dtype, width):
    data = te.placeholder((2, te.size_var("rows"), width), dtype)
    row, column = te.reduce_axis((0, data.shape[1])), te.reduce_axis((0, width))
    total = te.compute((2,), lambda i: te.sum(data[i, row, column], axis=[row, column]))
    kernel = tenloom.kernel([data, total])
    for rows in range(1, 70):
        values = small_integers(2, rows, width, dtype=dtype)
        kernel(fenced(values), result := poisoned(2, dtype))
        assert_identical(result, values.sum((1, 2), dtype))
