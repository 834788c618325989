"""Kernels that are more than formulas, in the compile cache."""

import numpy as np
import pytest
from support.graphs import normal, run_graph
from support.models import assert_outputs

from tenloom import BoundsError, relay, te, tir
from tenloom.te.describe import describe


def recurrence(x, rate, lag=1):
    """Decays each row into the one `lag` below it."""

    @relay.operator("decay")
    def decay(data):
        state = te.placeholder(data.shape)
        first = te.compute((2, 4), lambda t, i: data[t, i])
        return te.scan(first, te.compute(data.shape, lambda t, i: state[t - lag, i] * rate + data[t, i]), state)

    return decay(x)


def test_kernels_of_loops_and_scans_are_cached_and_told_apart(monkeypatch):
    x, data = relay.var("x", shape=(4, 4)), normal(4, 4)

    def decayed(rate, lag=1):
        rows = data.copy()
        for t in (2, 3):
            rows[t] += rows[t - lag] * rate
        return rows

    def check_all():
        for graph, expected in [
            (relay.sort(x, 0), np.sort(data, 0)),
            (relay.sort(x, 1), np.sort(data, 1)),
            (relay.sort(x, 1, False), -np.sort(-data, 1)),
            (relay.cumsum(x, 1), data.cumsum(1)),
            (relay.cumprod(x, 1), data.cumprod(1)),
            (recurrence(x, 0.5), decayed(0.5)),
            (recurrence(x, 0.25), decayed(0.25)),
            (recurrence(x, 0.25, 2), decayed(0.25, 2)),
        ]:
            assert_outputs(run_graph(graph, data), [expected], 1e-5)

    check_all()
    monkeypatch.setattr(te.Schedule, "__init__", None)  # A hit schedules nothing.
    check_all()


def test_a_kernel_that_calls_other_code_has_no_cache_key():
    data = te.placeholder((4,))
    result = te.extern((4,), [data], lambda ins, outs: tir.call_packed("mine", ins[0], outs[0]))
    assert describe([data], [result], []) is None


def test_a_kernel_from_another_line_hits_and_its_errors_name_that_line(monkeypatch, tmp_path):
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path))
    pick = relay.operator("pick")(lambda data, at: te.compute(at.shape, lambda i: data[at[i]], "picked"))
    source = "x, at = relay.var('x', shape=(4,)), relay.var('at', shape=(2,), dtype='int32')\n"
    source += "model = relay.build(relay.Function([x, at], relay.sort(pick(x, at), 0)))"
    for file, skipped in ("first.py", 0), ("second.py", 7):
        pick._compute.__code__ = pick._compute.__code__.replace(co_filename=file, co_firstlineno=50 + skipped)
        exec(compile("\n" * skipped + source, file, "exec"), names := {"relay": relay, "pick": pick})
        with pytest.raises(BoundsError, match=rf"picked \({file}:{50 + skipped}\) reads outside"):
            names["model"].run({"x": normal(4), "at": np.array([1, 4], "int32")})
        monkeypatch.setattr(te.Schedule, "__init__", None)


def test_layers_that_differ_only_in_their_stride_share_a_kernel():
    weights, x = [normal(8, 8, 1) * (1 + at) for at in range(3)], relay.var("x", shape=(1, 8, te.size_var("n")))
    levels = [x := relay.nn.max_pool1d(x, 2, 2) for _ in weights]
    model = relay.build(relay.Tuple([relay.nn.conv1d(y, relay.const(w)) for y, w in zip(levels, weights, strict=True)]))
    assert len({layer.kernel for layer in model._layers if "nn.conv1d" in layer.operators}) == 1
    for length in 8, 61, 300:
        data = y = normal(1, 8, length)
        pooled = [y := y[..., : y.shape[2] // 2 * 2].reshape(1, 8, -1, 2).max(3) for _ in weights]
        assert_outputs(model.run({"x": data}), [w[..., 0] @ y for y, w in zip(pooled, weights, strict=True)], 1e-5)
