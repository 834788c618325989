"""The options of a `PassContext`, and the callback that compiles CUDA."""

import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, te
from tenloom.classic.tvm.contrib import nvcc
from tenloom.runtime import registry

PassContext, CUDA = tvm.transform.PassContext, "cuda -arch=sm_80"


def lowered(stages, rows=2, **config):
    tensors = [te.placeholder((rows, 3, 5), name="A")]
    for _ in range(stages):
        tensors.append(te.compute((rows, 3, 5), lambda i, j, k: tensors[-1][i, j, 4 - k] + 1))
    with PassContext(config={f"tir.{name}": value for name, value in config.items()}):
        return str(tvm.lower(te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]]))


def test_storage_is_not_shared_if_that_is_disabled():
    assert lowered(5, 99).count("alloc") < lowered(5, 99, disable_storage_rewrite=True).count("alloc") == 4


@pytest.mark.parametrize(
    ("options", "unrolled"),
    [
        ({"auto_max_step": 99}, 3),
        ({"auto_max_step": 99, "auto_max_depth": 1}, 2),
        ({"auto_max_extent": 5}, 3),
        ({"auto_max_extent": 4}, 0),
    ],
)
def test_limits_on_unrolling(options, unrolled):
    assert lowered(1, UnrollLoop=options).count("T.unroll") == unrolled


def test_no_option_is_ignored_in_silence():
    assert lowered(1, instrument_bound_checkers=True, use_async_copy=False, detect_global_barrier=False) == lowered(1)
    for config in ({"use_async_copy": 1}, {"UnrollLoop": {"unroll_local_access": True}}, {"noalias": False}):
        with pytest.warns(UserWarning, match="has no effect"):
            assert lowered(1, **config) == lowered(1)
    with pytest.raises(tvm.TVMError, match="Split the kernel"):
        lowered(1, detect_global_barrier=True)
    with pytest.raises(tvm.TVMError, match="unknown PassContext option"):
        lowered(1, no_such_thing=False)


def test_a_registered_callback_compiles_cuda(monkeypatch):
    results = []

    def compile_to_ptx(code, target):
        assert target.arch == "sm_80"
        results.append(nvcc.compile_cuda(code, target_format="ptx", options=["-O3", "--fmad=true"]))
        return results[-1]

    B = te.compute((3,), lambda i: 41, "B")
    s = te.create_schedule(B.op)
    s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    monkeypatch.setitem(registry._functions, "tvm_callback_cuda_compile", compile_to_ptx)
    module = tvm.build(s, [B], CUDA)
    assert b".target sm_80" in results[0] and module._artifacts[0].device.binary == results[0] + b"\0"
    x = relay.var("x", shape=(3,))
    for count in (2, 3):  # The compile cache does not hide a kernel from it.
        relay.build(tvm.IRModule.from_expr(x + x), CUDA)
        assert len(results) == count
    monkeypatch.setitem(registry._functions, "tvm_callback_cuda_compile", lambda code: None)
    with pytest.raises(tvm.TVMError, match="returned None"):
        tvm.build(s, [B], CUDA)
