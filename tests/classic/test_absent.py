"""The parts that import and then raise, and the names of `topi` for each target."""

import importlib

import numpy as np
import pytest
from support import run_python

import tenloom.classic
from tenloom import TenloomError
from tenloom.classic import absent

tvm = importlib.import_module("tvm")
te, topi = tvm.te, tvm.topi


def test_every_absent_module_imports_and_says_what_to_use():
    for remedy, paths in absent.MODULES.items():
        for path in paths.replace("*", "").split():
            for module in (f"tvm.{path}", f"tvm.{path}.inner"):
                with pytest.raises(TenloomError, match=rf"no {module}\.part\.method \(test_absent") as raised:
                    importlib.import_module(module).part.method(1)
                assert remedy in str(raised.value)


def test_an_absent_name_can_be_stored_but_not_used():
    from tvm.contrib import cudnn
    from tvm.contrib.cuda_graph import cuda_graph_executor
    from tvm.relay.frontend import from_mxnet
    from tvm.topi.arm_cpu.matmul import compute_matmul_sme
    from tvm.topi.cuda.conv3d_winograd import _infer_tile_size
    from tvm.topi.nn.depthwise_conv2d import _get_workload
    from tvm.topi.x86.conv2d_avx_common import _fallback_schedule

    assert cudnn.exists() is False
    stored = cudnn.conv_forward, cuda_graph_executor.create, from_mxnet, topi.cuda.conv2d_nhwc_winograd_pretransformed
    for part in (*stored, compute_matmul_sme, _infer_tile_size, _get_workload, _fallback_schedule):
        for use in (lambda part: part(), bool, list, lambda part: part[0]):
            with pytest.raises(TenloomError, match="Tenloom has no tvm"):
                use(part)
    with pytest.raises(TenloomError, match=r"no tvm\.rpc\.Server"):

        class Derived(tvm.rpc.Server):
            pass


def test_any_module_of_a_target_has_its_names_and_hides_no_function():
    from tvm.topi.generic import conv2d
    from tvm.topi.x86.batch_matmul import batch_matmul

    assert conv2d.schedule_conv2d_nchw is topi.generic.schedule_conv2d_nchw
    assert batch_matmul is topi.x86.batch_matmul
    assert topi.x86.dense_dynamic.__wrapped__ is topi.x86.dense.dense_pack.__wrapped__ is topi.nn.dense
    assert topi.arm_cpu.compute_conv2d_NHWC_hybrid_SVE.__wrapped__ is topi.nn.conv2d_nhwc
    assert tuple(topi.rocm.dense(te.placeholder((2, 3)), te.placeholder((5, 3))).shape) == (2, 5)


def test_the_schedule_of_a_pool_takes_a_layout():
    x = te.placeholder((1, 1, 4, 4))
    y = topi.nn.pool2d(x, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max")
    data, result = np.arange(16, dtype="float32").reshape(1, 1, 4, 4), np.empty((1, 1, 2, 2), "float32")
    tvm.build(topi.x86.schedule_pool(y, "NCHW"), [x, y])(data, result)
    assert (result == data[..., 1::2, 1::2]).all()


def test_topi_at_the_top_level_and_contrib_as_an_attribute():
    script = """
        import sys
        sys.path[:] = [each for each in sys.path if not each.endswith("tests")]  # That has a `topi` of its own.
        import tenloom.classic
        import topi.nn.pad, topi.x86.dense, tvm
        from topi.util import get_const_tuple
        print(topi is tvm.topi, callable(topi.nn.pad), tvm.contrib.cc.create_shared.__name__)
    """
    assert run_python(script) == "True True create_shared\n"
    assert tenloom.classic.tvm.contrib.utils.tempdir


@pytest.mark.parametrize("name", ["sdaccel", "aocl", "aocl_sw_emu", "hexagon", "webgpu", "vpi"])
def test_a_device_that_cannot_run_can_be_named(name):
    assert not tvm.device(name, 0).exist
    assert not tvm.testing.device_enabled(name)
    assert tvm.device("nvptx -mcpu=sm_70", 0) == tvm.cuda(0)


@pytest.mark.parametrize(
    ("use", "remedy"),
    [
        (lambda: tvm.nd.empty((2,), mem_scope="global.texture"), "planned automatically"),
        (lambda: tvm.relay.frontend.from_onnx(None, convert_config={"use_nt_batch_matmul": False}), "Leave it out"),
        (lambda: tvm.relay.Function([], tvm.relay.const(1), type_params=["t"]), "no recursion"),
        (lambda: tvm.relay.device_copy(tvm.relay.const(1), "cpu", "cuda"), "for one target"),
    ],
)
def test_an_absent_option_is_refused_with_its_remedy(use, remedy):
    with pytest.raises(TenloomError, match=remedy):
        use()
