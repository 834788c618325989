import pytest
import torch

from tenloom.dynamo import programs


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def built(monkeypatch):
    """For each region that is compiled or read from the cache, the number of weights that it has compiled in."""
    counts, key = [], programs._key

    def counted(request, settings):
        counts.append(len(request.weights))
        return key(request, settings)

    monkeypatch.setattr(programs, "_key", counted)
    return counts
