"""Kernels for the `c` target: what their arithmetic means, how they are called, and what is refused."""

import shlex
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from support import operators
from support.boards import emulated, host
from support.needs import needs_program
from support.programs import run_elementwise
from support.values import DTYPES, FLOATS, assert_identical, edge_values, every_pair, poisoned

import tenloom
from tenloom import te, tir, topi
from tenloom.topi.qnn.fixed_point import scaled
from tenloom.topi.testing import conv2d_nchw_python

pytestmark = pytest.mark.usefixtures("strict_compiler")


def built(*args, target="c", name="f"):
    return tenloom.build(te.create_schedule(args[-1].op), list(args), target, name=name)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", *FLOATS])
def test_operators_and_casts(dtype):
    table = operators.operators(dtype)
    table |= {to: (lambda a, b, to=to: a.astype(to), lambda a, b, to=to: operators.cast(a, to)) for to in DTYPES}
    table["compared comparisons"] = lambda a, b: (~(a < b)).equal(b < a), lambda a, b: ~(a < b) == (b < a)
    arrays = every_pair(edge_values(dtype))
    results = run_elementwise({name: ours for name, (ours, _) in table.items()}, *arrays, target="c")
    with np.errstate(all="ignore"):
        for name, (_, right) in table.items():
            assert_identical(results[name], right(*arrays), name, arrays)


def test_half_precision_rounds_once_at_every_boundary():
    halves = np.arange(0x7C01, dtype="uint16").view("float16").astype("float64")
    middles = (halves[1:-1] + halves[:-2]) / 2
    wide = np.concatenate([halves, [65519.99, 65520], *(middles * (1 + step) for step in (0, 1e-12, -1e-12))])
    functions = {"direct": lambda a: a.astype("float16"), "twice": lambda a: a.astype("float32").astype("float16")}
    results = run_elementwise({**functions, "back": lambda a: a.astype("float16").astype("float32")}, -wide, target="c")
    with np.errstate(over="ignore"):
        assert_identical(results["direct"], (-wide).astype("float16"), "direct", [wide])
        assert_identical(results["twice"], (-wide).astype("float32").astype("float16"), "twice", [wide])
        assert_identical(results["back"], (-wide).astype("float16").astype("float32"), "back", [wide])


