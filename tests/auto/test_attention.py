"""Attention with an online softmax, against NumPy in float64."""

import numpy as np
import pytest
from support.attention import causal, expected, normal, operands, program, run
from support.programs import X86_TARGETS, runs_here

import tenloom
from tenloom import relay, te, topi
from tenloom.analysis.verify import verify
from tenloom.interp import interpret
from tenloom.ir.stmt import PROVED_SAFE
from tenloom.te.emit import to_function

LOWEST = np.finfo("float32").min
TARGETS = ["llvm", *(target for target in X86_TARGETS.values() if runs_here(target))]


@pytest.fixture(scope="module", params=TARGETS[:3])
def symbolic(request):
    return tenloom.kernel(program(te.size_var("n"), te.size_var("t")), target=request.param)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 700), (5, 17), (90, 90), (301, 530), (9, 4), (0, 3)])
def test_masks_at_any_length(symbolic, queries, keys, hidden):
    """With more queries than keys, the first see nothing."""
    inputs = [*operands(queries, keys), causal(queries, keys, hidden)]
    inputs[3][1, ..., keys // 4 : keys // 2] = hidden
    np.testing.assert_allclose(run(symbolic, *inputs), expected(*inputs), atol=2e-3 if hidden == -1e4 else 1e-5)


def test_a_query_has_the_same_bits_alone_and_in_a_batch(symbolic):
    q, k, v, mask = *operands(600, 600), causal(600, 600, -np.inf)
    whole = run(symbolic, q * 3, k, v, mask)
    for at in (0, 255, 256, 599):
        parts = (q * 3)[:, :, at : at + 1], k[:, :, : at + 1], v[:, :, : at + 1], mask[:, :, at : at + 1, : at + 1]
        np.testing.assert_array_equal(run(symbolic, *map(np.ascontiguousarray, parts))[:, :, 0], whole[:, :, at])


def test_hard_values(symbolic):
    q, k, v, mask = *operands(7, 600), np.zeros((2, 1, 7, 600), "float32")
    mask[0, 0, 0, :300], mask[0, 0, 1, 599], mask[0, 0, 2, 5], mask[0, 0, 3, 400] = -np.inf, 1e30, np.nan, np.inf
    k[1, 0, 500], v[1, 1, 3, 2], q[0, 0, 5] = 1e4, np.inf, np.nan
    np.testing.assert_allclose(run(symbolic, q, k, v, mask), expected(q, k, v, mask), atol=1e-5)


@pytest.mark.parametrize(("features", "channels"), [(1, 2), (64, 64), (33, 130)])
def test_sinks_a_cap_and_a_boolean_mask_at_fixed_sizes(features, channels):
    arrays = [*operands(23, 270, 4, 4, features, channels), causal(23, 270, 1) == 0, normal(4)]
    q, k, v, mask, sinks = inputs = [
        relay.var(f"x{at}", shape=x.shape, dtype=x.dtype.name) for at, x in enumerate(arrays)
    ]
    model = relay.build(relay.Function(inputs, relay.nn.attention(q, k, v, mask, softcap=2.0, sinks=sinks)))
    [out] = model.run({f"x{at}": x for at, x in enumerate(arrays)})
    np.testing.assert_allclose(out, expected(*arrays[:3], np.where(arrays[3], 0, -np.inf), 2.0, arrays[4]), atol=1e-5)


def test_the_loops_pass_the_verifier_and_the_interpreter_and_replay():
    args = program(3, 259, 2, 3, 1, 2, 1)
    schedule = te.create_schedule(args[-1].op)
    schedule.use_online_softmax(args[-1], 4, 4, 2, 8)
    replayed = schedule.trace.apply(te.create_schedule(args[-1].op))
    function = to_function(replayed, args).with_attr(PROVED_SAFE, False)
    verify(function)
    inputs = [*operands(3, 259, 2, 1, 2, 3, 1), causal(3, 259, -np.inf)[:1]]
    np.testing.assert_allclose(run(lambda *arrays: interpret(function, *arrays), *inputs), expected(*inputs), atol=1e-5)


def test_what_is_not_attention_is_refused_and_the_rewrite_can_be_turned_off():
    x = te.placeholder((4, 4), name="x")
    y = topi.nn.matmul(topi.nn.relu(topi.nn.matmul(x, x)), x)
    with pytest.raises(tenloom.ScheduleError, match="not attention"):
        te.create_schedule(y.op).use_online_softmax(y, 4, 4, 2, 1)
    inputs = [*operands(3, 40), causal(3, 40, -np.inf)]
    inputs[3][..., 20:], inputs[2][:, :, 39] = -np.inf, np.nan
    assert not np.isnan(run(tenloom.kernel(program(3, 40)), *inputs)).any()
    with tenloom.PassContext(disabled_pass=["use_online_softmax"]):
        assert np.isnan(run(tenloom.kernel(program(3, 40)), *inputs)).all()
