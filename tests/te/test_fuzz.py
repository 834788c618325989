"""A few seeds of the schedule fuzzer."""

import pytest
from fuzzing import te_schedules
from fuzzing.variations import verifying_everything


@pytest.mark.parametrize("first", range(0, 100, 20))
@pytest.mark.slow
def test_random_schedules_keep_the_meaning_and_replay(first):
    with verifying_everything():
        counts = [te_schedules.run(seed) for seed in range(first, first + 20)]
    accepted, refused = map(sum, zip(*counts, strict=True))
    assert accepted > refused


def test_a_cache_in_a_scan_reads_no_later_step():
    with verifying_everything():
        accepted, _ = te_schedules.run(409490)
    assert accepted


def test_a_schedule_that_llvm_vectorizes_into_invalid_ir():
    accepted, _ = te_schedules.run(401743)
    assert accepted
