"""Models exported as shared libraries, and run by C programs."""

import ctypes
import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import needs_program
from support.libraries import assert_wrote, c_runner, link
from support.models import assert_outputs, text_model, text_outputs, tokens
from support.programs import NEON, X86_TARGETS, runs_here

import tenloom
from tenloom import ArgumentError, TenloomError, relay, te

HERE = Path(__file__).parent
BAD_ARGUMENT, OUT_OF_BOUNDS, WRONG_CPU = 1, 2, 4


@pytest.fixture(scope="module")
def model():
    return text_model()


@pytest.fixture(scope="module")
def run_in_c(model, tmp_path_factory):
    return c_runner(model, tmp_path_factory.mktemp("library"))


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 1031), (2, 0), (0, 5)])
def test_a_c_program_runs_every_size(run_in_c, shape):
    assert_wrote(run_in_c(tokens(*shape)), text_outputs(tokens(*shape)))


def test_a_c_program_is_told_what_went_wrong(run_in_c):
    done = run_in_c(np.array([[3, 77]]))
    assert done.returncode == OUT_OF_BOUNDS
    assert b"embed ids" in done.stderr and b"take" in done.stderr and b"77" in done.stderr
    done = run_in_c(np.array([3]))
    assert (done.returncode, done.stderr) == (BAD_ARGUMENT, b"ids has the rank 1, but must have 2\n")


def test_two_models_share_a_process_its_threads_and_a_fork(tmp_path):
    needs_program("cc")
    text_model("llvm -num-cores=3").export_library(tmp_path / "first.so")
    text_model(scale=2).export_library(tmp_path / "libother.so", name="second")
    (tmp_path / "libother.h").rename(tmp_path / "second.h")
    subprocess.run([link(tmp_path, HERE / "two_models.c", "first.so", "libother.so")], check=True, timeout=120)


def test_only_its_own_functions_are_exported_and_python_loads_it(model, tmp_path):
    path = tmp_path / "-3 größer.so"
    model.export_library(path, cc=needs_program("cc"))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["-3 größer.h", "-3 größer.so"]
    listed = subprocess.check_output([needs_program("nm"), "-D", "--defined-only", "-j", path], text=True)
    assert listed.split() == [
        f"model__3_gr__er_{each}"
        for each in ("close", "error", "limit_threads", "open", "reset", "run", "set_threads", "shapes", "step")
    ]
    assert_outputs(tenloom.load(path).run({"ids": tokens(2, 9)}), text_outputs(tokens(2, 9)))


