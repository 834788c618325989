import pytest

from tenloom.search.laboratory import Options
from tenloom.search.pools import LocalPool
from tenloom.search.strategies import grid
from tenloom.search.tuner import Tuner


class SharedPool(LocalPool):
    """Outlives its tuners, since starting workers would take most of each test's time."""

    def close(self):
        pass


@pytest.fixture(scope="session")
def pool():
    shared = SharedPool(1)
    yield shared
    LocalPool.close(shared)


@pytest.fixture
def tuned(pool):
    """Returns the tuner after it has searched some tasks, by default whole and in order."""

    def run(*tasks, trials=None, seconds=None, patience=None, options=None, **keywords):
        keywords = {"strategy": grid, "pool": pool, **keywords}
        with Tuner(tasks, options=Options(**options or {}), **keywords) as tuner:
            tuner.tune(seconds, trials, patience)
        return tuner

    return run
