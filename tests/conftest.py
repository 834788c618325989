"""Keeps the test run apart from the user's own files and settings."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """An empty compile cache, which child processes inherit: code cached by an earlier run proves nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENLOOM_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        yield