def test_an_archive_needs_no_compiler_and_links_into_a_program(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        model.export_library(tmp_path / "net.tar")
    assert_outputs(tenloom.load(tmp_path / "net.tar").run({"ids": tokens(2, 9)}), text_outputs(tokens(2, 9)))
    with tarfile.open(tmp_path / "net.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    sources = [HERE / "run_model.c", *tmp_path.glob("*.[co]")]
    subprocess.run([needs_program("gcc"), "-I.", *sources, "-pthread", "-lm", "-static"], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "a.out", "2", "2", "9"], input=tokens(2, 9).tobytes(), capture_output=True)
    assert_wrote(done, text_outputs(tokens(2, 9)))


def test_the_manuals_program(tmp_path):
    page = (HERE.parents[1] / "docs" / "models.md").read_text()
    (tmp_path / "main.c").write_text(page.partition("```c\n")[2].partition("```")[0])
    scores = relay.matmul(relay.var("x", shape=(te.size_var("batch"), 64)), relay.const(np.ones((64, 10))))
    relay.build(relay.nn.softmax(scores)).export_library(tmp_path / "net.so", cc=needs_program("cc"))
    assert subprocess.check_output([link(tmp_path, tmp_path / "main.c", "net.so")]) == b"0.1\n"


def test_names_stay_data(tmp_path):
    name = 'a/b*/ "q" \\ ??/ %s%n ${NAME} größe\n#error'
    run = c_runner(text_model(input_name=name), tmp_path)
    assert f"the layer embed {name} (".encode() in run(np.array([[99]])).stderr
    source = tmp_path / "names.cpp"
    source.write_text('#include <cstdio>\n#include "net.h"\nint main() { fputs(net_inputs[0].name, stdout); }\n')
    assert subprocess.check_output([link(tmp_path, source, "net.so", compiler="g++")]) == name.encode()


def test_scalars_and_narrow_floats(tmp_path):
    flag, x = relay.var("flag", shape=(), dtype="bool"), relay.var("x", shape=(37,), dtype="float64")
    chosen = relay.If(flag, x, -x)
    outputs = relay.Tuple([chosen.astype("float16"), chosen.astype("bfloat16"), x.astype("float16")])
    run = c_runner(relay.build(relay.Function([flag, x], outputs)), tmp_path)
    data = np.arange(1, 38, dtype="float64")
    assert_wrote(run(np.array(False), data), [(-data).astype("float16"), (-data).astype("bfloat16"), data.astype("f2")])


def test_an_older_cpu_is_told_what_it_lacks(tmp_path):
    if not runs_here(X86_TARGETS["sse2"]):
        pytest.skip("the libraries of the emulated machine are this machine's")
    run, qemu = c_runner(text_model(X86_TARGETS["avx2"]), tmp_path), needs_program("qemu-x86_64")
    done = run(tokens(1, 3), emulator=[qemu, "-cpu", "Nehalem"])
    assert done.returncode == WRONG_CPU
    assert done.stderr == b"this model needs avx, avx2, bmi, bmi2, f16c, fma, which this CPU lacks\n"


def test_a_library_for_arm(tmp_path):
    model = text_model(f"{NEON} -mattr=+dotprod")
    qemu = [needs_program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    run = c_runner(model, tmp_path, "aarch64-linux-gnu-gcc")
    assert_wrote(run(tokens(2, 301), emulator=[*qemu, "max"]), text_outputs(tokens(2, 301)))
    done = run(tokens(1, 3), emulator=[*qemu, "cortex-a53"])
    assert (done.returncode, done.stderr) == (WRONG_CPU, b"this model needs dotprod, which this CPU lacks\n")


def test_a_failed_export_says_why_and_keeps_the_old_files(model, tmp_path, monkeypatch):
    path = tmp_path / "net.so"
    model.export_library(path, cc=needs_program("cc"))
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(TenloomError, match=r"linking .*net.so failed"):
        model.export_library(path, name="other", cc=shlex.join([sys.executable, "-c", "raise SystemExit(1)"]))
    with pytest.raises(TenloomError, match="absent-cc was not found"):
        model.export_library(path, cc="absent-cc")
    for name in ("a b", "1st", "tenloom_model", "größe", ""):
        with pytest.raises(ArgumentError, match="cannot begin the names of C functions"):
            model.export_library(path, name=name)
    with pytest.raises(ArgumentError, match=r"End it with \.so"):
        model.export_library(tmp_path / "net.h")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_a_header_that_someone_wrote_is_never_replaced(model, tmp_path):
    needs_program("cc")
    (tmp_path / "net.h").write_text("int mine;")
    with pytest.raises(TenloomError, match="Tenloom did not write it"):
        model.export_library(tmp_path / "net.so")
    model.export_library(tmp_path / "net.so", header=False)
    assert (tmp_path / "net.h").read_text() == "int mine;"
    assert ctypes.CDLL(os.fspath(tmp_path / "net.so")).net_run


def test_a_layer_that_calls_python_runs_but_is_not_exported(tmp_path):
    @tenloom.register_func("tests.library.halve")
    def halve(source, result):
        if not source.numpy().any():
            raise KeyError("all zeros")
        result.copyfrom(source.numpy() / 2)

    def compute(data):
        call = tenloom.tir.call_packed
        return te.extern(data.shape, [data], lambda ins, outs: call("tests.library.halve", ins[0], outs[0]))

    model = relay.build(relay.Operator("halve", compute)(relay.var("x", shape=(2,))))
    assert model.run({"x": np.float32([2, 6])})[0].tolist() == [1, 3]
    with pytest.raises(KeyError, match="all zeros"):
        model.run({"x": np.zeros(2, "float32")})
    with pytest.raises(TenloomError, match=r"\(halve\) calls Python"):
        model.export_library(tmp_path / "net.so")
