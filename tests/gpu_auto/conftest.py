import functools

import pytest
from support.gpu_rules import assert_runs_on
from support.gpus import KINDS
from support.needs import needs_opencl, needs_package


@pytest.fixture(autouse=True, scope="module")
def _toolchains():
    needs_opencl()
    needs_package("cuda.bindings")


@pytest.fixture(params=KINDS)
def assert_runs(request):
    """Checks an automatic schedule on each kind of GPU that there is here."""
    return functools.partial(assert_runs_on, request.param)
