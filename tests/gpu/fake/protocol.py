"""What Tenloom asks of the CUDA driver, and in what order. These need the fake one, which keeps a list."""

import ctypes
import dataclasses
import gc

import numpy as np
import pytest
from fake_cuda import driver, take_calls
from support.gpus import all_spread
from support.programs import vector_add

import tenloom
from tenloom import nd, te
from tenloom.runtime import Module, dlpack
from tenloom.runtime.gpu.function import Replay

pytestmark = pytest.mark.gpu

CUDA = tenloom.device("cuda")


def adder(target="cuda"):
    return tenloom.build(all_spread(*(args := vector_add(te.var("n")))), args, target)


def ones(dev=CUDA):
    return nd.array(np.ones(8, "float32"), dev)


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.array, self.streams = array, []
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


def everything():
    add, x = adder(), ones()
    add(x, x, x)
    add.time_evaluator(add.entry_name, number=1)(x, x, x)
    x.__dlpack__(stream=7)
    CUDA.sync()
    return x.copyto(CUDA).numpy()


def test_the_device_is_described():
    assert (CUDA.device_name, CUDA.compute_version, CUDA.multi_processor_count, CUDA.warp_size) == (
        "Fake",
        "9.0",
        7,
        32,
    )


def test_every_failure_is_reported_and_nothing_leaks():
    CUDA.sync()  # The first call makes the context.
    gc.collect()
    before = driver.fake_count_resources()
    take_calls()
    assert everything().tolist() == [8] * 8
    # Those that only free are made by finalizers, which cannot raise.
    names = {name.partition("(")[0] for name in take_calls()} - {"cuMemFree", "cuModuleUnload", "cuGraphExecDestroy"}
    assert {"cuLaunchKernel", "cuGraphLaunch", "cuEventElapsedTime"} <= names
    for name in sorted(names - {"cuEventDestroy", "cuGraphDestroy", "cuStreamSynchronize"}):
        driver.fake_fail_next(name.encode())
        with pytest.raises(
            tenloom.TenloomError, match=rf"(?s)cuda\(0\) failed.*{name[:18]}\w* gave CUDA_ERROR_UNKNOWN"
        ):
            everything()
    gc.collect()
    assert driver.fake_count_resources() == before


def test_a_call_only_queues_and_a_replay_is_one_graph():
    add, x = adder(), ones()
    replay = Replay([add.entry_func.prepare(x, x, x)] * 3)
    gc.collect()
    take_calls()
    add(x, x, x)
    replay()
    assert take_calls() == ["cuLaunchKernel", "cuGraphLaunch"]
    assert x.numpy().tolist() == [16] * 8


def test_memory_outlives_the_work_on_it():
    x = ones()
    gc.collect()
    take_calls()
    del x
    assert take_calls() == ["cuStreamSynchronize", "cuMemFree"]


def test_an_export_makes_the_consumers_stream_wait_and_keeps_the_memory():
    x = nd.array(np.arange(6).reshape(2, 3).astype("bfloat16"), CUDA)
    gc.collect()
    take_calls()
    for stream in (None, 1, -1):
        x.__dlpack__(stream=stream)
    assert take_calls() == []
    capsule = x.__dlpack__(stream=0x7000, max_version=(1, 0))
    assert take_calls() == ["cuEventCreate", "cuEventRecord", f"cuStreamWaitEvent({0x7000})", "cuEventDestroy"]
    del x
    assert take_calls() == []
    back = nd.from_dlpack(capsule)
    assert (back.device, back.dtype, back.numpy().tolist()) == (CUDA, "bfloat16", [[0, 1, 2], [3, 4, 5]])
    del back, capsule
    assert take_calls()[-1] == "cuMemFree"


def test_a_foreign_array_is_used_in_place_and_finished_on_return():
    add, x, theirs = adder(), ones(), Foreign(ones())
    take_calls()
    add(x, x, theirs)
    assert theirs.streams == [1]
    calls = take_calls()
    assert "cuStreamSynchronize" in calls[calls.index("cuLaunchKernel") :]
    assert theirs.array.numpy().tolist() == [2] * 8


def test_a_foreign_array_must_be_contiguous():
    capsule = nd.empty((2, 4), "int8", CUDA).__dlpack__()
    dlpack._tensor_in(capsule).strides[0] = ctypes.c_int64(8)
    with pytest.raises(tenloom.ArgumentError, match="must be contiguous"):
        nd.from_dlpack(capsule)


def test_a_function_runs_on_the_device_of_its_arrays():
    add, second = adder(), ones(tenloom.device("cuda", 1))
    add(second, second, second)
    assert second.copyto(CUDA).numpy().tolist() == [2] * 8
    with pytest.raises(tenloom.ArgumentError, match=r"on both cuda\(0\) and cuda\(1\)"):
        add(ones(), second, second)


def test_code_for_another_architecture_is_compiled_again():
    (artifact,) = adder("cuda -arch=sm_80")._artifacts
    other = dataclasses.replace(artifact, device=dataclasses.replace(artifact.device, binary=b"unloadable\0"))
    Module([other])(x := ones(), x, x)
    assert x.numpy().tolist() == [2] * 8
