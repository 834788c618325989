"""Whole models as C: their results, their memory, and the files that are exported."""

import json
import re
import subprocess

import numpy as np
import pytest
from fuzzing import c_code
from support.boards import emulated, host
from support.models import onnx_model
from support.needs import needs_program
from support.tflite_models import Builder, Reference, small_keyword_spotter, small_mobilenet, small_resnet
from typer.testing import CliRunner

import tenloom
from tenloom import relay
from tenloom.cli.main import app
from tenloom.micro import BudgetError

pytestmark = pytest.mark.usefixtures("strict_compiler")

STRICT = ["-std=c99", "-pedantic", *c_code.WARNINGS, "-Wshadow", "-Wmissing-prototypes"]


@pytest.fixture(scope="module")
def spotter():
    return tenloom.compile(small_keyword_spotter(), target="cortex-m4")


def expect_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def status_of(folder, *files):
    """Builds some C into a program, and returns its exit status."""
    subprocess.run([needs_program("cc"), *STRICT, *files, "-o", "program", "-lm"], cwd=folder, check=True)
    return subprocess.run([folder / "program"], capture_output=True, check=False).returncode


def residual_block():
    model = Builder()
    x = model.conv(model.input((1, 16, 16, 3), "int8", 0.02, -7), 16, activation="RELU")
    x = model.add(model.conv(model.conv(x, 16, activation="RELU"), 16), x, "RELU")
    return model.finish(model.conv(model.depthwise(x), 8, 1))


@pytest.mark.parametrize("make", [small_resnet, small_keyword_spotter, small_mobilenet])
@pytest.mark.slow
def test_int8_is_exact_under_the_sanitizers_and_on_the_board(make):
    data = make()
    model, reference = tenloom.compile(data, target="cortex-m4"), Reference(data)
    for board in host(sanitize=True, flags=c_code.WARNINGS), emulated(flags=c_code.WARNINGS):
        with board.open(model) as session:
            for inputs in map(reference.random_inputs, range(3)):
                expect_same(session.run(inputs).outputs, reference.run(inputs))


@pytest.mark.parametrize(("dtype", "target"), [("uint8", "cortex-m4"), ("float32", "cortex-m4"), ("int8", "cortex-m0")])
def test_other_dtypes_and_cpus(dtype, target):
    data = small_keyword_spotter(dtype)
    inputs, model = Reference(data).random_inputs(), tenloom.compile(data, target=target)
    assert ("smlad" in model.sources.text) == (dtype == "uint8")
    expect_same(emulated(flags=c_code.WARNINGS).run(model, inputs).outputs, Reference(data).run(inputs))


def test_schedules_save_instructions_and_a_sum_overwrites_its_operand():
    data = residual_block()
    model, inputs = tenloom.compile(data, target="cortex-m4"), Reference(data).random_inputs()
    fast, plain = (emulated().run(each, inputs) for each in (model, model.unscheduled()))
    for run in fast, plain:
        expect_same(run.outputs, Reference(data).run(inputs))
    assert fast.multiply_adds == 256 * 16 * (27 + 144 + 144 + 9 + 8)
    assert fast.count < 2 * fast.multiply_adds < plain.count / 2
    assert 2 * 4096 < model.report.arena == model.report.largest_live_set < 2 * 4096 * 1.15
    assert fast.stack_bytes <= model.report.stack + 16


def test_a_budget_is_met_with_less_scratch_or_refused_with_the_layer_that_peaks():
    data = residual_block()
    model, inputs = tenloom.compile(data, target="cortex-m4"), Reference(data).random_inputs()
    assert model.within(ram=model.report.ram, flash=model.report.flash) is model
    lean = model.within(ram=model.report.ram - 500)
    assert lean.report.ram <= model.report.ram - 500
    expect_same(lean.run(inputs), Reference(data).run(inputs))
    with pytest.raises(BudgetError, match=r"(?s)of RAM, and the budget is 8,192.*peak is at layer 1, t6") as caught:
        tenloom.compile(data, target="c").within(ram=8192)
    assert caught.value.report.arena > 8192
    with pytest.raises(BudgetError, match=r"(?s)of flash, and the budget is 100.*largest is layer 1.*2,496 bytes"):
        model.within(flash=100)
    with pytest.raises(tenloom.ArgumentError, match="ram is '64K'"):
        model.within(ram="64K")


