"""A few seeds of the fuzzers that `benchmarks/fuzz.py --kind gpu` and `--kind gpu-rules` run at length."""

from fuzzing import gpu_automatic, gpu_schedules
from support.needs import needs_opencl, needs_package


def test_random_schedules_are_refused_or_right_on_opencl():
    ran, refused = map(sum, zip(*map(gpu_schedules.run, range(12)), strict=True))
    assert ran > refused


def test_random_layers_compile_for_hopper_and_are_right_on_opencl():
    needs_opencl(), needs_package("cuda.bindings")
    assert [gpu_automatic.run(seed) for seed in range(4)] == [(1, 0)] * 4
