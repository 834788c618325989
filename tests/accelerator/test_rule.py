"""The automatic schedule, and tuning it against simulated cycles."""

import numpy as np
import pytest
from fuzzing.vta_tilings import by_rule
from support.accelerator import convolve, random_inputs, verify

import tenloom
from tenloom import te, topi, vta

# Size, input channels, filters, window and stride.
RESNET_18 = [
    (56, 64, 64, 3, 1), (56, 64, 128, 3, 2), (56, 64, 128, 1, 2), (28, 128, 128, 3, 1), (28, 128, 256, 3, 2),
    (28, 128, 256, 1, 2), (14, 256, 256, 3, 1), (14, 256, 512, 3, 2), (14, 256, 512, 1, 2), (7, 512, 512, 3, 1),
]  # fmt: skip


def requantized(total, shift):
    return topi.cast(topi.clip(topi.right_shift(total, shift), -128, 127), "int8")


@pytest.mark.parametrize(("size", "channels", "filters", "taps", "stride"), RESNET_18)
def test_the_layers_of_resnet_18(size, channels, filters, taps, stride):
    data = te.placeholder((1, channels, size, size), "int8", "data")
    kernel = te.placeholder((filters, channels, taps, taps), "int8", "kernel")
    args = [data, kernel, requantized(topi.nn.conv2d(data, kernel, stride, taps // 2, 1, out_dtype="int32"), 11)]
    with vta.Environment(TARGET="tsim") as env:
        module = tenloom.kernel(args, env.target)
        stats = verify(module, args, lambda *a: np.clip(convolve(*a, stride, taps // 2) >> 11, -128, 127))
    assert stats["gemm_counter"] == (size // stride * taps) ** 2 * channels * filters // 256
    assert stats["gemm_busy_percent"] >= 80 or taps == 1


@pytest.mark.parametrize("seed", range(16))
def test_random_layers_and_choices(seed):
    by_rule(seed)


def test_two_layers_with_work_for_the_cpu_around_them():
    x, first, second = (te.placeholder(shape, "int8") for shape in ((5, 70), (33, 70), (33, 10)))
    hidden = requantized(topi.nn.dense(x, first, None, "int32"), 9)
    scores = topi.nn.matmul(hidden, second, None, "int32")
    args = [x, first, second, topi.max(scores, axis=1)]
    module = tenloom.kernel(args, vta.get_env().target)
    stats = verify(module, args, lambda x, a, b: (np.clip(x.astype(int) @ a.T >> 9, -128, 127) @ b).max(axis=1))
    assert stats["gemm_counter"] == 5 * 3 * 5 + 5 * 1 * 3
    assert tenloom.check(module).compared == 5


def test_a_batch_of_products_and_a_sum_that_is_also_an_output():
    a, b = te.placeholder((3, 4, 32), "int8"), te.placeholder((3, 16, 32), "int8")
    total = topi.nn.batch_matmul(a, b, out_dtype="int32")
    inputs, wide, narrow = random_inputs([a, b]), np.empty((3, 4, 16), "int32"), np.empty((3, 4, 16), "int8")
    tenloom.kernel([a, b, total, topi.cast(total, "int8")], vta.get_env().target)(*inputs, wide, narrow)
    np.testing.assert_equal(wide, inputs[0].astype(int) @ inputs[1].transpose(0, 2, 1))
    np.testing.assert_equal(narrow, wide.astype("int8"))


def test_tuning_finds_fewer_cycles_and_keeps_to_its_design(tmp_path):
    data, weights = te.placeholder((24, 32), "int8"), te.placeholder((80, 32), "int8")
    args, path = [data, weights, topi.nn.dense(data, weights, None, "int32")], tmp_path / "records.jsonl"

    def cycles(env, records=None):
        module = tenloom.kernel(args, env.target, records=records)
        return verify(module, args, lambda x, w: x.astype(int) @ w.T)["cycle_count"]

    with vta.Environment(TARGET="tsim") as env:
        [winner] = tenloom.tune(args, trials=14, target=env.target, records=path, strategy="descent").winners
        assert cycles(env, path) == round(winner.seconds * 1e8) < cycles(env) == round(winner.default_seconds * 1e8)
        with tenloom.PassContext(instruments=[object()]):
            assert tenloom.tune(args, trials=1, target=env.target).winners[0].seconds == winner.default_seconds
        with pytest.raises(tenloom.ArgumentError, match="no cluster"):
            tenloom.tune(args, target=env.target, cluster="nowhere")
    with vta.Environment(TARGET="tsim", DRAM_LATENCY=3) as env:
        cycles(env, records := tenloom.Records(path))
    assert [use.record for use in records.used] == [None]
