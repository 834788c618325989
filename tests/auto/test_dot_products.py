"""Sums of products of narrow integers, on each machine's dot products, against NumPy's int64."""

import re

import numpy as np
import pytest
from fuzzing import integers
from support import needs_program
from support.from_c import c_program
from support.programs import NEON, runs_here
from support.values import edge_values, fenced, poisoned

import tenloom
import tenloom.topi.testing
from tenloom import relay, te, topi
from tenloom.auto.scheduler import schedule_for
from tenloom.interp import interpret
from tenloom.model.compiler import Compilation
from tenloom.te.emit import to_function

X86 = "llvm -mtriple=x86_64-linux-gnu -num-cores=2 -mcpu="
INSTRUCTIONS = {
    "cascadelake": r"vpdpbusd\s.*%zmm",
    "alderlake": r"vpdpbusd\s.*%ymm",
    "skylake-avx512": r"vpmaddwd\s.*%zmm",
    "haswell": r"vpmaddwd\s.*%ymm",
    "sandybridge": r"vpmaddwd\s.*%xmm",
    "x86-64": r"\spmaddwd\s",
}


def extremes(shape, dtype, seed=0):
    """Half are the dtype's ends, whose products in pairs would saturate 16 bits."""
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    ends = random.choice([limits.min, limits.max], shape)
    return np.where(random.random(shape) < 0.5, ends, random.integers(limits.min, limits.max, shape)).astype(dtype)


def product(rows, columns, depth, dtypes=("uint8", "int8"), offsets=(0, 0)):
    a, b = te.placeholder((rows, depth), dtypes[0], "A"), te.placeholder((columns, depth), dtypes[1], "B")
    k = te.reduce_axis((0, depth), "k")

    def element(i, j):
        return te.sum((a[i, k].astype("int32") - offsets[0]) * (b[j, k].astype("int32") - offsets[1]), axis=k)

    return a, b, te.compute((rows, columns), element, "C")


def product_case(rows, columns, depth, dtypes=("uint8", "int8"), offsets=(0, 0)):
    a, b = extremes((rows, depth), dtypes[0]), extremes((columns, depth), dtypes[1], 1)
    return a, b, ((a.astype("int64") - offsets[0]) @ (b.astype("int64") - offsets[1]).T).astype("int32")


def assert_gives(kernel, *arrays):
    kernel(*map(fenced, arrays[:-1]), result := fenced(poisoned(arrays[-1].shape, arrays[-1].dtype.name)))
    np.testing.assert_array_equal(result, arrays[-1])


def uses_dot_products(schedule):
    return "use_dot_products" in str(schedule.trace)


@pytest.mark.parametrize("cpu", INSTRUCTIONS)
def test_each_x86_description(cpu):
    case = 13, 37, 68, ("int8", "int8"), (5, 0)
    kernel = tenloom.kernel(product(*case), X86 + cpu)
    assert re.search(INSTRUCTIONS[cpu], kernel.get_source("asm"))
    assert "maddubs" not in kernel.get_source("asm")
    if runs_here(X86 + cpu):
        assert_gives(kernel, *product_case(*case))


@pytest.mark.parametrize(("cpu", "has_sdot"), [("neoverse-n1", True), ("cortex-a72", False)])
def test_neon(cpu, has_sdot, tmp_path):
    case = 13, 22, 47, ("uint8", "int8"), (3, -2)
    kernel = tenloom.kernel(product(*case), f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}")
    assert ("sdot" in kernel.get_source("asm")) == has_sdot
    run = c_program(kernel, tmp_path, "aarch64-linux-gnu-gcc", [needs_program("qemu-aarch64"), "-cpu", cpu])
    a, b, expected = product_case(*case)
    np.testing.assert_array_equal(run(a, b, poisoned(expected.shape, "int32")), expected)


@pytest.mark.parametrize(
    "case",
    [
        (7, 33, 71, ("uint8", "uint8"), (255, 7)),
        (1, 19, 260, ("int8", "int8")),
        (21, 1, 130, ("int8", "uint8"), (0, 128)),
        (9, 17, 3, ("int8", "int8"), (-128, 0)),
        (6, 18, 9, ("int16", "int16")),  # Its sums wrap.
        (6, 18, 10, ("uint8", "int16"), (1, 1)),
    ],
)
def test_signs_offsets_and_tails(case):
    assert_gives(tenloom.kernel(product(*case)), *product_case(*case))


@pytest.mark.parametrize("seed", range(8))
def test_random_layers(seed):
    integers.run(seed)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_tables_of_bytes(dtype, tmp_path):
    """Every code, and a tail, in the permuting instructions of AVX-512 and of NEON."""
    codes, entries = np.arange(64 * 5 + 7).astype(dtype), extremes(256, "int8")
    data, table = te.placeholder(codes.shape, dtype), te.placeholder((256,), "int8")
    args, expected = [data, table, topi.qnn.lookup(data, table)], entries[codes.astype(int) - np.iinfo(dtype).min]
    wide, neon = tenloom.kernel(args, X86 + "skylake-avx512"), tenloom.kernel(args, NEON)
    assert re.search("vperm[it]2d", wide.get_source("asm")) and "tbx" in neon.get_source("asm")
    assert_gives(wide if runs_here(X86 + "skylake-avx512") else tenloom.kernel(args), codes, entries, expected)
    run = c_program(neon, tmp_path, "aarch64-linux-gnu-gcc", [needs_program("qemu-aarch64")])
    np.testing.assert_array_equal(run(codes, entries, poisoned(codes.shape, "int8")), expected)


