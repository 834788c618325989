"""`tvm.testing` outside pytest's collection, `memoize` and `random_fill`."""

import numpy as np
import pytest
from support.processes import run_python

from tenloom.base import dtypes
from tenloom.classic import tvm
from tenloom.classic.tvm.contrib.pickle_memoize import memoize


def test_importing_tvm_needs_no_pytest_and_leaves_the_large_parts_for_later():
    code = """
        import sys, tenloom.classic, tvm.testing
        assert "pytest" not in sys.modules
        sys.modules["pytest"] = None  # Newer NumPy would import it for its own comparison.
        tvm.testing.assert_allclose([1], [1])
        print([name for name in (f"{tvm.__name__}.relay", f"{tvm.__name__}.topi") if name in sys.modules])
    """
    assert run_python(code).strip() == "[]"


def test_allclose_compares_shapes_and_has_an_absolute_tolerance():
    tvm.testing.assert_allclose(tvm.nd.array(np.zeros(2)), (1e-8, 0))
    for actual, desired in [(np.ones(3), 1.0), (np.ones((1, 3)), np.ones(3)), ([1.0], [1.001])]:
        with pytest.raises(AssertionError):
            tvm.testing.assert_allclose(actual, desired)


def test_targets_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("TVM_TEST_TARGETS", " llvm -device=arm_cpu ;hexagon;;metal")
    assert tvm.testing.enabled_targets() == [("llvm -device=arm_cpu", tvm.cpu())]
    assert tvm.testing.device_enabled(tvm.target.Target("llvm")) and not tvm.testing.device_enabled("metal")
    monkeypatch.setenv("TVM_TEST_TARGETS", "metal")
    assert not tvm.testing.device_enabled("llvm")
    with pytest.raises(tvm.TVMError, match="TVM_TEST_TARGETS"):
        tvm.testing.enabled_targets()


@pytest.mark.parametrize("dtype", sorted(dtypes.BITS))
def test_random_fill_stays_from_one_up_to_ten(dtype):
    array = tvm.nd.array(np.zeros((100, 101), dtypes.to_numpy(dtype)))
    tvm.get_global_func("tvm.contrib.random.random_fill")(array)
    values = array.numpy().astype("float64")
    assert values.min() >= 1 and (1 if dtype == "bool" else 9) <= values.max() < 10


def reference(size, **options):
    @memoize("tests.reference", **options)
    def data(scale=1):
        noise = np.random.default_rng().random(size, "float32")
        return noise * scale, {"sum": noise.sum(), 3: [None, 0.5, "text"]}

    return data


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path))
    return tmp_path


def test_memoize_tells_closures_and_arguments_apart(cache):
    first = reference(3)()
    np.testing.assert_equal(again := reference(3)(), first)
    assert type(again) is tuple and type(again[1]["sum"]) is np.float32
    assert reference(4)()[0].shape == (4,)
    assert reference(3)(2)[1]["sum"] != first[1]["sum"]


def test_memoize_sees_a_setting_change_in_a_class(cache):
    class Settings:
        size = 3

    draw = memoize("settings")(lambda: np.random.default_rng().random(Settings.size))
    np.testing.assert_equal(draw(), draw())
    Settings.size = 4
    assert draw().shape == (4,)


def test_memoize_computes_again_when_its_file_is_damaged(cache):
    first = reference(3)()
    (path,) = cache.rglob("*.npz")
    path.write_bytes(path.read_bytes()[:100])
    second = reference(3)()
    assert second[1]["sum"] != first[1]["sum"]
    np.testing.assert_equal(reference(3)(), second)


def test_memoize_reads_the_first_version_of_its_format(cache):
    reference(3)()
    (path,) = cache.rglob("*.npz")
    np.savez(path, np.arange(2), outline='{"version": 1, "result": {"tuple": [{"array": 0}, "a"]}}')
    np.testing.assert_equal(reference(3)(), (np.arange(2), "a"))


def test_memoize_just_runs_what_it_cannot_store(cache):
    assert memoize("objects")(lambda: object())() is not None
    assert memoize("objects")(lambda thing: 1)(object()) == 1
    assert not list(cache.rglob("*.npz"))


def test_memoize_can_wait_until_exit(cache):
    code = """
        import numpy as np
        from tenloom.classic.tvm.contrib.pickle_memoize import memoize
        draw = memoize("draw", save_at_exit=True)(lambda: np.random.default_rng().random())
        print(draw(), draw())
    """
    assert len({*run_python(code).split(), *run_python(code).split()}) == 1
