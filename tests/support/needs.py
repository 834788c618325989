"""Tools that not every machine has. Without one, a test skips; in CI, which installs them all, it fails."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def _missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI skips nothing; add it to .ci/run")
    pytest.skip(f"needs {what}")


def needs_program(name):
    """The path of a program. Call this inside the test or fixture that runs it."""
    if sys.platform != "linux":
        pytest.skip(f"needs {name}, and the tests drive compilers and emulators only on Linux")
    return shutil.which(name) or _missing(f"the program {name}")


def needs_package(name):
    """An imported package. Call this inside the test or fixture that uses it."""
    if importlib.util.find_spec(name) is None:
        _missing(f"the package {name}")
    return importlib.import_module(name)


def needs_wine():
    """The script that runs a Python for Windows."""
    script = Path(__file__).parents[2] / ".ci" / "wine"
    return _missing("Wine with a Python (.ci/wine --install)") if subprocess.call([script, "--installed"]) else script


def needs_opencl():
    """An OpenCL device, such as PoCL's, which is the CPU."""
    import tenloom

    needs_package("pyopencl")
    if not tenloom.device("opencl").exist:
        _missing("an OpenCL driver")