def test_symbolic_sizes():
    dtypes, offsets = ("int8", "uint8"), (3, 9)
    kernel = tenloom.kernel(product(te.size_var("rows"), 5, te.size_var("depth"), dtypes, offsets))
    for rows, depth in [(1, 1), (3, 0), (9, 6), (2, 131)]:
        assert_gives(kernel, *product_case(rows, 5, depth, dtypes, offsets))


@pytest.mark.parametrize("equation", ["bqd,bdk->bqk", "ikl,lkj->ji"])
def test_einsums_of_converted_tensors(equation):
    sizes = dict(zip("bdijklq", (2, 10, 7, 19, 17, 4, 9), strict=True))
    shapes = [[sizes[letter] for letter in term] for term in equation.split("->")[0].split(",")]
    tensors, arrays = [te.placeholder(each, "int8") for each in shapes], [extremes(each, "int8") for each in shapes]
    args = [*tensors, topi.einsum(equation, *(each.astype("int32") for each in tensors))]
    assert uses_dot_products(tenloom.auto_schedule(args, X86 + "haswell"))
    assert_gives(tenloom.kernel(args), *arrays, np.einsum(equation, *arrays, dtype="int32"))


def convolved(image, weights, groups):
    pairs = zip(np.split(image.astype("int32"), groups, 1), np.split(weights.astype("int32"), groups), strict=True)
    return np.concatenate([topi.testing.conv2d_nchw_python(*pair, 2, 1) for pair in pairs], 1).astype("int32")


@pytest.mark.parametrize(("channels", "groups", "cpu"), [(3, 1, None), (12, 1, "haswell"), (10, 2, None)])
def test_convolutions_with_constant_weights(channels, groups, cpu):
    image, weights = extremes((2, channels, 9, 7), "int8"), extremes((20, channels // groups, 3, 3), "int8", 1)
    data = relay.var("data", shape=image.shape, dtype="int8")
    result = relay.nn.conv2d(data, relay.const(weights), 2, 1, groups=groups, out_dtype="int32")
    model = relay.build(relay.Function([data], result), X86 + cpu if cpu and runs_here(X86 + cpu) else "llvm")
    np.testing.assert_array_equal(model.run({"data": image})[0], convolved(image, weights, groups))


def test_constant_weights_are_prepared_while_compiling():
    data = relay.var("data", shape=(8, 64), dtype="int8")
    graph = relay.Function([data], relay.nn.dense(data, relay.const(extremes((32, 64), "int8")), out_dtype="int32"))
    (kernel,) = Compilation(graph, tenloom.Target(X86 + "cascadelake").machine).kernels
    function, operands = kernel.function()
    assert sorted(each.dtype for each in function.params) == ["int32", "int32", "int32", "int8"]
    assert any(each.packing for each in operands)
    assert sum(bool(stage.op.reduce_axis) for stage in kernel.schedule.stages if hasattr(stage.op, "axis")) == 1


@pytest.mark.parametrize("taken", [("uint8", "int8"), ("int8", "uint8"), ("int8", "int8"), ("int16", "int16")])
def test_the_step_by_hand(taken):
    """Any machine can compute any dot product, and the interpreter, the script and the trace know them."""
    case = 3, 5, 7, ("uint8", "uint8"), (200, 31)
    args = product(*case)
    schedule = te.create_schedule(args[2].op)
    schedule.use_dot_products(args[2], args[2].op.reduce_axis[0], *taken)
    replayed = type(schedule.trace).from_json(schedule.trace.as_json()).apply(te.create_schedule(args[2].op))
    function = tenloom.script.from_source(str(tenloom.lower(replayed, args)))
    assert_gives(tenloom.build(function), *product_case(*case))
    assert_gives(lambda *arrays: interpret(to_function(schedule, args), *arrays), *product_case(*case))


def test_refusals():
    a, b, c = product(3, 5, 8, ("int16", "int8"))
    k, window = c.op.reduce_axis[0], te.reduce_axis((0, 4), "window")
    slid = te.compute((3, 5), lambda i, j: te.sum(a[i, j + window].astype("int32") * b[j, window], axis=window))
    total = te.compute((3,), lambda i: te.sum(a[i, k].astype("int32"), axis=k))
    for tensor, axis, taken, message in [
        (c, k, ("uint8", "int8"), "cannot hold the int16 values of A"),
        (c, k, ("uint8", "uint8"), "No dot product multiplies uint8 by uint8"),
        (c, c.op.axis[0], ("int16", "int16"), "reduction axes of C are: k"),
        (slid, window, ("int16", "int16"), "does not run through one dimension"),
        (total, k, ("int16", "int16"), "not a plain int32 sum of products"),
    ]:
        with pytest.raises(tenloom.ScheduleError, match=message):
            te.create_schedule(tensor.op).use_dot_products(tensor, axis, *taken)
    assert not uses_dot_products(schedule_for([slid], tenloom.Target(X86 + "haswell").machine))


@pytest.mark.parametrize(("dtype", "zero", "limits"), [("uint8", 3, None), ("int8", -128, None), ("uint8", 7, (7, 90))])
def test_quantizing_at_the_edges(dtype, zero, limits):
    values = np.concatenate([edge_values("float32"), np.arange(-300, 300, 0.25, "float32")])
    data = te.placeholder(values.shape)
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = np.nan_to_num(np.clip(np.rint(values) + zero, low, high)).astype(dtype)
    assert_gives(tenloom.kernel([data, topi.qnn.quantize(data, 1.0, "even", zero, dtype, limits)]), values, expected)
