"""Tuners in processes of their own, which are interrupted, killed and run side by side. None has a main guard."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.tuning import are_gone, fast, listed_task, matmul, one_element_off, outcomes, plain, sluggish, wait_until

import tenloom
from tenloom.search.records import read_records

TESTS = str(Path(__file__).parents[1])

HANGING = """
import signal, sys
from support.tuning import *
from tenloom.search.jobs import Timing
from tenloom.search.laboratory import Options
from tenloom.search.pools import LocalPool
from tenloom.search.strategies import grid
from tenloom.search.tuner import Tuner

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
task = listed_task(sluggish, one_element_off, fast, hang)
options = Options(timing=Timing(adaptive=False), run_timeout=10_000)
with Tuner([task], strategy=grid, options=options, pool=LocalPool(1), log=sys.argv[1]) as tuner:
    tuner.tune()
"""


@contextlib.contextmanager
def running(tmp_path, source, *arguments):
    script = tmp_path / "script.py"
    script.write_text(source)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([TESTS, *sys.path]), "TENLOOM_NUM_THREADS": "1"}
    command = [sys.executable, script, *map(str, arguments)]
    group = 0 if os.name == "posix" else None
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, process_group=group) as process:
        try:
            yield process
        finally:
            process.kill()


def workers_once_stuck(process, log):
    wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") == 3)
    workers = psutil.Process(process.pid).children(recursive=True)
    assert len(workers) == 2
    return workers


@pytest.mark.posix
def test_ctrl_c_keeps_every_finished_trial_and_names_a_winner(tmp_path):
    log = tmp_path / "log.jsonl"
    with running(tmp_path, HANGING, log) as process:
        workers = workers_once_stuck(process, log)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        errors = process.communicate(timeout=120)[1]
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")
    assert are_gone(workers)
    *trials, winner = read_records(log)
    assert [each.outcome for each in trials] == ["ok", "wrong", "ok"]
    assert (winner.winner, winner.trace) == (True, "fast")


def test_a_tuner_killed_while_writing_leaves_no_worker_and_is_resumed(tmp_path, tuned, monkeypatch):
    log = tmp_path / "log.jsonl"
    with running(tmp_path, HANGING, log) as process:
        workers = workers_once_stuck(process, log)
        process.kill()
        wait_until(lambda: are_gone(workers))
    finished = read_records(log)
    with log.open("ab") as stream:
        stream.write(log.read_bytes()[:150])

    monkeypatch.setenv("TENLOOM_NUM_THREADS", "1")
    task = listed_task(sluggish, one_element_off, fast, plain)
    with pytest.warns(UserWarning, match="log.jsonl, line 4, is skipped: it is cut short"):
        tuner = tuned(task, log=log)
    # The default and the best are timed afresh, and what is known to be wrong is not tried again.
    assert outcomes(tuner) == {"sluggish": "ok", "fast": "ok", "plain": "ok"}
    with pytest.warns(UserWarning, match="line 4"):
        assert read_records(log) == [*finished, *(trial.record for trial in tuner.trials), tuner.winners[task]]


def test_two_tuners_share_a_file(tmp_path, monkeypatch):
    source = """
import sys, tenloom
from support.tuning import matmul
tenloom.tune(matmul(int(sys.argv[2]), 64, 48), trials=5, records=sys.argv[1])
"""
    log = tmp_path / "log.jsonl"
    with running(tmp_path, source, log, 40) as first, running(tmp_path, source, log, 72) as second:
        assert [each.communicate(timeout=300)[1] for each in (first, second)] == ["", ""]
    records = tenloom.Records(log)
    assert len(records) == 12
    monkeypatch.setenv("TENLOOM_NUM_THREADS", "1")
    for rows in (40, 72):
        tenloom.check(tenloom.kernel(matmul(rows, 64, 48), records=records))
    assert [(use.record.winner, use.record.name) for use in records.used] == [
        (True, "C float32[40, 64]"),
        (True, "C float32[72, 64]"),
    ]
