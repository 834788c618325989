import pytest

from tenloom.classic.tuning import measuring
from tenloom.search.pools import LocalPool


class SharedPool(LocalPool):
    """Outlives its tuners, since starting workers would take most of each test's time."""

    def close(self):
        pass


@pytest.fixture(scope="package")
def shared_pool():
    pool = SharedPool(1)
    yield pool
    LocalPool.close(pool)


@pytest.fixture(autouse=True)
def one_pool(shared_pool, monkeypatch, tmp_path):
    monkeypatch.setattr(measuring, "BoardPool", lambda board, timeout, builders: shared_pool)
    monkeypatch.chdir(tmp_path)