def test_narrow_arithmetic_keeps_its_meaning_where_guards_are_dropped():
    def wide(a):
        return a.astype("int32")

    functions = {
        "floor": lambda a, b: (wide(a) // 7) + (wide(a) % 7) + (wide(b) // (wide(b) + 1)),
        "shifts": lambda a, b: (wide(a) << (wide(b) & 15)) + (wide(a) >> (wide(b) & 31)) + (wide(b) << (wide(b) & 31)),
        "wraps": lambda a, b: wide(a) * 2**24 * wide(b) - wide(a) * 2**24,
        "decided": lambda a, b: (wide(b) >= 0).astype("int32") + (wide(a) > 127).astype("int32"),
        "rounds": lambda a, b: ((wide(a) + 1) >> 1) + -100,
    }
    a, b = (each.reshape(-1) for each in np.meshgrid(np.arange(-128, 128, 5), np.arange(0, 256, 3)))
    arrays = a.astype("int8"), b.astype("uint8")
    for name, result in run_elementwise(functions, *arrays, target="c").items():
        np.testing.assert_array_equal(result, functions[name](*arrays), name)


def test_requantizing_instructions_agree_with_the_definition_at_the_extremes():
    rng, x = np.random.default_rng(0), te.placeholder((600,), "int32", "x")
    cases = [(2**30, -1, "int8", (-128, 127)), (2**31 - 1, -23, "uint8", (9, 255)), (123456789, -9, "int16", None)]
    outputs = [topi.qnn.requantize(x, m, shift, "double", 9, dtype, limits, True) for m, shift, dtype, limits in cases]
    values = (rng.integers(-(2**31), 2**31, 600) >> rng.integers(0, 32, 600)).astype("int32")
    values[:2] = -(2**31), 2**31 - 1
    module = tenloom.kernel([x, *outputs], "cortex-m4")
    assert all(word in module.get_source() for word in ("smmlar", "ssat", "usat"))
    for (m, shift, dtype, limits), result in zip(cases, emulated().run(module, [values]).outputs, strict=True):
        exact = scaled(values, m, np.int32(shift), "double", True) + 9
        np.testing.assert_array_equal(result, exact.clip(*limits or (-(2**15), 2**15 - 1)).astype(dtype))


def test_quantizing_floats_rounds_to_even_and_saturates_with_or_without_the_fpu():
    values = np.array([*np.arange(-140, 140, 0.25), np.nan, np.inf, -np.inf, 3e9, -3e9, 0.49999997], "float32")
    x = te.placeholder(values.shape, name="x")
    module = tenloom.kernel([x, topi.qnn.quantize(x, 1.0, "even", -7, "int8", (-100, 127))], "cortex-m4")
    assert "vcvtr" in module.get_source()
    expected = np.nan_to_num((np.rint(values) - 7).clip(-100, 127)).astype("int8")
    module(values, here := poisoned(values.shape, "int8"))
    np.testing.assert_array_equal([here, emulated().run(module, [values]).outputs[0]], [expected, expected])


def test_a_convolution_uses_the_dual_multiply_and_is_exact_either_way():
    rng, layout, order = np.random.default_rng(1), "NHWC", (0, 2, 3, 1)
    data, weights = (rng.integers(-128, 128, shape, "int8") for shape in ((1, 9, 10, 7), (5, 9, 3, 3)))
    x, w = te.placeholder(data.transpose(order).shape, "int8", "x"), te.placeholder(weights.shape, "int8", "w")
    module = tenloom.kernel([x, w, topi.nn.conv(x, w, 2, 1, 1, 1, layout, "OIHW", "int32")], "cortex-m4")
    assert "tl_arm_smlad(" in module.get_source()
    expected = conv2d_nchw_python(data.astype("int32"), weights.astype("int32"), 2, 1).transpose(order)
    for board in emulated(), host(sanitize=True):
        np.testing.assert_array_equal(board.run(module, [data.transpose(order), weights]).outputs[0], expected)


def test_symbolic_sizes_are_arguments_and_are_checked():
    n, by = te.var("n"), te.var("by", "float32")
    a = te.placeholder((n, 3), name="a")
    module = built(a, by, te.compute((n, 3), lambda i, j: te.exp(a[i, j]) * by, "b"), name="scale")
    assert "int32_t scale_run(const float* a, float by, float* b, int32_t n);" in module.sources.files["scale.h"]
    tenloom.check(module)
    with pytest.raises(tenloom.ArgumentError, match="dimension 0 of b is 5, but must be n = 4"):
        module(np.ones((4, 3), "float32"), 2.0, np.ones((5, 3), "float32"))


def test_an_index_from_data_is_checked():
    table, at = te.placeholder((5,), name="table"), te.placeholder((3,), "int32", "at")
    module = built(table, at, te.compute((3,), lambda i: table[at[i]]))
    assert "1 if " in module.sources.files["f.h"]
    with pytest.raises(tenloom.BoundsError, match=r"(?s)table.*out of range"):
        module(np.ones(5, "float32"), np.array([0, 5, 1], "int32"), poisoned((3,), "float32"))


def test_threads_take_turns_at_the_arena():
    a = te.placeholder((50_000,), "int32", "a")
    doubled = te.compute(a.shape, lambda i: a[i] * 2)
    module = built(a, te.compute(a.shape, lambda i: doubled[49_999 - i] + 1))
    assert module.sources.arena_bytes == 200_000
    wrong = []

    def work(value):
        data, out = np.full(50_000, value, "int32"), np.empty(50_000, "int32")
        for _ in range(200):
            module(data, out)
            wrong.extend(out[out != 2 * value + 1][:1])

    threads = [threading.Thread(target=work, args=[value]) for value in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert wrong == []


def test_any_name_is_harmless():
    names = ["int", "class", "NAN", "*/ x /*", "??/", "π", "expf", "TL_UNROLL", "compute", "status", "f_run", "y", "y"]
    inputs = [te.placeholder((3,), name=name) for name in [*names, "F_ARENA_BYTES", "a\\", "f_arena"]]
    module = built(*inputs, te.compute((3,), lambda y: te.exp(sum(each[y] for each in inputs)), "1"))
    tenloom.check(module)


def test_a_call_of_a_c_function_is_declared():
    a = te.placeholder((4,), "int32", "a")
    module = built(a, te.compute((4,), lambda i: tir.call_pure_extern("int32", "toupper", a[i])))
    module(np.frombuffer(b"ab1z", "uint8").astype("int32"), out := poisoned((4,), "int32"))
    assert bytes(out.astype("uint8")) == b"AB1Z"
    missing = built(a, te.compute((4,), lambda i: tir.call_pure_extern("int32", "nobody_has_this", a[i])))
    with pytest.raises(tenloom.ProgramError, match="no native function 'nobody_has_this'"):
        missing(out, out.copy())


@pytest.mark.parametrize("suffix", [".so", ".tar"])
def test_an_exported_library_loads_back(tmp_path, suffix):
    a = te.placeholder((3,), name="a")
    built(a, a + 1.0, name="more").export_library(tmp_path / f"lib{suffix}")
    tenloom.load_module(tmp_path / f"lib{suffix}")["more"](np.ones(3, "float32"), out := poisoned((3,), "float32"))
    np.testing.assert_array_equal(out, [2, 2, 2])


def test_the_stored_format_still_loads():
    (artifact,) = tenloom.runtime.artifact.find_artifacts((Path(__file__).parent / "format_3.tar").read_bytes(), "it")
    assert [str(port) for port in artifact.c[0].ports] == ["a: float32[3]", "b: float32[3]"]
    assert "more_run" in artifact.c[0].files["more.h"]


def test_the_header_is_also_cpp(tmp_path):
    a = te.placeholder((3,), name="new")
    built(a, a + 1.0).sources.write(tmp_path)
    subprocess.run(
        [needs_program("g++"), *shlex.split("-fsyntax-only -Wall -Werror -x c++ f.h")], cwd=tmp_path, check=True
    )


def test_writing_needs_no_compiler_and_running_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    a = te.placeholder((3,), name="a")
    module = built(a, a + 1.0)
    assert "a[" in module.get_source("c")
    with pytest.raises(tenloom.TargetError, match=r"(?s)no-such-compiler was not found.*apt-get install gcc"):
        module(np.ones(3, "float32"), np.ones(3, "float32"))


def test_what_c_cannot_do_is_refused():
    a = te.placeholder((te.var("n"),), name="a")
    with pytest.raises(tenloom.TargetError, match=r"(?s)has no constant bound.*allocates nothing"):
        built(a, (a + 1.0) * 2.0)
    with pytest.raises(tenloom.TargetError, match="C code cannot hold a call of python"):
        built(a, te.extern((1,), [a], lambda ins, outs: tir.call_packed("python", ins[0], outs[0])))
    schedule = te.create_schedule((b := a + 1.0).op)
    schedule[b].bind(b.op.axis[0], te.thread_axis("blockIdx.x"))
    with pytest.raises(tenloom.TargetError, match="which C does not have"):
        tenloom.build(schedule, [a, b], "c")
    with pytest.raises(tenloom.TargetError, match=r"(?s)unknown CPU for C 'cortex-m44'.*cortex-m4"):
        built(a, b, target="cortex-m44")
    with pytest.raises(tenloom.TargetError, match="has no C"):
        built(a, b, target="llvm").sources  # noqa: B018
