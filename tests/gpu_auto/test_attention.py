"""Attention as one GPU kernel, against NumPy in float64."""

import functools

import numpy as np
import pytest
from support.attention import causal, expected, normal, operands, program, run
from support.gpu_rules import HOPPER, LARGE_OPENCL, built_as_by_the_tuner, scheduled
from support.gpus import on_gpu

import tenloom
from tenloom import relay, te
from tenloom.interp import interpret

LOWEST = np.finfo("float32").min


def kernels_of(module):
    return module._artifacts[0].device.kernels


@pytest.fixture(scope="module")
def symbolic(kind):
    args = program(te.size_var("n"), te.size_var("t"))
    return on_gpu(scheduled(args[-1:], LARGE_OPENCL)[0], args, kind)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 300), (5, 17), (45, 130), (9, 4), (0, 3)])
def test_masks_at_any_length(symbolic, queries, keys, hidden):
    """With more queries than keys, the first see nothing."""
    inputs = [*operands(queries, keys), causal(queries, keys, hidden)]
    inputs[3][1, ..., keys // 4 : keys // 2] = hidden
    np.testing.assert_allclose(run(symbolic, *inputs), expected(*inputs), atol=2e-3 if hidden == -1e4 else 1e-5)


def test_no_keys_give_zeros(symbolic):
    assert not run(symbolic, *operands(3, 0), causal(3, 0, 0)).any()


def test_hard_values(symbolic):
    q, k, v, mask = *operands(7, 200), np.zeros((2, 1, 7, 200), "float32")
    mask[0, 0, 0, :100], mask[0, 0, 1, 199], mask[0, 0, 2, 5], mask[0, 0, 3, 150] = -np.inf, 1e30, np.nan, np.inf
    k[1, 0, 170], v[1, 1, 3, 2], q[0, 0, 5] = 1e4, np.inf, np.nan
    np.testing.assert_allclose(run(symbolic, q, k, v, mask), expected(q, k, v, mask), atol=1e-5)


def test_tiles_of_keys_that_no_query_sees_are_skipped(symbolic):
    q, k, v, mask = *operands(4, 200), np.zeros((2, 1, 4, 200), "float32")
    mask[..., 50:] = -np.inf
    right = expected(q, k, v, mask)
    v[:, :, 64:] = np.nan
    np.testing.assert_allclose(run(symbolic, q, k, v, mask), right, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "features", "channels"), [(23, 1, 2), (1, 64, 64), (23, 33, 130)])
def test_a_model_with_sinks_a_cap_and_a_boolean_mask(kind, queries, features, channels):
    arrays = [*operands(queries, 70, 4, 4, features, channels), causal(queries, 70, 1) == 0, normal(4)]
    inputs = [relay.var(f"x{at}", shape=x.shape, dtype=x.dtype.name) for at, x in enumerate(arrays)]
    graph = relay.Function(inputs, relay.nn.attention(*inputs[:4], softcap=2.0, sinks=inputs[4]))
    model = tenloom.compile(graph, target=kind)
    assert [len(each.device.kernels) for each in model._program.kernels] == [1]
    [out] = model.run({f"x{at}": x for at, x in enumerate(arrays)})
    np.testing.assert_allclose(out, expected(*arrays[:3], np.where(arrays[3], 0, -np.inf), 2.0, arrays[4]), atol=1e-5)


def test_the_interpreter_finds_no_race_and_no_unset_read():
    args = program(5, 11, 3, 5, 1, 2, 1)
    schedule = te.create_schedule(args[-1].op)
    schedule.use_gpu_online_softmax(args[-1], 2, 2, 2, 2)
    with tenloom.Target("opencl"):
        loops = tenloom.lower(schedule.trace.apply(te.create_schedule(args[-1].op)), args)["main"]
    inputs = [*operands(5, 11, 2, 1, 3, 5, 1), causal(5, 11, -np.inf)[:1]]
    np.testing.assert_allclose(run(functools.partial(interpret, loops), *inputs), expected(*inputs), atol=1e-5)


@pytest.mark.slow
def test_it_is_one_kernel_unless_it_is_turned_off_or_a_head_does_not_fit():
    def count(args):
        return len(kernels_of(built_as_by_the_tuner(scheduled(args[-1:], HOPPER)[0], args)))

    assert count(program(512, 512, 128, 128)) == 1
    assert count(program(4, 4, 20_000, 4)) > 1
    with tenloom.PassContext(disabled_pass=["use_online_softmax"]):
        assert count(program(4, 4)) > 1
