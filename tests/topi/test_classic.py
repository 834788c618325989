import importlib

import numpy as np
import pytest
from topi.harness import agree, noise

import tenloom.classic  # noqa: F401

tvm = importlib.import_module("tvm")
te, topi = tvm.te, tvm.topi


@pytest.mark.parametrize("target", ["llvm", "llvm -device=arm_cpu", "llvm -keys=other"])
def test_a_compute_and_a_schedule_chosen_by_target(target):
    choices = {
        "generic": (topi.nn.batch_matmul, topi.generic.schedule_batch_matmul),
        "cpu": (topi.x86.batch_matmul, topi.x86.schedule_batch_matmul),
    }
    x, y = noise(1, 5, 7), noise(3, 9, 7)
    compute, schedule = topi.testing.dispatch(target, choices)
    topi.testing.compare_numpy_tvm([x, y], x @ y.mT, target, tvm.cpu(), compute, schedule)


def test_dispatch_follows_the_order_of_keys():
    choices = {"generic": 0, "cpu": 1, "arm_cpu": 2}
    found = [topi.testing.dispatch(target, choices) for target in ["llvm -keys=other", "llvm", "llvm -device=arm_cpu"]]
    assert found == [0, 1, 2]


def test_names_of_algorithms_lead_to_the_plain_compute():
    for task in (topi.arm_cpu.conv2d_nchw_spatial_pack, topi.cuda.conv2d_nchw_winograd):
        assert task.__wrapped__ is topi.generic.conv2d_nchw is topi.nn.conv2d_nchw
    assert topi.x86.dense_nopack.__wrapped__ is topi.gpu.dense_small_batch.__wrapped__ is topi.nn.dense
    assert topi.arm_cpu.compute_depthwise_conv2d_nhwc.__wrapped__ is topi.nn.depthwise_conv2d_nhwc
    assert not hasattr(topi.x86, "no_such_operator")


def test_importing_a_module_does_not_hide_the_function_of_its_name():
    assert importlib.import_module("tvm.topi.nn.pad").pad is topi.nn.pad
    assert importlib.import_module("tvm.topi.x86") is topi.x86
    assert importlib.import_module("tvm.topi.transform").reshape is topi.reshape
    assert importlib.import_module("tvm.topi.nn.utils").get_pad_tuple("SAME", (4, 3)) == (2, 1, 1, 1)
    assert callable(topi.nn.pad)


def test_utils():
    n = te.var("n")
    shape = topi.utils.get_const_tuple(te.placeholder((n, 3)).shape)
    assert shape[0] is n and type(shape[1]) is int
    assert topi.utils.get_shape((1, 8, 3, 5), "NCHW", "NHWC4c") == (1, 3, 5, 2, 4)
    assert [topi.utils.get_max_power2_factor(24, limit) for limit in (None, 5)] == [8, 4]
    matrix = noise(3, 4)
    agree(lambda: topi.utils.const_matrix(matrix), lambda: matrix)


def test_a_schedule_written_with_traverse_inline():
    x, w = te.placeholder((1, 2, 5, 5)), te.placeholder((3, 2, 3, 3))
    y = topi.nn.relu(topi.nn.conv2d(x, w, 1, 1, 1, layout="NCHW") + 1)
    schedule, tags = te.create_schedule(y.op), []
    topi.utils.traverse_inline(schedule, y.op, lambda op: tags.append(op.tag))
    assert tags == ["conv2d_nchw", "elemwise", "elemwise"]
    assert "T_add" not in str(tvm.lower(schedule, [x, w, y]))


def test_blocked_depthwise_convolution():
    agree(
        lambda x, w: topi.x86.depthwise_conv2d_NCHWc(x, w, 1, 1, 1, "NCHW4c", "NCHW8c"),
        lambda x, w: topi.testing.depthwise_conv2d_python_nchwc(x, w, 1, 1),
        noise(1, 2, 5, 6, 4),
        noise(2, 1, 3, 3, 1, 8),
    )


@pytest.mark.parametrize("gamma", [(3,), (4, 5)])
def test_instance_norm_takes_either_shape_of_scale(gamma):
    arrays = noise(2, 3, 4, 5), noise(*gamma), np.ones(gamma, "float32")
    agree(
        lambda *xs: topi.nn.instance_norm(*xs, (2, 3)),
        lambda *xs: topi.testing.instance_norm_python(*xs, (2, 3)),
        *arrays,
    )


def test_a_targets_submodules_are_the_target():
    assert importlib.import_module("tvm.topi.cuda.injective").schedule_injective is topi.generic.nn.schedule_dense
    assert importlib.import_module("tvm.topi.x86.dense").dense_pack is topi.x86.dense_pack


@pytest.mark.parametrize("auto_inline", [False, True])
def test_the_default_schedule_is_plain(auto_inline):
    x = te.placeholder((64,))
    y = topi.exp(topi.negative(x))
    text = str(tvm.lower(topi.generic.default_schedule(y, auto_inline), [x, y]))
    assert ("T_negative" in text) != auto_inline


def test_the_forms_of_version_0_7():
    data = noise(1, 2, 4, 6)
    agree(
        lambda x: [
            topi.nn.pool(x, (2, 2), (2, 2), (0, 0, 0, 0), "max"),
            topi.image.resize(x, (5, 7)),
            topi.nn.upsampling(x, 2, 2),
        ],
        lambda x: [
            x.reshape(1, 2, 2, 2, 3, 2).max((3, 5)),
            topi.testing.bilinear_resize_python(x, (5, 7), "NCHW", "half_pixel"),
            topi.testing.upsampling_python(x, (2, 2)),
        ],
        data,
    )
    agree(topi.scatter_add, lambda x, _, new: np.add(x, [0, new.sum()]), noise(2), np.array([1, 1, 1]), noise(3))


def test_scale_and_shift():
    agree(topi.nn.scale_shift_nhwc, lambda x, a, b: x * a + b, noise(1, 2, 3, 5), noise(5), noise(5, seed=1))
