"""Kernels that are more than formulas, in the compile cache."""

import numpy as np
from support.graphs import normal, run_graph
from support.models import assert_outputs

from tenloom import relay, te, tir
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
