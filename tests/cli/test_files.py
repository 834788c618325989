"""What writing a file keeps, and what a damaged or oddly named one gives."""

import io
import os
import threading
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import small_cnn
from support.needs import needs_package, needs_program
from support.programs import vector_add
from typer.testing import CliRunner

import tenloom
from tenloom.base.errors import ArgumentError, FormatError
from tenloom.base.files import read_arrays, replacing
from tenloom.cli.arrays import read_samples
from tenloom.cli.main import app
from tenloom.cli.scripts import from_script
from tenloom.runtime import cache

MINE = "/* My own work. */\n"
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 9, 11), "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "net.onnx")
    np.save("image.npy", IMAGE)


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def write(path, content=b"new"):
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(content)


@pytest.mark.parametrize("name", ["net.c", "net.h", "net_selftest.c", "net_report.txt"])
def test_c_export_writes_nothing_if_one_file_is_not_its_own(name):
    Path("src").mkdir()
    Path("src", name).write_text(MINE)
    model = tenloom.compile("net.onnx", {small_cnn().graph.input[0].name: IMAGE.shape}, "c")
    with pytest.raises(ArgumentError, match=f"{name} exists, and Tenloom did not write it"):
        model.export("src", "net")
    assert os.listdir("src") == [name] and Path("src", name).read_text() == MINE
    Path("src", name).unlink()
    assert model.export("src", "net") == model.export("src", "net")


@pytest.mark.parametrize(
    ("name", "target"),
    [("k.ll", "llvm"), ("k.S", "llvm"), ("k.s", "llvm -mtriple=aarch64-linux-gnu"), ("k.c", "c"), ("k.cl", "opencl")],
)
def test_a_saved_source_replaces_only_a_saved_one(name, target):
    module = tenloom.kernel(vector_add(64), target=target)
    module = (module.imported_modules or [module])[0]
    module.save(name)
    module.save(name)
    Path(name).write_text(MINE)
    with pytest.raises(ArgumentError, match="did not write it"):
        module.save(name)
    assert Path(name).read_text() == MINE


def test_pages_and_records_spare_what_people_wrote():
    assert command("view net.onnx").exit_code == command("view net.onnx").exit_code == 0
    Path("net.html").write_text(MINE)
    assert "did not write it" in command("view net.onnx").output
    assert "did not write it" in command("tune net.onnx --size batch=2 --records net.onnx").output
    assert Path("net.html").read_text() == MINE and onnx.load("net.onnx") == small_cnn()


@pytest.mark.parametrize("mode", [0o600, 0o751])
@pytest.mark.posix
def test_a_link_is_written_through_and_its_target_keeps_its_mode(mode):
    Path("served").mkdir()
    Path("link").symlink_to("served/file")
    write("link", b"old")
    Path("served/file").chmod(mode)
    with replacing(Path("link")) as scratch:
        scratch.write_bytes(b"new")
        assert scratch.stat().st_mode & 0o077 == 0 and Path("link").read_bytes() == b"old"
    assert Path("link").is_symlink() and Path("served/file").read_bytes() == b"new"
    assert Path("served/file").stat().st_mode & 0o777 == mode and os.listdir("served") == ["file"]


@pytest.mark.posix
def test_a_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe")
    writer = threading.Thread(target=write, args=["pipe"])
    writer.start()
    assert Path("pipe").read_bytes() == b"new"
    writer.join()
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("tidy", [lambda: write("other"), lambda: cache.trim(Path(), 1 << 30)])
def test_scratch_files_go_once_they_are_stale(tidy):
    writers = [replacing(Path("entry.kernel")) for _ in range(2)]
    stale, fresh = (each.__enter__() for each in writers)
    for path in stale, fresh, Path(".mine"):
        path.touch()
    for path in stale, ".mine":
        os.utime(path, (0, 0))
    tidy()
    assert not stale.exists() and fresh.exists() and Path(".mine").exists()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_any_damage_to_arrays_is_a_format_error(save):
    save(stream := io.BytesIO(), np.arange(6.0).reshape(2, 3))
    whole, refused = stream.getvalue(), 0
    for at in range(len(whole)):
        for damaged in whole[:at], *(whole[:at] + byte + whole[at + 1 :] for byte in (b" ", b"\xff", b"(")):
            try:
                read_arrays(io.BytesIO(damaged), "x")
            except FormatError:
                refused += 1
    assert refused > len(whole)


def test_an_archive_of_other_files_is_refused():
    with zipfile.ZipFile("other.npz", "w") as archive:
        archive.writestr("image", "text")
    assert "not a whole .npy or .npz" in command("run net.onnx -i other.npz").output


def test_extensions_may_be_in_upper_case():
    needs_program("cc")
    os.rename("net.onnx", "NET.ONNX")
    os.rename("image.npy", "IMAGE.NPY")
    for name in "NET.TLM", "NET.SO":
        assert command(f"compile NET.ONNX --no-check -o {name}").exit_code == 0
        assert command(f"run {name} -i IMAGE.NPY -o OUT.NPZ").exit_code == 0
    assert len(np.load("OUT.NPZ")) == len(small_cnn().graph.output)
    tenloom.kernel(vector_add(4)).export_library("K.TAR")
    assert Path("K.TAR").read_bytes().startswith(b"kernels0.o")


def test_hidden_files_are_no_samples():
    Path("samples").mkdir()
    for at in range(2):
        np.save(f"samples/{at}.npy", IMAGE + at)
    Path("samples/._0.npy").write_bytes(b"\x00\x05\x16\x07")
    np.testing.assert_array_equal(read_samples([Path("samples")]), [IMAGE, IMAGE + 1])


def test_a_script_imports_its_neighbours_and_prints_no_result(capsys):
    Path("kernels").mkdir()
    Path("kernels/sizes_beside_a_script.py").write_text("ROWS = 7\n")
    script = "def rows():\n    import sizes_beside_a_script as sizes\n    print('hello')\n    return sizes.ROWS\n"
    Path("kernels/mine.py").write_text(script)
    assert from_script("kernels/mine.py", "rows") == 7
    assert capsys.readouterr() == ("", "hello\n")


def test_a_missing_folder_is_refused_before_a_language_model_is_opened():
    assert "there is no folder absent" in command("generate net.onnx --save absent/lm.tlm").stderr


@pytest.mark.slow
def test_a_saved_model_is_checked_against_its_exported_program():
    torch = needs_package("torch")
    for name in ("right", "other"):
        with warnings.catch_warnings(action="ignore"):
            torch.export.save(torch.export.export(torch.nn.Linear(5, 3), (torch.ones(2, 5),)), f"{name}.pt2")
    assert "Agrees with PyTorch" in command("compile right.pt2").stdout
    assert "Agrees with PyTorch" in command("check right.tlm --source right.pt2 --against pytorch").stdout
    assert command("check right.tlm --source other.pt2").exit_code == 3
