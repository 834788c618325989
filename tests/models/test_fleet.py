"""Models with builds for several CPUs."""

import subprocess

import numpy as np
import onnx
import pytest
from support import needs_program
from support.libraries import assert_wrote, c_runner
from support.models import assert_outputs, onnx_model, text_model, text_outputs, tokens
from support.programs import NEON, SYSTEM

import tenloom
from tenloom import FormatError, TargetError, TenloomError
from tenloom.runtime import fleet, module

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.integers(-3, 4, (300, 500)), "scale": RANDOM.integers(1, 3, 500), "first": np.arange(500)}
WEIGHTS = {name: array.astype("float32") for name, array in WEIGHTS.items()}
X = RANDOM.integers(-3, 4, (7, 300)).astype("float32")
Y = X @ WEIGHTS["w"] * WEIGHTS["scale"]


def x86(*cpus):
    return [f"llvm -mtriple=x86_64-{SYSTEM} -mcpu={cpu}" for cpu in cpus]


def accumulator():
    """Its scale is folded into its weights, by each build for itself."""
    nodes = [("MatMul", "x w", "product"), ("Mul", "product scale", "y"), ("Add", "y past", "present")]
    weights = {name: WEIGHTS[name] for name in ("w", "scale")}
    return onnx_model(nodes, {"x": [7, 300], "past": [7, 500]}, ["y", "present"], weights)


def pretend(patch, target):
    for each in (fleet, module):
        patch.setattr(each, "host", lambda: tenloom.Target(target).machine)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, targets = tmp_path_factory.mktemp("fleet") / "net.tlm", x86("haswell", "skx", "nehalem", "znver2", "haswell")
    tenloom.compile(accumulator(), target=[*targets, NEON], state={"past": "present"}).save(path)
    return path


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("here", "expected"),
    [("znver4", "skx"), ("alderlake", "haswell"), ("znver3", "znver2"), ("ivybridge", "nehalem")],
)
def test_loading_picks_the_best_build_that_runs(saved, monkeypatch, here, expected, mmap):
    real = tenloom.Target("llvm").machine
    pretend(monkeypatch, *x86(here))
    model = tenloom.load(saved, mmap=mmap)
    assert model.cpus[0] == expected and len(model.cpus) == 5
    if real.features >= set(model._program.entry.features):
        session = model.session()
        assert_outputs([*session.run({"x": X}), *session.run({"x": X}), session.state["past"]], [Y, Y, 2 * Y])


def test_other_architectures_and_older_cpus(saved, monkeypatch):
    pretend(monkeypatch, f"{NEON} -mcpu=neoverse-n1")
    assert tenloom.load(saved).cpus[0] == tenloom.Target(NEON).mcpu
    pretend(monkeypatch, *x86("core2"))
    with pytest.raises(TargetError, match=r"it needs popcnt, sse4.1, sse4.2, which this CPU lacks"):
        tenloom.load(saved)
    with pytest.raises(TenloomError, match="a library is for one architecture"):
        text_model([*x86("x86-64"), NEON]).export_library(saved.with_suffix(".so"))


def test_weights_that_are_packed_alike_are_stored_once():
    one, alike, unlike = (
        tenloom.compile(accumulator(), target=x86(*cpus))._program.constants.size
        for cpus in (["haswell"], ["haswell", "broadwell"], ["haswell", "nehalem"])
    )
    assert WEIGHTS["w"].nbytes <= one == alike < unlike <= 2 * one


def test_a_loaded_model_holds_only_its_weights_and_saves_them_all(saved, tmp_path):
    (path := tmp_path / "net.tlm").write_bytes(saved.read_bytes())
    model = tenloom.load(path)
    assert np.count_nonzero(model._program.constants.view("float32")) == np.count_nonzero(WEIGHTS["w"])
    model.save(tmp_path / "again.tlm")
    assert (tmp_path / "again.tlm").read_bytes() == saved.read_bytes()
    path.write_bytes(saved.read_bytes()[:-1] + b"?")
    with pytest.raises(FormatError, match="is damaged"):
        tenloom.load(path)
    path.write_bytes(b"")
    assert_outputs(model.run({"x": X}), [Y])
    with pytest.raises(FormatError, match="has changed or gone"):
        model.save(tmp_path / "again.tlm")


def test_defaults_variants_and_checks_follow_the_build_that_runs(tmp_path):
    inputs = {"x": ["n", 500], "y": ["n", 500], "first": [500]}
    network = onnx_model([("Add", "x y", "sum"), ("Add", "sum first", "z")], inputs, ["z"], {"first": WEIGHTS["first"]})
    onnx.save(network, tmp_path / "net.onnx")
    model = tenloom.compile(tmp_path / "net.onnx", {"first": [500]}, [NEON, *x86("x86-64"), "llvm"])
    model.save(tmp_path / "net.tlm")
    assert_outputs(model.run({"x": Y, "y": Y[:1]}), [Y + Y[:1] + WEIGHTS["first"]])
    assert_outputs(tenloom.load(tmp_path / "net.tlm").run({"x": Y, "y": Y}), [2 * Y + WEIGHTS["first"]])
    tenloom.check(model, {"x": Y, "y": Y})


@pytest.mark.parametrize(
    ("targets", "message"), [([], "is empty"), (["llvm", "c"], "only CPUs"), (["llvm", 3], "is not a target")]
)
def test_wrong_lists(targets, message):
    with pytest.raises(TargetError, match=message):
        tenloom.compile(accumulator(), target=targets)


def test_a_c_library_chooses_too(tmp_path):
    """The emulator traps on any instruction that its CPU lacks, and logs those that it runs."""
    model = text_model(x86("nehalem", "haswell", "znver2", "skx", "nehalem -mattr=+bmi"))
    run, qemu = c_runner(model, tmp_path, "x86_64-linux-gnu-gcc"), needs_program("qemu-x86_64")
    for cpu, has_avx2 in ("Nehalem", False), ("max,-avx512f", True):
        emulator = [qemu, "-cpu", cpu, "-d", "in_asm", "-D", tmp_path / "log"]
        assert_wrote(run(tokens(2, 31), emulator=emulator), text_outputs(tokens(2, 31)))
        assert ("vfmadd" in (tmp_path / "log").read_text()) == has_avx2
    done = run(tokens(1, 3), emulator=[qemu, "-cpu", "core2duo"])
    assert done.stderr == b"this model needs popcnt, sse4.1, sse4.2, which this CPU lacks\n"
    assert tenloom.load(tmp_path / "net.so").cpus == model.cpus
    listed = subprocess.check_output(
        [needs_program("nm"), "-D", "--defined-only", "-j", tmp_path / "net.so"], text=True
    )
    assert {name.partition("_")[0] for name in listed.split()} == {"net"}
