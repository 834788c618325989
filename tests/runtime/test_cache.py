"""The compile cache."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python
from support.programs import NEON, plain, vector_add

import tenloom
from tenloom.runtime import cache, llvm


@pytest.fixture
def folder(tmp_path, monkeypatch):
    tenloom.check(plain(vector_add(1)))  # Loads the runtime, whose own entry would count too.
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


def is_right(size=5):
    return tenloom.check(plain(vector_add(size))).compared == size


def test_a_second_build_does_not_compile(folder, monkeypatch):
    assert is_right()
    monkeypatch.delattr(llvm, "compile_ir")
    assert is_right()
    assert folder.stat().st_mode & 0o077 == 0 or os.name == "nt"


def test_programs_and_machines_have_entries_of_their_own(folder):
    for size, target in [(5, "llvm"), (6, "llvm"), (5, NEON), (5, f"{NEON} -mattr=+dotprod"), (5, "llvm")]:
        plain(vector_add(size), target)
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:30],
        lambda data: data[:-1],
        lambda data: data[:-200] + bytes(200),
        lambda data: data[:17] + b"\x09" + data[18:],
    ],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    assert is_right()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert is_right()
    assert entry.read_bytes() == whole


def test_a_folder_that_cannot_be_written_only_warns(folder):
    folder.parent.write_text("A file is in the way, which stops root too.")
    with pytest.warns(UserWarning, match="cannot write the compile cache.*TENLOOM_CACHE"):
        assert is_right()


def test_processes_share_a_folder_and_agree_on_its_entries(folder):
    script = """
        import tenloom
        from tenloom import te
        a, b = te.placeholder((23, 31)), te.placeholder((31, 17))
        k = te.reduce_axis((0, 31))
        c = te.compute((23, 17), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
        print(tenloom.check(tenloom.kernel([a, b, te.compute(c.shape, lambda i, j: te.max(c[i, j], 0))])).compared)
    """
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda seed: run_python(script, PYTHONHASHSEED=seed), range(3))) == ["391\n"] * 3
    assert [entry.suffix for entry in folder.iterdir()] == [".kernel"] * 2  # The runtime and the kernel.


def test_trimming_drops_the_oldest_entries_and_nothing_else(tmp_path):
    names = ["notes.kernel", *(f"{age:064x}.kernel" for age in range(4))]
    for time, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (time, time))
    cache.trim(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {names[0], *names[3:]}
