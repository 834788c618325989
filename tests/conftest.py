"""Keeps the test run apart from the user's own files and settings."""

import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from support.needs import needs_program

from tenloom.base import extensions

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports no other tests, so a machine with a GPU needs none of their packages."""
    words = config.option.markexpr.split()
    if words[:1] == ["gpu"] and "or" not in words and collection_path.parent == Path(__file__).parent:
        return not collection_path.name.startswith("gpu") or None
    return None


def pytest_runtest_setup(item):
    if (item.get_closest_marker("linux") and sys.platform != "linux") or (
        item.get_closest_marker("posix") and os.name != "posix"
    ):
        pytest.skip("is for another operating system")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """An empty compile cache, which child processes inherit: code cached by an earlier run proves nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENLOOM_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        patch.setenv("POCL_CACHE_DIR", os.fspath(tmp_path_factory.mktemp("pocl")))
        patch.setenv("PYOPENCL_NO_CACHE", "1")
        # OpenCL on a CPU would spend far longer optimizing a test's kernel than running it.
        patch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
        yield


@pytest.fixture(autouse=sys.platform != "linux")
def without_a_c_compiler(monkeypatch):
    """Only Linux is expected to have one, so elsewhere a test that runs generated C skips."""
    for name in "runtime.c.host.compiler", "micro.boards.host.HostBoard._require":
        monkeypatch.setattr(f"tenloom.{name}", lambda *_: needs_program("cc"))


@pytest.fixture(autouse=True)
def no_extensions(monkeypatch):
    """An operator that one test registers would turn off the cache of whole models for all later tests."""
    monkeypatch.setattr(extensions, "_extended", threading.Event())