def test_two_models_link_together_and_need_no_library(tmp_path, spotter):
    spotter.export(tmp_path, "first")
    tenloom.compile(small_resnet(), target="c").export(tmp_path, "second")
    tests = "".join(f"int32_t {name}_selftest(void);\n" for name in ("first", "second"))
    main = "int main(void) { return first_selftest() || second_selftest(); }\n"
    (tmp_path / "main.c").write_text(f'#include "first.h"\n#include "second.h"\n{tests}{main}')
    assert status_of(tmp_path, "-DTENLOOM_NO_MAIN", *sorted(tmp_path.glob("*.c"))) == 0

    build = [needs_program("arm-none-eabi-gcc"), *STRICT, "-mcpu=cortex-m4", "-O2", "-c", "first.c"]
    subprocess.run(build, cwd=tmp_path, check=True)
    listed = subprocess.run(["arm-none-eabi-nm", "first.o"], cwd=tmp_path, capture_output=True, text=True, check=True)
    symbols = [tuple(line.split()[-2:]) for line in listed.stdout.splitlines()]
    # Beside code and constants there is the arena, and no other writable or undefined symbol.
    assert sorted(each for each in symbols if each[0] not in "tr") == [("T", "first_run"), ("b", "first_arena")]


@pytest.mark.parametrize("dtype", ["int8", "float32", "float16"])
def test_the_self_test_passes_and_notices_a_wrong_weight(tmp_path, dtype):
    x = relay.var("x", shape=(2, 3), dtype=dtype)
    weights = relay.const(np.array([[1, 2, 3], [4, 5, 6]], dtype))
    sums = relay.nn.dense(x, weights, out_dtype="int32" if dtype == "int8" else dtype)
    relay.build(relay.Function([x], sums), "c").export(tmp_path)
    assert status_of(tmp_path, "model.c", "model_selftest.c") == 0
    text = (tmp_path / "model.c").read_text()
    (tmp_path / "model.c").write_text(re.sub(r"(static const .* = \{\s*)[^,]+", r"\g<1>9", text, count=1))
    assert status_of(tmp_path, "model.c", "model_selftest.c") == 1


def test_the_self_test_passes_at_a_reduced_precision(tmp_path):
    weights = np.random.default_rng(0).standard_normal((259, 300), "float32")
    layer = relay.tanh(relay.nn.dense(relay.var("x", shape=(131, 300)), relay.const(weights)))
    tenloom.compile(layer, target="c", precision="high").export(tmp_path)
    assert status_of(tmp_path, "model.c", "model_selftest.c") == 0


def test_the_self_test_keeps_narrow_indices_in_range(tmp_path):
    table, indices = relay.const(np.float32([[1, 2], [3, 4], [5, 6]])), relay.var("i", shape=(30,), dtype="uint8")
    tenloom.compile(relay.take(table, indices, 0, mode="raise"), target="c").export(tmp_path)
    assert status_of(tmp_path, "model.c", "model_selftest.c") == 0


def test_a_search_keeps_a_value_and_an_index():
    x = np.random.default_rng(0).standard_normal((6, 5), "float32")
    index = relay.argmax(relay.var("x", shape=x.shape), axis=1)
    model = tenloom.compile(relay.one_hot(index, relay.const(1), relay.const(0), 5, -1, "int32"), target="c")
    np.testing.assert_array_equal(model.run({"x": x})[0], np.eye(5)[x.argmax(1)])


