"""Exported libraries: loading them back, calling them from C, and refusing the wrong files."""

import ctypes
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import needs_program, run_python
from support.from_c import c_program
from support.programs import NEON, STORED, X86_TARGETS, matmul, plain, runs_here, small_integers, vector_add
from support.values import assert_identical, poisoned

import tenloom
from tenloom import ArgumentError, BoundsError, FormatError, TargetError, TenloomError, te
from tenloom.runtime.export import create_shared

MAGIC = b"\x89TENLOOM-KERNELS\n"
A, B = small_integers(37, 29), small_integers(29, 41)


@pytest.fixture(scope="module")
def product():
    return tenloom.kernel(matmul(te.var("rows"), 41, 29))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "add.o"
    plain(vector_add(4)).export_library(path)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["lib.o", "lib.tar", "-a lib, größer.so"])
def test_a_loaded_library_computes_and_checks_as_before(product, tmp_path, name):
    if name.endswith(".so"):
        needs_program("cc")
    product.export_library(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    loaded = tenloom.load_module(tmp_path / name)
    loaded["kernel"](A, B, out := poisoned((37, 41)))
    assert_identical(out, A @ B)
    assert loaded.get_source() == product.get_source()
    with pytest.raises(ArgumentError, match="dimension 0 of C is 36, but must be rows = 37"):
        loaded(A, B, out[1:])


def test_another_process_loads_it_with_no_compiler(product, tmp_path):
    product.export_library(tmp_path / "lib.tar")
    script = """
        import sys, numpy as np, tenloom
        out = np.zeros((3, 41), "float32")
        tenloom.load_module(sys.argv[1])(np.ones((3, 29), "float32"), np.ones((29, 41), "float32"), out)
        print(np.unique(out))
    """
    assert run_python(script, tmp_path / "lib.tar", PATH="") == "[29.]\n"
    with tarfile.open(tmp_path / "lib.tar") as archive:
        assert archive.getnames() == ["kernels0.o"]


def test_a_c_program_calls_it(product, tmp_path):
    call = c_program(product, tmp_path)
    assert_identical(call(A, B, poisoned((37, 41))), A @ B)
    with pytest.raises(subprocess.CalledProcessError, match="exit status 1"):
        call(A, B, poisoned((37, 40)))


def test_objects_link_into_one_library(tmp_path):
    needs_program("cc")
    for size in (2, 3):
        plain(vector_add(size), name=f"add{size}").save(tmp_path / f"{size}.o")
    create_shared(tmp_path / "both.so", sorted(tmp_path.iterdir()), ["-s", "-Wl,-z,defs"])
    assert ctypes.CDLL(str(tmp_path / "both.so")).tenloom_kernel_add3
    tenloom.load_module(tmp_path / "both.so").export_library(tmp_path / "both.tar")
    both = tenloom.load_module(tmp_path / "both.tar")
    for size in (2, 3):
        both[f"add{size}"](*(ones := np.ones((3, size), "float32")))
        assert ones[2].tolist() == [2] * size


def test_a_file_that_is_replaced_loads_afresh(tmp_path):
    modules = []
    for value in (1, 2):
        plain([te.compute((), lambda value=value: te.const(value))]).export_library(tmp_path / "lib.o")
        modules.append(tenloom.load_module(tmp_path / "lib.o"))
    for value, module in enumerate(modules, 1):
        module(out := poisoned((), "int32"))
        assert out == value


def with_field(data, offset, layout, value):
    changed = bytearray(data)
    struct.pack_into(layout, changed, data.index(MAGIC) + len(MAGIC) + offset, value)
    return changed


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "holds no Tenloom kernels"),
        (lambda data: data[: data.index(MAGIC)], "holds no Tenloom kernels"),
        (lambda data: data[: data.index(MAGIC) + 30], "cut short"),
        (lambda data: data[: data.index(MAGIC) + 500], "cut short"),
        (lambda data: with_field(data, 0, "<I", 0), "damaged"),
        (lambda data: with_field(data, 0, "<I", 99), "has format 99.*Upgrade"),
        (lambda data: with_field(data, 8, "<Q", 2**64 - 1), "damaged"),
        (lambda data: with_field(data, 100, "B", 0), "damaged"),
    ],
)
def test_damaged_and_foreign_files(stored, tmp_path, damage, message):
    (tmp_path / "lib.so").write_bytes(damage(stored))
    with pytest.raises(FormatError, match=rf"lib.so .*{message}"):
        tenloom.load_module(tmp_path / "lib.so")


def test_code_for_another_machine_is_exported_but_never_run(tmp_path):
    foreign = plain(vector_add(4), X86_TARGETS["sse2"] if runs_here(NEON) else NEON)
    with pytest.raises(TargetError, match="cannot run here: it is built for"):
        foreign(*np.ones((3, 4), "float32"))
    with pytest.raises(TenloomError, match="Pass its linker as cc="):
        foreign.export_library(tmp_path / "lib.so")
    foreign.export_library(tmp_path / "lib.tar")
    with pytest.raises(TargetError, match="cannot run here: it is built for"):
        tenloom.load_module(tmp_path / "lib.tar")


def test_a_failed_export_says_why_and_keeps_the_old_file(product, tmp_path):
    path = tmp_path / "lib.so"
    path.write_text("old")
    with pytest.raises(TenloomError, match=r"needs a linker, and absent-cc was not found.*export a \.tar"):
        product.export_library(path, cc="absent-cc")
    with pytest.raises(TenloomError, match=r"linking .*lib.so failed"):
        product.export_library(path, cc=f'"{sys.executable}" -c "raise SystemExit(1)"')
    with pytest.raises(ArgumentError, match="no option linker="):
        product.export_library(path, linker="ld")
    with pytest.raises(FileNotFoundError, match=r"absent.+lib\.o"):
        product.export_library(tmp_path / "absent" / "lib.o")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_format_1_still_loads():
    """The sample is for a baseline x86-64 CPU. Never make it again: it stands for the files that users keep."""
    sample = Path(__file__).with_name("format_1.tar")
    if not runs_here(STORED):
        with pytest.raises(TargetError, match="built for x86_64"):
            tenloom.load_module(sample)
        return
    # out[i] = table[ids[i]] * scale, through a temporary and in parallel.
    lookup = tenloom.load_module(sample)["lookup"]
    table, ids, out = small_integers(50_000), np.arange(49_999, -1, -7, dtype="int32"), poisoned(7143)
    lookup(table, ids, 0.5, out)
    assert_identical(out, table[ids] * np.float32(0.5))
    with pytest.raises(BoundsError, match="the index is 49999 and the extent is 10"):
        lookup(table[:10], ids[:1], 0.5, out[:1])
    with pytest.raises(ArgumentError, match="dimension 0 of out is 3"):
        lookup(table, ids, 0.5, out[:3])
