import functools

import pytest
from support.gpu_rules import assert_runs_on
from support.gpus import KINDS, device_of
from support.needs import needs_opencl, needs_package


@pytest.fixture(autouse=True)
def _toolchains(request):
    """The tests for an NVIDIA GPU need no OpenCL."""
    needs_package("cuda.bindings")
    if not request.node.get_closest_marker("gpu"):
        needs_opencl()


@pytest.fixture(params=KINDS, scope="module")
def kind(request):
    """Each kind of GPU that there is here."""
    device_of(request.param)
    return request.param


@pytest.fixture(params=KINDS)
def assert_runs(request):
    """Checks an automatic schedule on each kind of GPU that there is here."""
    return functools.partial(assert_runs_on, request.param)
