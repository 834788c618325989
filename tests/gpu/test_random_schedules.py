"""A few seeds of the fuzzer that `benchmarks/fuzz_schedules.py --api gpu` runs at length."""

from fuzzing import gpu_schedules


def test_random_schedules_are_refused_or_right_on_opencl():
    ran, refused = map(sum, zip(*map(gpu_schedules.run, range(12)), strict=True))
    assert ran > refused
