"""Modules: their functions, sources and timing."""

import types

import numpy as np
import pytest
from support import run_python
from support.programs import plain, vector_add
from support.values import poisoned

import tenloom
from tenloom import ArgumentError, te
from tenloom.runtime import timing


@pytest.fixture(scope="module")
def add():
    return plain(vector_add(8), name="add")


def test_functions_are_found_by_name_whatever_it_holds():
    names = ["a b", "a_b", 'quote"\n\\', "größe", "exp"]
    constants = [te.compute((), lambda value=value: te.const(value), name) for value, name in enumerate(names)]
    module = tenloom.build([tenloom.lower(te.create_schedule(c.op), [c], name=c.name) for c in constants])
    assert module.entry_name == "a b"
    for value, name in enumerate(names):
        module[name](out := poisoned((), "int32"))
        assert out == value
    with pytest.raises(ArgumentError, match=r"(?s)no function 'b'.*has: a b, a_b"):
        module["b"]


def test_sources(add, tmp_path):
    assert "@tenloom_kernel_add(" in add.get_source() == add.get_source("ll")
    assert "tenloom_kernel_add:" in add.get_source("asm")
    for name, fmt in (("add.ll", "ll"), ("add.s", "asm")):
        add.save(tmp_path / name)
        assert (tmp_path / name).read_text() == add.get_source(fmt)
    with pytest.raises(ArgumentError, match="no source in the format 'pdf'"):
        add.get_source("pdf")


def test_time_evaluator_runs_and_checks_the_kernel(add):
    total, ones = np.zeros(8, "float32"), np.ones(8, "float32")
    timer = add.time_evaluator("add", tenloom.cpu(), number=4, repeat=3)
    assert len(timer(total, ones, total).results) == 3
    assert total[0] == 1 + 4 * 3
    with pytest.raises(ArgumentError, match="got 1 arguments"):
        timer(total)


def test_repeats_grow_to_their_least_time(monkeypatch):
    runs = []
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: len(runs) / 1000))
    result = timing.evaluator(runs.append, number=2, repeat=3, min_repeat_ms=50)(None)
    assert result.results == pytest.approx([0.001] * 3)
    assert 150 <= len(runs) <= 300


def test_the_summary_of_results():
    result = tenloom.runtime.BenchmarkResult([0.001, 0.002, 0.006])
    summary = result.mean, result.median, result.min, result.max, result.std
    assert summary == pytest.approx((0.003, 0.002, 0.001, 0.006, (14 / 3) ** 0.5 / 1000))
    assert "median=2 ms" in str(result)


@pytest.mark.parametrize("options", [{"number": 0}, {"repeat": 1.5}, {"min_repeat_ms": -1}, {"min_repeat_ms": np.nan}])
def test_bad_timing_options(add, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        add.time_evaluator("add", **options)


@pytest.mark.linux
def test_code_is_linked_in_a_process_whose_free_pages_are_gigabytes_apart():
    """Code reaches its constants by 32-bit offsets, so the two must be mapped together."""
    run_python("""
        import ctypes, mmap
        import numpy as np
        import tenloom
        from tenloom import te

        def scaling(factor):
            a = te.placeholder((40,))
            return tenloom.kernel([a, te.compute((40,), lambda i: a[i] * factor)])

        ones, result = np.ones((2, 40), "float32")
        scaling(3.5)(ones, result)
        kernel, libc = scaling(2.5), ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_size_t
        libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_size_t]
        libc.munmap.argtypes = [ctypes.c_size_t] * 2

        def reserve(size):
            return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

        start = reserve(8 << 30)
        while reserve(mmap.PAGESIZE) > start:
            pass
        libc.munmap(start + (7 << 30), mmap.PAGESIZE)
        kernel(ones, result)
        assert (result == 2.5).all()
    """)
