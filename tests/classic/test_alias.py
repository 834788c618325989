"""The `tvm` alias, and the ways to turn it on."""

import importlib
import pkgutil
import subprocess
import sys

import pytest
from support import run_python

import tenloom.classic.tvm

PROGRAM = "import sys, tvm.contrib.utils; print(__name__, sys.argv[1:], tvm.te.var('n') + 1); sys.exit(3)"


def classic(*arguments, cwd=None):
    command = [sys.executable, "-m", "tenloom.classic", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def test_every_module_is_one_object_under_both_names_and_has_what_it_lists():
    for found in pkgutil.walk_packages(tenloom.classic.tvm.__path__, "tenloom.classic.tvm."):
        module = importlib.import_module(found.name.removeprefix("tenloom.classic."))
        assert module is sys.modules[found.name]
        assert [name for name in getattr(module, "__all__", ()) if not hasattr(module, name)] == [], found.name


def test_what_is_missing_is_named():
    with pytest.raises(ModuleNotFoundError, match=r"'tvm\.contrib\.absent': Tenloom lacks it"):
        importlib.import_module("tvm.contrib.absent")
    with pytest.raises(AttributeError, match=r"Tenloom has no tvm\.absent"):
        importlib.import_module("tvm").absent  # noqa: B018


def test_the_alias_is_off_until_asked_for_and_never_mixes_with_another_tvm():
    script = """
        import sys, types, tenloom
        print("tvm" in sys.modules, "llvmlite" in sys.modules, hasattr(tenloom.nd.NDArray, "asnumpy"))
        sys.modules["tvm"] = types.ModuleType("tvm")
        try:
            import tenloom.classic
        except tenloom.TenloomError as error:
            print(error)
    """
    assert run_python(script).startswith("False False False\nanother tvm is already imported")


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"], ["-c", PROGRAM]], ids=["script", "-m", "-c"])
def test_a_program_gets_its_arguments_and_its_exit_status(tmp_path, how):
    (tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8-sig")
    done = classic(*how, "-x", "1", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "__main__ ['-x', '1'] n + 1\n")


def test_a_missing_script():
    done = classic("absent.py")
    assert (done.returncode, done.stderr) == (1, "error: there is no file absent.py\n")
