import pytest
from support.needs import needs_package


@pytest.fixture(autouse=True)
def _toolchains():
    needs_package("pyopencl")
    needs_package("cuda.bindings")
