"""Compiling a model's kernels on several processes."""

import functools
import itertools
import os
import signal
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.graphs import normal
from support.models import assert_outputs

from tenloom import BoundsError, PassContext, relay, te
from tenloom.base.system import forking

WIDTHS = 9, 17, 24, 33, 40, 7, 50

pytestmark = pytest.mark.linux


def children():
    return set(Path(f"/proc/self/task/{threading.get_native_id()}/children").read_text().split())


@pytest.fixture
def forks(monkeypatch, tmp_path):
    """Starts from an empty cache with three processes, counts the forks, and sees that none is left."""
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path))
    monkeypatch.setenv("TENLOOM_NUM_THREADS", "3")
    made, fork, before = [], os.fork, children()
    monkeypatch.setattr(os, "fork", lambda: made.append(None) or fork())
    monkeypatch.setattr(forking, "can_fork", lambda: True)  # The test runner's own threads may stir.
    yield made
    assert children() <= before


def network(activation=relay.tanh):
    y, weights = (
        relay.var("x", shape=(te.size_var("n"), WIDTHS[0])),
        [normal(after, before) / 4 for before, after in itertools.pairwise(WIDTHS)],
    )
    for weight in weights:
        y = activation(relay.nn.dense(y, relay.const(weight)))
    return y, lambda data: functools.reduce(lambda y, weight: np.tanh(y @ weight.T), weights, data)


def test_processes_make_the_same_code_as_one_does_and_a_hit_starts_none(forks, monkeypatch, tmp_path):
    own = relay.operator("my_tanh")(lambda data: te.compute(data.shape, lambda *at: te.tanh(data(*at))))
    (graph, expected), data = network(own), normal(13, WIDTHS[0])
    shared = relay.build(graph)
    assert_outputs(shared.run({"x": data}), [expected(data)], 1e-5)
    relay.build(graph)
    assert len(forks) == 2
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(forking, "can_fork", lambda: False)
    alone = relay.build(graph)
    assert len(forks) == 2
    assert [each.code for each in shared._program.kernels] == [each.code for each in alone._program.kernels]


def test_a_tiny_model_and_one_with_instruments_stay_in_this_process(forks):
    class Counter:
        lowered = 0

        def run_before_pass(self, module, info):
            self.lowered += info.name == "flatten_buffers"

    relay.build(relay.nn.softmax(relay.nn.dense(relay.var("x", shape=(2, 8)), relay.const(normal(8, 8)))))
    with PassContext(instruments=[counter := Counter()]):
        relay.build(network()[0])
    assert (counter.lowered, forks) == (len(WIDTHS) - 1, [])


def test_the_first_faulty_kernel_raises_whichever_process_met_it(forks):
    @relay.operator("shifted")
    def shifted(data):
        return te.compute(data.shape, lambda i, j: data[i, j + (data.shape[1].value > 20)], f"wide{data.shape[1]}")

    with pytest.raises(BoundsError, match=r"wide24 reads outside .* \(test_compile_workers.py:\d+\)"):
        relay.build(network(shifted)[0])
    assert forks


def tasks_where_copies(act, count=6):
    """Tasks that give their squares, unless a copy's `act` keeps it from that. The parent is slow to take one."""
    parent = os.getpid()

    def task(number):
        time.sleep(0.05) if os.getpid() == parent else act()
        return number * number

    return [functools.partial(task, number) for number in range(count)]


@pytest.mark.parametrize("act", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: time.sleep(600)])
def test_a_copy_that_fails_dies_or_hangs_only_loses_its_task(forks, monkeypatch, act):
    monkeypatch.setattr(forking, "_SECONDS_OF_PATIENCE", 0.1)
    results = forking.share(tasks_where_copies(act), 2, lambda started: None)
    assert len(results) >= 5 and all(square == number * number for number, square in results.items())


def test_a_copys_warnings_are_repeated_and_its_signals_are_not_handled(forks):
    def act():
        os.kill(os.getpid(), signal.SIGINT)
        warnings.warn("from a copy", stacklevel=1)

    with pytest.warns(UserWarning, match="from a copy"):
        assert len(forking.share(tasks_where_copies(act, 20), 2, lambda started: None)) == 20


def test_ctrl_c_ends_the_copies(forks):
    with pytest.raises(KeyboardInterrupt):
        forking.share(tasks_where_copies(lambda: time.sleep(600)), 3, lambda _: signal.raise_signal(signal.SIGINT))
    assert len(forks) == 2


def test_all_is_done_here_if_no_process_can_start(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert forking.share([lambda: "a", lambda: "b"], 4, lambda started: None) == {0: "a", 1: "b"}


def test_a_busy_thread_forbids_forking_and_a_sleeping_one_does_not(monkeypatch):
    def wait_and_work():
        asleep.wait()
        while not finished:
            square @ square

    asleep, finished, square = threading.Event(), [], normal(64, 64)
    (thread := threading.Thread(target=wait_and_work)).start()
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread(), thread])
    try:
        assert any(forking.can_fork() for _ in range(1000))
        asleep.set()
        assert not any(forking.can_fork() for _ in range(10))
    finally:
        finished.append(asleep.set())
        thread.join()
