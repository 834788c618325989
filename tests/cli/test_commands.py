"""The `tenloom` command: what it prints, what it writes and how it exits."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import needs_package, needs_program
from support.models import assert_outputs, miscompile, onnx_model, small_cnn
from support.programs import NEON, X86_TARGETS, runs_here
from typer.testing import CliRunner

import tenloom
from tenloom.api.rounding import distance
from tenloom.cli import programs
from tenloom.cli.main import COMMANDS, app
from tenloom.cli.networks import NETWORKS
from tenloom.runtime import native
from tenloom.target.machine import thread_count

IMAGE = np.random.default_rng(0).standard_normal((3, 3, 9, 11), "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "net.onnx")
    np.save("image.npy", IMAGE)
    yield
    native.set_thread_count(thread_count())


def command(line, *more, status=0):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def objects(line, *more, status=0):
    """Standard output must be strict JSON and nothing else."""
    lines = command(line, *more, "--json", status=status).stdout.splitlines()
    return [json.loads(each, parse_constant=pytest.fail) for each in lines]


def logits():
    return ReferenceEvaluator(small_cnn()).run(None, {"image": IMAGE})


def test_version_and_help():
    assert command("--version").stdout == f"tenloom {tenloom.__version__}\n"
    for each in COMMANDS:
        assert each.__name__ in command("--help").stdout
        assert "Usage" in command(f"{each.__name__} --help").stdout


def test_compile_checks_and_saves_a_model_that_run_uses():
    printed = command("compile net.onnx").stdout
    assert "input  image: float32[batch, 3, 9, 11]" in printed
    assert "Agrees with" in printed and "Wrote net.tlm" in printed
    assert "float32[3, 5]" in command("run net.tlm -i image.npy -o logits.npy --threads 1").stdout
    assert_outputs([np.load("logits.npy")], logits(), 1e-5)


def test_compile_exports_a_library_for_one_shape():
    needs_program("cc")
    [result] = objects("compile net.onnx -o libnet.so --name net --shape image=3x3x9x11 -i image.npy")
    assert result["files"] == ["libnet.so", "libnet.h"] and result["check"]["passed"]
    assert result["outputs"] == [{"name": "logits", "dtype": "float32", "shape": [3, 5]}]
    assert "net_run" in Path("libnet.h").read_text()
    assert objects("check libnet.so --source net.onnx")[0]["shapes"] == {"image": [3, 3, 9, 11]}


def test_compile_takes_several_targets():
    targets = ["--target", "llvm -mcpu=generic", "--target", "llvm", "--target", NEON]
    [result] = objects("compile net.onnx -i image.npy", *targets)
    assert result["cpus"][0] == tenloom.Target("llvm").machine.cpu and result["check"]["passed"]
    command("run net.tlm -i image.npy -o logits.npy")
    assert_outputs([np.load("logits.npy")], logits(), 1e-5)


def test_compile_says_when_it_has_not_checked():
    foreign = X86_TARGETS["sse2"] if runs_here(NEON) else NEON
    assert "NOT CHECKED: this model cannot run here" in command("compile net.onnx --target", foreign).stdout
    assert "cannot run here" in command("run net.tlm", status=1).stderr
    [result] = objects("compile net.onnx --no-check")
    assert (result["check"], result["unchecked"]) == (None, "--no-check")


def test_compile_fails_if_the_model_refuses_what_the_reference_runs(monkeypatch):
    nodes, inputs = [("Gather", "x at", "y")], {"x": [2], "at": ("int64", [20])}
    onnx.save(onnx_model(nodes, inputs, ["y"]), "lookup.onnx")
    miscompile(monkeypatch, "Gather", lambda x, at: tenloom.relay.take(x, at + at, 0, mode="raise"))
    assert "the model refuses inputs that" in command("compile lookup.onnx", status=3).stderr
    assert not Path("lookup.tlm").exists()


def test_a_wrong_model_is_blamed_and_neither_written_nor_timed(monkeypatch):
    miscompile(monkeypatch, "Tanh", tenloom.relay.sigmoid)
    Path("net.tlm").write_text("old")
    for name in ("compile", "check", "bench"):
        done = command(f"{name} net.onnx", status=3)
        assert "The first layer that differs is squash (Tanh)." in done.stderr and not done.stdout
        assert ".py:" not in done.stderr
    assert Path("net.tlm").read_text() == "old"
    [result] = objects("check net.onnx --against reference --size batch=1", status=3)
    assert (result["passed"], result["first_layer_that_differs"]) == (False, "squash (Tanh)")
    assert objects("check net.onnx --tolerance 100")[0]["errors"]["logits"] > 0.01


def test_a_saved_model_is_checked_against_a_source_that_has_changed():
    command("compile net.onnx --no-check")
    changed = small_cnn()
    changed.graph.node[1].op_type = "Abs"
    onnx.save(changed, "net.onnx")
    assert "No layer differs" in command("check net.tlm --source net.onnx", status=3).stderr


def test_names_stay_data_in_files_and_on_the_terminal():
    odd = "[red]/../\x1b[2J:smile:"
    nodes = [("Add", "a=b file", odd), ("Log", "file", "allow_pickle")]
    onnx.save(onnx_model(nodes, {"a=b": [2], "file": [2]}, [odd, "allow_pickle"]), "odd.onnx")
    np.save("x=1.npy", np.float32([1, 2]))
    np.save("file.npy", np.float32([0, -1]))
    line = "run odd.onnx -i a=b=x=1.npy -i file=file.npy -o out.npz"
    printed = command(line).stdout
    assert r"[red]/../\x1b[2J:smile:" in printed and "\x1b" not in printed
    with np.load("out.npz") as outputs:
        assert outputs[odd].tolist() == [1, 1] and outputs["allow_pickle"][0] == -np.inf
    assert [each["max"] for each in objects(line)[0]["outputs"]] == [1, None]
    assert "say which input file.npy is" in command("run odd.onnx -i file.npy", status=1).stderr
    assert "a .npy holds one" in command("run odd.onnx -o out.npy", status=1).stderr


def test_records_are_applied_and_listed():
    tenloom.tune("net.onnx", shapes={"batch": 2}, trials=4, records="tuning.jsonl")
    done = command("compile net.onnx --shape batch=2 --records tuning.jsonl")
    assert "Agrees with" in done.stdout and "tuning.jsonl" in done.stderr
    assert "absent.jsonl" in command("run net.onnx --records absent.jsonl", status=1).stderr


def test_inputs_come_from_an_archive_or_are_random():
    np.savez("all.npz", image=IMAGE)
    [result] = objects("run net.onnx -i all.npz")
    assert result["outputs"][0]["max"] == pytest.approx(logits()[0].max(), 1e-4) and not result["random_inputs"]
    first, again, other = (objects(f"run net.onnx --size batch=4 --seed {seed}")[0] for seed in (1, 1, 2))
    assert first["outputs"] == again["outputs"] != other["outputs"]
    assert first["random_inputs"] and first["outputs"][0]["shape"] == [4, 5]


def test_profile_gives_each_kernels_time_rate_and_share_of_peak():
    [result] = objects("profile net.onnx --size batch=64 --runs 3")
    first = next(layer for layer in result["layers"] if layer["name"] == "conv1")
    products = 2 * 64 * 8 * 9 * 11 * 27
    assert products <= first["operations"] < 1.1 * products
    assert first["gflops"] == pytest.approx(first["operations"] / first["seconds"] / 1e9)
    assert first["share_of_peak"] == pytest.approx(first["gflops"] / result["peak_gflops"])
    assert result["seconds"] == pytest.approx(sum(layer["seconds"] for layer in result["layers"]))
    lines = command("profile net.onnx --top 1 --runs 1").stdout.splitlines()
    assert lines[2].split()[-3:] == ["GFLOP/s", "of", "peak"] and lines[5].startswith(f"all {len(result['layers'])}")


def test_bench_times_a_model_beside_onnx_runtime_or_alone(monkeypatch):
    needs_package("onnxruntime")
    line = "bench net.onnx --turns 1 --threads 1"
    [result] = objects(line, "--size", "batch=5")
    assert (result["shape"], result["peer"]) == ("image [5, 3, 9, 11]", "ONNX Runtime") and result["error"] < 1e-5
    assert result["ratio"] == pytest.approx(result["peer_seconds"] / result["seconds"])
    command("compile net.onnx --no-check")
    assert "not checked" in command("bench net.tlm --turns 1 --threads 1").stdout
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    [result] = objects(line)
    assert result["peer"] is None and result["ratio"] is None and result["error"] < 1e-5
    assert "needs onnxruntime" in command("bench softmax --shape 3x5 --threads 1", status=1).stderr


@pytest.mark.parametrize(
    ("workload", "shape", "peer"),
    [
        ("matmul", "2:7x19x5t", "NumPy"),
        ("symbolic", "7x19x5", "fixed sizes"),
        ("conv2d", "1x5x9x9:7:k3s2", "ONNX Runtime"),
        ("conv2d", "1x5x9x9:k3", "ONNX Runtime"),
        ("softmax", "3x37", "ONNX Runtime"),
        ("layernorm", "3x37", "ONNX Runtime"),
    ],
)
def test_bench_times_each_family_of_kernels(workload, shape, peer):
    needs_package("onnxruntime")
    [result] = objects(f"bench {workload} --shape {shape} --turns 1 --threads 1")
    assert (result["shape"], result["peer"]) == (shape, peer) and result["error"] < 1e-5 and result["seconds"] > 0


def test_bench_tabulates_kernels_and_refuses_a_wrong_one(monkeypatch):
    printed = command("bench matmul --shape 4x4x4 --shape 5x3x2 --turns 1 --threads 1").stdout
    assert all(text in printed for text in ("4x4x4", "5x3x2", "NumPy", "geometric mean"))
    matmul = programs.matmul
    monkeypatch.setattr(programs, "matmul", lambda *sizes, **options: matmul(*sizes, transposed=True))
    assert "differs from NumPy" in command("bench matmul --shape 4x4x4", status=3).stderr


@pytest.mark.slow
def test_the_main_command_compiles_checks_and_times_a_built_in_network():
    needs_package("onnxruntime")
    [result] = objects("bench resnet18 --turns 1")
    assert result["peer"] == "ONNX Runtime" and 0 < result["error"] < 1e-4


@pytest.mark.parametrize(("name", "millions"), [("resnet18", 11.7), ("resnet50", 25.6), ("mobilenet_v2", 3.5)])
def test_a_built_in_network_is_the_published_one_and_its_output_follows_its_input(name, millions):
    source = NETWORKS[name]()
    assert round(sum(np.prod(each.dims) for each in source.graph.initializer) / 1e6, 1) == millions
    session = needs_package("onnxruntime").InferenceSession(source.SerializeToString())
    images = np.random.default_rng(1).standard_normal((2, 1, 3, 224, 224), "float32")
    first, second = (session.run(None, {"image": image})[0] for image in images)
    assert 0.1 < first.std() < 10 and distance(first, second) > 0.01


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run absent.onnx", 1, "there is no file absent.onnx, and the built-in networks are: resnet18"),
        ("run .", 1, "Permission denied" if os.name == "nt" else "Is a directory"),
        ("run image.npy", 1, "image.npy is not an ONNX model"),
        ("run cut.tlm", 1, "cut.tlm is not a saved Tenloom model"),
        ("run net.onnx -i absent.npy", 1, "absent.npy: No such file"),
        ("run net.onnx -i net.onnx", 1, "net.onnx is not a whole .npy or .npz file"),
        ("run net.onnx -i objects.npy", 1, "objects.npy is not a whole .npy or .npz file of numbers"),
        ("run net.onnx -i imag=image.npy", 1, "there is no input 'imag'"),
        ("run net.onnx -i image.npy -i image=image.npy", 1, "'image' is given twice"),
        ("run net.onnx -i doubles.npy", 1, "input 'image' is float64, but must be float32"),
        ("run net.onnx --size length=3", 1, "no symbolic size 'length'"),
        ("run net.onnx --size batch=999999999999", 1, "Unable to allocate"),
        ("run net.onnx --size batch=999999999999999999", 1, "too large"),
        ("run net.onnx --shape image=1x4x9x11", 1, "the model declares"),
        ("run net.onnx --target cray", 1, "cray"),
        ("compile net.onnx -o absent/net.tlm", 1, "there is no folder absent"),
        ("bench matmull", 1, "no file or workload 'matmull'"),
        ("bench matmul --shape 4x4", 1, "not of the form"),
        ("run net.onnx --shape 1x3", 2, "is not like image=1x3x224x224"),
        ("run net.onnx --size batch=1 -i image.npy", 2, "does not go with --input"),
        ("run net.onnx -o out.txt", 2, "must end in .npz or .npy"),
        ("run cut.tlm --shape batch=1", 2, "is compiled already"),
        ("compile net.onnx -o net.onnx", 2, "must end in .tlm"),
        ("compile net.onnx --cc gcc", 2, "--cc does not apply"),
        ("check net.onnx --source net.onnx", 2, "only then"),
        ("bench matmul --size n=1", 2, "are for models"),
        ("run net.onnx --value image=[1,", 2, "is not like shape=[3,-1]"),
        ("run net.onnx --value image=[[1],[2,3]]", 1, "'image' is not an array"),
        ("run net.onnx --value image=doubles.npy", 1, "has the dtype float64"),
        ("run cut.tlm --value image=1", 2, "is compiled already"),
        ("tune net.onnx", 1, "Give a typical one: --size batch=128."),
        ("tune cut.tlm", 1, "is compiled already"),
        ("tune kernels.py:f", 1, "cannot be called with no arguments"),
        ("tune net.onnx --strategy luck", 2, "it may be: auto"),
        ("tune net.onnx --seconds 0", 2, "must be a positive number"),
    ],
)
def test_bad_input_gets_a_message_and_a_status(line, status, message):
    Path("kernels.py").write_text("def f(n): pass")
    Path("cut.tlm").write_bytes(b"\x89TEN")
    np.save("doubles.npy", IMAGE.astype("float64"))
    np.save("objects.npy", np.array([None]))
    done = command(line, status=status)
    assert message in done.stderr and not done.stdout


@pytest.mark.posix
def test_a_terminal_shows_progress_and_standard_output_stays_clean():
    ours, theirs = os.openpty()
    arguments = [sys.executable, "-m", "tenloom", "check", "net.onnx", "--json"]
    environment = {**os.environ, "TERM": "xterm", "TENLOOM_CACHE": os.path.abspath("cache")}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # This is how a terminal's end is told.
            while piece := os.read(ours, 4096):
                shown += piece
        os.close(ours)
        assert json.loads(process.stdout.read())["passed"]
    assert b"compiling kernels" in shown and process.returncode == 0


def test_an_input_that_decides_a_shape_is_fixed_with_value():
    text = "fold (float[12] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text), "fold.onnx")
    np.save("shape.npy", np.int64([2, 6]))
    np.save("x.npy", np.ones(12, "float32"))
    assert "Agrees" in command("compile fold.onnx -i x=x.npy -i shape=shape.npy").stdout
    [result] = objects("compile fold.onnx --value shape=[3,-1]")
    assert result["outputs"][0]["shape"] == [3, 4] and result["check"]["passed"]
    assert objects("check fold.tlm --source fold.onnx --value shape=[3,-1]")[0]["passed"]
    command("check fold.tlm --source fold.onnx --value shape=shape.npy", status=3)
    assert objects("run fold.onnx --value shape=shape.npy")[0]["outputs"][0]["shape"] == [2, 6]
    assert objects("bench fold.onnx --value shape=[3,-1] --turns 1 --threads 1")[0]["error"] == 0


def test_state_a_seed_and_a_build_without_assumptions():
    text = "g (float[n] x, float[m] k, float[3] s) => (y, t) { y = Mul(x, k)  m = ReduceMax(y)  t = Add(s, m) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text), "g.onnx")
    [result] = objects("compile g.onnx --state s=t --no-assumptions --seed 1")
    assert [each["name"] for each in result["states"]] == ["s"] and list(result["check"]["errors"]) == ["y", "t"]
    assert tenloom.load("g.tlm").run({"x": np.ones(4, "f"), "k": np.ones(1, "f")})[0].shape == (4,)
    assert objects("check g.tlm --source g.onnx")[0]["passed"]
    assert "compiled already" in command("compile g.tlm -o h.tlm --seed 0", status=2).stderr


def test_a_saved_coreml_model_is_checked_at_the_shapes_that_it_was_compiled_for():
    models = needs_package("coremltools").models
    net = models.neural_network.NeuralNetworkBuilder(*([(name, models.datatypes.Array(3, 4, 4))] for name in "xy"))
    net.add_pooling("pool", 1, 1, 1, 1, "MAX", "VALID", "x", "pooled")
    net.add_softmax("softmax", "pooled", "y")
    models.utils.save_spec(net.spec, "net.mlmodel")
    command("compile net.mlmodel --shape x=2x3x4x4")
    assert objects("check net.tlm --source net.mlmodel")[0]["shapes"] == {"x": [2, 3, 4, 4]}


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line():
    Path("torn.jsonl").write_text('{"format":"tenloom.tuning","ver')
    assert command("run net.onnx --records torn.jsonl").stderr.startswith("warning: torn.jsonl, line 1, is skipped")
