"""A few seeds of the fuzzer that benchmarks/fuzz_schedules.py runs at length."""

import pytest
from fuzzing import tir_schedules


@pytest.mark.parametrize("first", range(0, 75, 25))
def test_random_steps_are_refused_or_keep_the_result(first):
    accepted, refused = map(sum, zip(*map(tir_schedules.run, range(first, first + 25)), strict=True))
    assert accepted > refused > 0
