"""Windows, from Linux: Tenloom itself under Wine, and libraries that MinGW links."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.models import text_model, text_outputs, tokens
from support.needs import needs_program, needs_wine
from support.programs import matmul

import tenloom

pytestmark = [pytest.mark.slow, pytest.mark.linux]

ROOT = Path(__file__).parents[2]
TARGET, MINGW = "llvm -mtriple=x86_64-pc-windows-msvc", "x86_64-w64-mingw32-gcc"
STRICT = ["-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"]


def windows_python(*arguments, folder=ROOT):
    done = subprocess.run([needs_wine(), *arguments], cwd=folder, capture_output=True, timeout=1200, check=False)
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    return done.stdout.decode()


def test_the_tests_of_the_host_pass():
    files = "tests/systems/test_host.py", "tests/runtime/test_signals.py", "tests/models/test_saving.py"
    options = "-q", "-p", "no:cacheprovider", "-m", "not posix and not linux"
    summary = windows_python("-m", "pytest", *options, *files).splitlines()[-1]
    assert " passed" in summary and "skipped" not in summary


CALLS = """
import ctypes, os, numpy as np, tenloom
class Tensor(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("rank", ctypes.c_int32), ("shape", ctypes.c_int64 * 32)]
def described(arrays):
    return (Tensor * len(arrays))(*(Tensor(each.ctypes.data, each.ndim, each.shape) for each in arrays))
ids, *expected = np.load("arrays.npz").values()
library, outputs = ctypes.CDLL(os.path.abspath("net.dll")), [np.zeros_like(each) for each in expected]
library.net_error.restype = ctypes.c_char_p
library.net_set_threads(3)
assert library.net_run(described([ids]), described(outputs)) == 0, library.net_error()
for results in outputs, tenloom.load("net.dll").run({"ids": ids}):
    assert all(map(np.array_equal, results, expected))
ids[0, 1] = 77
print(library.net_run(described([ids]), described(outputs)), b"77" in library.net_error())
print(hasattr(library, "tenloom_call"), hasattr(ctypes.CDLL(os.path.abspath("kernel.dll")), "tenloom_kernel_kernel"))
tenloom.load_module("kernel.dll")(np.ones((5, 7), "f4"), np.ones((7, 3), "f4"), out := np.zeros((5, 3), "f4"))
print(np.unique(out))
tenloom.load("net.dll").save("net.dll")  # While it is loaded.
"""


@pytest.mark.parametrize(
    "target", [TARGET, [f"{TARGET} -mcpu=x86-64", f"{TARGET} -mcpu=haswell"]], ids=["one", "fleet"]
)
def test_exported_dlls_run(target, tmp_path):
    text_model(target).export_library(tmp_path / "net.dll", cc=needs_program(MINGW), options=STRICT)
    tenloom.kernel(matmul(5, 3, 7), target=TARGET).export_library(tmp_path / "kernel.dll", cc=MINGW, options=STRICT)
    np.savez(tmp_path / "arrays.npz", tokens(2, 1031), *text_outputs(tokens(2, 1031)))
    assert windows_python("-c", CALLS, folder=tmp_path).splitlines() == ["2 True", "False True", "[7.]"]


OBJECTS = {
    "first": """
        extern int shared[2], helper(int);
        __declspec(dllimport) unsigned long GetCurrentProcessId(void);
        static int count, (*volatile pointer)(int) = helper;
        int entry(int n) {
            volatile char frame[100000];
            frame[0] = 5, count = 100;
            return pointer(n) + shared[1] + frame[0] + *(volatile int *)&count + (int)GetCurrentProcessId();
        }""",
    "second": "int shared[2] = {1, 2000}, toupper(int); int helper(int n) { return toupper(n); }",
    "missing": "int absent(void); int entry(void) { return absent(); }",
}
LINKS = """
import ctypes, os, pathlib
from tenloom.runtime.llvm import LinkedCode
first, second, missing = (pathlib.Path(f"{name}.o").read_bytes() for name in ("first", "second", "missing"))
code = LinkedCode([first, second], ["entry"])
print(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(code.addresses["entry"])(ord("a")) - os.getpid())
for wrong in missing, second, b"\\x7fELF" + bytes(60):
    try:
        LinkedCode(wrong, ["entry"])
    except RuntimeError as error:
        print(error)
"""


def test_the_loader_links_what_a_c_compiler_makes(tmp_path):
    for name, text in OBJECTS.items():
        command = [needs_program(MINGW), "-O2", "-fno-builtin", "-c", "-x", "c", "-", "-o", tmp_path / f"{name}.o"]
        subprocess.run(command, input=text.encode(), check=True)
    assert windows_python("-c", LINKS, folder=tmp_path).splitlines() == [
        str(ord("A") + 2105),
        "no loaded library has the symbol absent",
        "it does not define entry",
        "it is not COFF object code for x86-64",
    ]
