"""Saved models: loading them back, and refusing the wrong files."""

import errno
import struct
from pathlib import Path

import numpy as np
import pytest
from support import run_python
from support.models import assert_outputs, text_model, text_outputs, tokens
from support.programs import NEON, STORED, X86_TARGETS, runs_here

import tenloom
from tenloom import BoundsError, FormatError, TargetError, relay
from tenloom.runtime import module
from tenloom.runtime.program import Program

MAGIC = b"\x89TENLOOM-MODEL\r\n"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "net.tlm"
    text_model().save(path)
    return path.read_bytes()


def test_a_loaded_model_computes_refuses_and_saves_as_before(tmp_path):
    name = 'größe/"x"\n'
    model = text_model(input_name=name)
    model.save(tmp_path / "-a net.tlm")
    loaded = tenloom.load(str(tmp_path / "-a net.tlm"))
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    loaded.save(tmp_path / "again.tlm")
    assert (tmp_path / "again.tlm").read_bytes() == (tmp_path / "-a net.tlm").read_bytes()
    (tmp_path / "-a net.tlm").write_bytes(b"")  # It no longer needs its file.
    assert_outputs(loaded.run({name: tokens(2, 33)}), text_outputs(tokens(2, 33)))
    with pytest.raises(BoundsError, match="the index is 50"):
        loaded.run({name: np.array([[50]])})


def test_a_model_with_no_weights_and_one_with_no_inputs(tmp_path):
    relay.build(-relay.var("x", shape=())).save(tmp_path / "a.tlm")
    relay.build(relay.const([1, 2])).save(tmp_path / "b.tlm")
    assert tenloom.load(tmp_path / "a.tlm").run({"x": np.float32(2)}) == [-2]
    assert tenloom.load(tmp_path / "b.tlm").run({})[0].tolist() == [1, 2]


def test_another_process_loads_it_with_no_compiler_and_no_cached_kernel(stored, tmp_path):
    (tmp_path / "net.tlm").write_bytes(stored)
    script = """
        import sys, numpy as np, tenloom
        print(tenloom.load(sys.argv[1]).run({"ids": np.array([[4, 9]])})[1].tolist())
        print([name for name in ("onnx", "tenloom.relay", "tenloom.topi") if name in sys.modules])
    """
    printed = run_python(script, tmp_path / "net.tlm", PATH="", TENLOOM_CACHE=tmp_path / "cache")
    assert printed == f"{text_outputs(np.array([[4, 9]]))[1].tolist()}\n[]\n"


def with_field(data, offset, layout, value):
    changed = bytearray(data)
    struct.pack_into(layout, changed, len(MAGIC) + offset, value)
    return changed


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a saved Tenloom model"),
        (lambda data: b"\x08\x08\x12\x07pytorch" * 9, "is not a saved Tenloom model"),
        (lambda data: data[:20], "is cut short"),
        (lambda data: data[:-1], "is cut short"),
        (lambda data: data.replace(b"\r\n", b"\n"), "is not a saved Tenloom model"),
        (lambda data: with_field(data, 0, "<I", 0), "is damaged"),
        (lambda data: with_field(data, 0, "<I", 99), "has format 99.*Upgrade"),
        (lambda data: with_field(data, 24, "<Q", 2**64 - 1), "is cut short"),
        (lambda data: data[:-300] + bytes(300), "is damaged"),
    ],
)
def test_damaged_and_foreign_files(stored, tmp_path, damage, message):
    (tmp_path / "net.tlm").write_bytes(damage(stored))
    with pytest.raises(FormatError, match=rf"net.tlm {message}"):
        tenloom.load(tmp_path / "net.tlm")


def test_no_flipped_bit_and_no_cut_goes_unnoticed(stored, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "net.tlm"
    for position in [*range(64), *random.integers(64, len(stored), 100)]:
        flipped = bytearray(stored)
        flipped[position] ^= 1 << random.integers(8)
        for content in (flipped, stored[:position]):
            path.write_bytes(content)
            with pytest.raises(FormatError):
                tenloom.load(path)


def test_a_failed_save_leaves_the_old_file_whole(stored, tmp_path, monkeypatch):
    path = tmp_path / "net.tlm"
    path.write_bytes(stored)
    model = tenloom.load(path)

    def fill_the_disk(program, stream):
        stream.write(MAGIC)
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(FileNotFoundError, match=r"absent.+net\.tlm"):
        model.save(tmp_path / "absent" / "net.tlm")
    monkeypatch.setattr(Program, "write", fill_the_disk)
    with pytest.raises(OSError, match="No space left"):
        model.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [stored]


def test_a_model_for_another_architecture_is_saved_but_never_run(tmp_path):
    model = text_model(X86_TARGETS["sse2"] if runs_here(NEON) else NEON)
    with pytest.raises(TargetError, match="cannot run here: it is built for"):
        model.run({"ids": tokens(1, 1)})
    model.save(tmp_path / "net.tlm")
    with pytest.raises(TargetError, match=r"net.tlm cannot run here: it is built for [\w-]+, and this machine"):
        tenloom.load(tmp_path / "net.tlm")


def test_a_cpu_that_lacks_features_is_told_which(tmp_path, monkeypatch):
    text_model(X86_TARGETS["avx512"]).save(tmp_path / "net.tlm")
    older = tenloom.Target(X86_TARGETS["avx2"]).machine
    monkeypatch.setattr(module, "host", lambda: older)
    with pytest.raises(TargetError, match=r"it needs avx512bw, .*avx512vl, which this CPU lacks\. Compile it again"):
        tenloom.load(tmp_path / "net.tlm")


def test_format_1_still_loads():
    """The sample is `text_model` for a baseline x86-64 CPU. Never make it again: it stands for what users keep."""
    sample = Path(__file__).with_name("format_1.tlm")
    if not runs_here(STORED):
        with pytest.raises(TargetError, match="built for x86_64"):
            tenloom.load(sample)
        return
    model = tenloom.load(sample)
    assert_outputs(model.run({"ids": tokens(3, 401)}), text_outputs(tokens(3, 401)))
    assert model.profile({"ids": tokens(1, 1)}, runs=1)[0].name == "embed ids"
    with pytest.raises(BoundsError, match="the index is 50 and the extent is 50"):
        model.run({"ids": np.array([[50]])})