def test_branches_faults_and_odd_constants():
    flag, at = relay.var("*/ flag", shape=(), dtype="bool"), relay.var("at", shape=(2,), dtype="int32")
    unused, table = relay.var("int", shape=(0, 2)), np.array([np.nan, -np.inf, 1e-45, -0.0, 3], "float32")
    least = relay.const(np.array([-(2**63), 5]), "int64")
    taken = relay.If(flag, relay.take(relay.const(table), at, axis=0, mode="fast"), at.astype("float32"))
    model = relay.build(relay.Function([flag, at, unused], relay.Tuple([taken, at.astype("int64") + least, at])), "c")

    def run(chosen, *positions):
        return model.run({"*/ flag": np.array(chosen), "at": np.array(positions, "int32"), "int": np.ones((0, 2), "f")})

    assert run(True, 1, 2)[0].tobytes() == table[1:3].tobytes()
    expect_same(run(False, 7, 0), [np.array([7, 0], "f"), np.array([7 - 2**63, 5]), np.array([7, 0], "int32")])
    with pytest.raises(tenloom.BoundsError, match="out of range"):
        run(True, 7, 0)


def test_what_a_model_in_c_cannot_do_is_refused(tmp_path, spotter):
    with pytest.raises(tenloom.TargetError, match=r"(?s)x has the shape \[n, 3\].*shapes="):
        tenloom.compile(onnx_model([("Relu", "x", "y")], {"x": ["n", 3]}, ["y"]), target="c")
    with pytest.raises(tenloom.TargetError, match="export"):
        spotter.save(tmp_path / "model.tlm")
    with pytest.raises(tenloom.ArgumentError, match=r"has the shape \[1, 2, 10, 1\]"):
        spotter.run({spotter.inputs[0].name: np.zeros((1, 2, 10, 1), "int8")})
    for name in "", "9lives", "../up", 'a"b', "a" * 49:
        with pytest.raises(tenloom.ArgumentError, match="cannot begin the names"):
            spotter.export(tmp_path / "out", name)
    with pytest.raises(tenloom.ArgumentError, match="cannot make the folder"):
        spotter.export(tmp_path / "no" / "such")
    assert list(tmp_path.iterdir()) == []


def test_the_header_says_what_the_integers_stand_for(spotter):
    header = spotter.sources.files["model.h"]
    for line in "INPUT0_ELEMENTS 170", "INPUT0_SCALE (0.05f)", "INPUT0_ZERO_POINT (83)", "OUTPUT0_ZERO_POINT (":
        assert f"#define MODEL_{line}" in header


def test_a_view_has_the_schedules_and_the_c(tmp_path, spotter):
    tenloom.view(spotter).save(tmp_path / "page.html")
    assert all(word in (tmp_path / "page.html").read_text() for word in ("tensorize", "tl_arm_smlad"))


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my net.tflite").write_bytes(small_keyword_spotter())

    def command(*words, target="cortex-m4"):
        return CliRunner().invoke(app, ["compile", "my net.tflite", "--target", target, *words])

    result = command("--ram", "4K", "--flash", "1MiB", "--json")
    found = json.loads(result.stdout)
    assert found["files"] == [f"my net_c/my_net{end}" for end in (".c", ".h", "_selftest.c", "_report.txt")]
    sizes = found["bytes"]
    assert sizes["ram"] == sizes["arena"] + 170 + 5 + sizes["stack"]
    assert f"Flash {sizes['constants'] + sizes['code']:>11,} bytes" in (tmp_path / found["files"][3]).read_text()

    refused = command("--flash", "900", "-o", "small", target="c")
    assert (refused.exit_code, "The largest is layer" in refused.stderr) == (1, True)
    assert not (tmp_path / "small").exists()
    wrong = command("--ram", "lots"), command("-o", "net.so"), command("--ram", "4K", target="llvm")
    assert [each.exit_code for each in wrong] == [2, 2, 2]
