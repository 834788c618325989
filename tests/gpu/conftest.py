import pytest
from support.gpus import KINDS, device_of


@pytest.fixture(params=KINDS)
def kind(request):
    """Each kind of GPU that there is here."""
    device_of(request.param)
    return request.param


@pytest.fixture
def dev(kind):
    return device_of(kind)
