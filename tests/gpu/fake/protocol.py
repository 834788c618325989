"""What Tenloom asks of the CUDA driver, and in what order. These need the fake one, which keeps a list."""

import contextlib
import ctypes
import dataclasses
import gc
import sys
import types

import numpy as np
import pytest
from fake_cuda import driver, take_calls
from support.gpus import all_spread
from support.onnx_models import parsed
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

    def __init__(self, array, current_stream=None):
        self.array, self.streams = array, []
        self.__dlpack_device__ = array.__dlpack_device__
        self.__cuda_array_interface__ = {"stream": current_stream}

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=-1)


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
    everything()  # The first calls make the context, and the event that streams wait for.
    gc.collect()
    before = driver.fake_count_resources()
    take_calls()
    assert everything().tolist() == [8] * 8
    # Those that only free are made by finalizers, which cannot raise.
    names = {name.partition("(")[0] for name in take_calls()} - {"cuMemFree", "cuModuleUnload", "cuGraphExecDestroy"}
    assert {"cuLaunchKernel", "cuGraphLaunch", "cuEventElapsedTime"} <= names
    for name in sorted(names - {"cuEventDestroy", "cuGraphDestroy", "cuCtxSynchronize"}):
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
    assert take_calls() == ["cuCtxSynchronize", "cuMemFree"]


def test_an_export_makes_the_consumers_stream_wait_and_keeps_the_memory():
    x = nd.array(np.arange(6).reshape(2, 3).astype("bfloat16"), CUDA)
    x.__dlpack__(stream=7), x.numpy(), gc.collect()
    take_calls()
    for stream in (None, 1, -1):
        x.__dlpack__(stream=stream)
    assert take_calls() == []
    capsule = x.__dlpack__(stream=0x7000, max_version=(1, 0))
    assert take_calls() == ["cuEventRecord", f"cuStreamWaitEvent({0x7000})", f"cuEventRecord({0x7000})"]
    del x
    assert take_calls() == []
    back = nd.from_dlpack(capsule)
    assert (back.device, back.dtype, back.numpy().tolist()) == (CUDA, "bfloat16", [[0, 1, 2], [3, 4, 5]])
    assert "used_dltensor_versioned" in repr(capsule)
    with pytest.raises(tenloom.ArgumentError, match="has been used already"):
        nd.from_dlpack(capsule)
    del back
    assert take_calls()[-1] == "cuMemFree"


def test_a_foreign_array_is_used_in_place_and_finished_on_return():
    add, x, theirs = adder(), ones(), Foreign(ones())
    take_calls()
    add(x, x, theirs)
    assert theirs.streams == [1]
    calls = take_calls()
    assert "cuCtxSynchronize" in calls[calls.index("cuLaunchKernel") :]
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


def test_a_tensor_on_another_gpu_than_pytorchs_current_one(monkeypatch):
    current = [0]

    class Tensor(Foreign):
        device = 1

        def __dlpack__(self, stream):
            if current[-1] != self.device:
                raise BufferError("it is not on the current device")
            return super().__dlpack__(stream)

    @contextlib.contextmanager
    def entered(number):
        current.append(number)
        yield
        current.pop()

    second = tenloom.device("cuda", 1)
    with pytest.raises(tenloom.ArgumentError, match="cannot be shared: it is not on the current device"):
        nd.from_dlpack(Tensor(ones(second)))
    monkeypatch.setitem(
        sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor, cuda=types.SimpleNamespace(device=entered))
    )
    assert nd.from_dlpack(Tensor(ones(second))).device == second


@pytest.fixture(scope="module")
def summing():
    return parsed("g (float[8] x, float[8] total) => (later) { both = Add(x, total)  later = Softmax(both) }")


def test_a_model_only_queues_on_its_callers_stream_and_recurring_runs_are_one_graph(summing):
    model, x, out = tenloom.compile(summing, target="cuda"), Foreign(ones(), 7), Foreign(ones(), 7)
    for _ in range(3):
        gc.collect(), take_calls()
        model.run({"x": x, "total": x}, out=[out])
    assert take_calls() == ["cuStreamWaitEvent(7)", "cuGraphLaunch(7)", "cuEventRecord(7)"]
    assert out.array.numpy().tolist() == [1 / 8] * 8
    assert take_calls()[:2] == ["cuStreamWaitEvent", "cuMemcpyDtoHAsync"]
    model.run({"x": x, "total": Foreign(ones(), 9)}, out=[out])
    waits, _, later = " ".join(take_calls()).partition("cuLaunchKernel")
    assert "cuCtxSynchronize" in waits and "cuCtxSynchronize" in later


def test_a_model_and_its_state_follow_the_inputs_to_another_gpu():
    network = parsed("g (float[8] x, float[8] total) => (y, later) { later = Add(x, total)  y = Neg(later) }")
    model, second = tenloom.compile(network, state={"total": "later"}, target="cuda"), tenloom.device("cuda", 1)
    for count, dev in enumerate((second, CUDA, second), 1):
        [y] = model.run({"x": ones(dev)})
        assert (y.device, y.numpy().tolist()) == (dev, [-count] * 8)
    with pytest.raises(tenloom.ArgumentError, match=r"'y' is on cuda\(0\), but the model is running on cuda\(1\)"):
        model.run({"x": ones(second)}, out=[ones()])


def test_code_for_another_architecture_is_compiled_again():
    (artifact,) = adder("cuda -arch=sm_80")._artifacts
    other = dataclasses.replace(artifact, device=dataclasses.replace(artifact.device, binary=b"unloadable\0"))
    Module([other])(x := ones(), x, x)
    assert x.numpy().tolist() == [2] * 8
