"""A few seeds of the fuzzer that benchmarks/fuzz.py runs at length."""

import pytest
from fuzzing import tir_schedules, tir_stencils, tir_tangles


@pytest.mark.parametrize("first", range(0, 75, 25))
@pytest.mark.slow
def test_random_steps_are_refused_or_keep_the_result(first):
    accepted, refused = map(sum, zip(*map(tir_schedules.run, range(first, first + 25)), strict=True))
    assert accepted > refused > 0


def test_every_step_on_a_tangled_program_is_refused_or_keeps_the_result():
    accepted, refused = map(sum, zip(*map(tir_tangles.run, range(8)), strict=True))
    assert min(accepted, refused) > 0


def test_steps_on_tiled_stencils_are_refused_or_keep_the_result():
    accepted, refused = map(sum, zip(*map(tir_stencils.run, range(20)), strict=True))
    assert min(accepted, refused) > 0
