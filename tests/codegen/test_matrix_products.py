"""Arm's `smmla` and `bfmmla` under QEMU, and sums of bfloat16 pairs on every machine, against NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest
from support import needs_program
from support.from_c import c_program
from support.programs import matmul, runs_here
from support.values import fenced, poisoned

import tenloom
from tenloom import relay, te, topi
from tenloom.base.precision import Precision
from tenloom.interp import interpret
from tenloom.model.compiler import Compilation
from tenloom.te.narrow.bfloat16 import in_bfloat16
from tenloom.te.narrow.products import Product

NEOVERSE = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1"
RANDOM = np.random.default_rng(0)


def emulated(module, folder):
    return c_program(module, folder, "aarch64-linux-gnu-gcc", [needs_program("qemu-aarch64"), "-cpu", "max"])


def bytes_of(shape, dtype="int8"):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype("float64")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-6 * np.abs(expected[np.isfinite(expected)]).max())


def main_loop(module):
    """The instructions of the innermost loop that has the most products of matrices."""
    bodies = re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)*?)\t(?:b\.|cb).*\1\n", module.get_source("asm"))
    return re.findall(r"(?m)^\t(\w+)\t(.*)", max((body for _, body in bodies), key=lambda body: body.count("mmla")))


def run_layer(graph, data, folder, precision="highest"):
    """Runs a model's one kernel, with its weights packed as the model packs them."""
    function = graph.with_attr("precision", Precision(precision))
    compilation = Compilation(function, tenloom.Target(NEOVERSE).machine)
    ([kernel], [call]) = compilation.kernels, compilation.host.calls
    scheduled, operands = kernel.function()
    arrays = [getattr(each.storage.source, "_array", data) for each in call.inputs]
    packed = [np.ascontiguousarray(packing.view(arrays[at]) if packing else arrays[at]) for at, packing in operands]
    module, result = tenloom.build(scheduled, target=NEOVERSE, name="kernel"), kernel.outputs[0]
    return module, emulated(module, folder)(*packed, poisoned(tuple(map(int, result.shape)), result.dtype))


@pytest.mark.parametrize(
    ("equation", "sizes", "dtype"),
    [
        ("ik,jk->ij", {"i": 53, "j": 37, "k": 260}, "int8"),
        ("bik,bkj->bij", {"b": 2, "i": 13, "j": 22, "k": 47}, "uint8"),
        ("ilk,ljk->ij", {"i": 50, "j": 16, "k": 12, "l": 3}, "int8"),
    ],
)
def test_an_einsum_of_bytes(equation, sizes, dtype, tmp_path):
    left, right, result = ([sizes[letter] for letter in term] for term in re.split(",|->", equation))
    tensors = te.placeholder(left, dtype), te.placeholder(right, "int8")
    kernel = tenloom.kernel([*tensors, topi.einsum(equation, *(each.astype("int32") for each in tensors))], NEOVERSE)
    assert "smmla" in kernel.get_source("asm")
    a, b = bytes_of(left, dtype), bytes_of(right)
    actual = emulated(kernel, tmp_path)(a, b, poisoned(result, "int32"))
    np.testing.assert_array_equal(actual, np.einsum(equation, a, b, dtype="int32"))


def test_symbolic_sizes(tmp_path):
    rows, depth = te.size_var("rows"), te.size_var("depth")
    a, b = te.placeholder((rows, depth), "int8"), te.placeholder((19, depth), "int8")
    kernel = tenloom.kernel([a, b, topi.nn.dense(a, b, out_dtype="int32")], NEOVERSE)
    assert "smmla" in kernel.get_source("asm")
    run = emulated(kernel, tmp_path)
    for count, length in [(1, 1), (2, 9), (3, 16), (5, 45), (17, 131)]:
        x, y = bytes_of((count, length)), bytes_of((19, length))
        np.testing.assert_array_equal(run(x, y, poisoned((count, 19), "int32")), x.astype("int32") @ y.T)


def test_constant_weights_need_no_shuffles(tmp_path):
    x = relay.var("x", shape=(67, 300), dtype="int8")
    data, weights = bytes_of((67, 300)), bytes_of((49, 300))
    graph = relay.Function([x], relay.nn.dense(x, relay.const(weights), out_dtype="int32"))
    module, actual = run_layer(graph, data, tmp_path)
    np.testing.assert_array_equal(actual, data.astype("int32") @ weights.T)
    on_vectors = [name for name, operands in main_loop(module) if operands.startswith("v")]
    assert on_vectors.count("smmla") >= 0.85 * len(on_vectors) > 0


def test_medium_precision_uses_bfmmla(tmp_path):
    x = relay.var("x", shape=(67, 301))
    data, weights = (RANDOM.standard_normal((rows, 301), "float32") for rows in (67, 131))
    graph = relay.Function([x], relay.nn.dense(x, relay.const(weights)))
    module, actual = run_layer(graph, data, tmp_path, "medium")
    assert_close(actual, rounded(data) @ rounded(weights).T)
    on_vectors = [name for name, operands in main_loop(module) if operands.startswith("v")]
    assert on_vectors.count("bfmmla") >= 0.85 * len(on_vectors) > 0
    assert "bfmmla" not in tenloom.kernel(matmul(67, 131, 301), NEOVERSE, precision="high").get_source("asm")


@pytest.mark.parametrize("cpu", ["znver4", "haswell", "neoverse-v1", "interpreter"])
def test_pairs_of_bfloat16(cpu, tmp_path):
    """Zeros stay, and NaN and infinity reach only their own row and column."""
    rows, columns, depth = (7, 5, 11) if cpu == "interpreter" else (55, 37, 301)
    a, b, c = matmul(rows, columns, depth)
    args = [a, b, in_bfloat16(Product.of(c.op), c.op.reduce_axis[0])]
    x, y = RANDOM.standard_normal((rows, depth), "float32"), RANDOM.standard_normal((depth, columns), "float32")
    x[1], x[2, -1], y[3, 2], x[4] = 0, np.nan, np.inf, x[4] * 1e-3
    result = poisoned((rows, columns), "float32")
    if cpu == "interpreter":
        interpret(te.create_prim_func(args), x, y, result)
    elif cpu == "neoverse-v1":
        result = emulated(kernel := tenloom.kernel(args, NEOVERSE), tmp_path)(x, y, result)
        assert "bfmmla" in kernel.get_source("asm")
    else:
        kernel = tenloom.kernel(args, target := f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}")
        assert ("vdpbf16ps" in kernel.get_source("asm")) == (cpu == "znver4")
        (kernel if runs_here(target) else tenloom.kernel(args))(fenced(x), fenced(y), result := fenced(result))
    with np.errstate(invalid="ignore"):
        assert_close(result, (rounded(x)[:, :, None] * rounded(y)).sum(1))
    assert not result[1, :2].any()
