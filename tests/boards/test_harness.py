"""The harness on C whose behaviour is known: counts, faults, hangs and bad arguments."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from support.boards import by_hand, emulated, host, processes_in

from tenloom import ArgumentError, BoundsError
from tenloom.micro.boards import BoardError, BoardTimeout, EmulatedBoard, HostBoard
from tenloom.runtime.signature import Fault

X = np.arange(7, dtype="int32") - 3
# Two instructions for each of n rounds.
SPIN = '__asm__ volatile(".syntax unified\\n 1: subs %0, #1\\n bne 1b" : "+l"(n) : : "cc");'
MISBEHAVING = """
if (n == 1) *(volatile int32_t *)0x30000000 = 1;
if (n == 2) __builtin_trap();
if (n == 3) return descend(1 << 30);
if (n == 4) y[n + 3] = 1;
if (n == 5) ((int32_t *)x)[1] += 1;
if (n == 6) for (;;) {}
if (n == 7) return 1;
if (n == 8) *(volatile int32_t *)&table[n] = 0;
if (n == 9) y[0] = x[n - 2];
if (n == 10) y[0] = x[6] * 0x7fffffff;
"""
HELPERS = """
static const int32_t table[9] = {1};
static int32_t descend(int32_t depth) { volatile int32_t kept = depth; return depth ? descend(depth - 1) + kept : 0; }
"""


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert processes_in(tmp_path) == []
    assert list(tmp_path.glob("tenloom-*")) == []


def misbehaving():
    return by_hand(MISBEHAVING, before=HELPERS, faults=(Fault("bounds", ("an index is outside x",)),))


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m0"])
def test_instructions_are_counted_exactly_and_by_layer(cpu):
    body = f"for (int i = 0; i < 7; i++) y[i] = 3 * x[i]; TENLOOM_AFTER_LAYER(0); {SPIN} TENLOOM_AFTER_LAYER(1);"
    with emulated().open(by_hand(body, layers=2, cpu=cpu)) as session:
        rounds = [10, 11, 12, 13, 14, 10, 1_000_003]
        runs = [session.run({"x": X, "n": n}) for n in rounds]
    np.testing.assert_array_equal(runs[0].outputs[0], 3 * X)
    assert [run.count - runs[0].count for run in runs] == [2 * (n - 10) for n in rounds]
    assert len({run.layers[0].count for run in runs}) == 1
    for n, run in zip(rounds, runs, strict=True):
        assert abs(run.layers[1].count - 2 * n) <= 4
        assert 0 <= run.count - sum(layer.count for layer in run.layers) <= 8
        assert run.unit == "instructions"


def test_the_stack_is_measured():
    with emulated().open(by_hand("volatile char room[n]; room[0] = 1;")) as session:
        assert 4000 <= session.run([X, 4000]).stack_bytes < 4100
        assert 40 <= session.run([X, 40]).stack_bytes < 140


@pytest.mark.parametrize("board", [emulated, host])
def test_large_tensors_travel_whole_and_unwritten_outputs_show(board):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 2 * 50_021, "int32")[::2]
    [y] = board().run(by_hand("while (n--) y[n] = ~x[n];", size=x.size), [x, x.size - 1]).outputs
    np.testing.assert_array_equal(y[:-1], ~x[:-1])
    assert y[-1] == 0x7B7B7B7B


@pytest.mark.parametrize(
    ("n", "words"),
    [
        (1, r"(?s)absent or read-only, at 0x30000000.*in probe_run \(probe.c:\d+\)"),
        (2, "an undefined instruction"),
        (3, "the stack overflowed"),
        (4, "wrote outside 'y'"),
        (5, "changed its input 'x'"),
        (8, "absent or read-only"),
    ],
)
def test_a_fault_on_the_emulator_is_explained(n, words):
    with emulated().open(misbehaving()) as session:
        with pytest.raises(BoardError, match=words):
            session.run([X, n])
        with pytest.raises(BoardError, match="session has ended"):
            session.run([X, 0])


@pytest.mark.parametrize(
    ("sanitize", "n", "words"),
    [(False, 1, "Segmentation fault"), (True, 9, "global-buffer-overflow"), (True, 10, "signed integer overflow")],
)
def test_a_fault_on_the_host_is_explained(sanitize, n, words):
    with pytest.raises(BoardError, match=words):
        host(sanitize=sanitize).run(misbehaving(), [X, n])


@pytest.mark.parametrize("board", [emulated, host])
def test_a_hang_ends_at_the_timeout(board, tmp_path):
    with board(timeout=1).open(misbehaving()) as session:
        with pytest.raises(BoardTimeout, match=r"did not finish in 1 s"):
            session.run([X, 6])
        assert processes_in(tmp_path) == []


def test_a_hung_emulator_dies_with_python(tmp_path):
    emulated()
    program = f"""
import os, signal, sys, threading
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import numpy
from support.boards import by_hand, emulated
session = emulated().open(by_hand("for (;;) {{}}"), {str(tmp_path / "project")!r})
threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGKILL]).start()
session.run([numpy.zeros(7, "int32"), 0])
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGKILL
    for _ in range(200):
        if processes_in(tmp_path):
            time.sleep(0.05)
    assert processes_in(tmp_path) == []


def test_bad_arguments_and_a_failed_check_leave_the_session_open():
    refusals = [
        ({"x": X}, "input 'n' is missing"),
        ({"x": X, "n": 0, "z": 0}, "there is no input 'z'"),
        ([X], "there are 1 inputs, and should be 2"),
        (X, "the inputs are a ndarray"),
        ([X.astype("int8"), 0], "is int8, but must be int32"),
        ([X[:5], 0], r"shape \[5\], but must have \[7\]"),
        *(([X, n], "must be one uint32") for n in (-1, 0.5, "1", None, [1])),
    ]
    with host(flags=["-std=c99", "-pedantic-errors"]).open(misbehaving()) as session:
        for inputs, words in refusals:
            with pytest.raises(ArgumentError, match=words):
                session.run(inputs)
        with pytest.raises(BoundsError, match="an index is outside x"):
            session.run([X, 7])
        assert session.run([X, 0]).unit == "nanoseconds"


def test_a_missing_tool_chain_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(BoardError, match=r"(?s)arm-none-eabi-gcc or qemu-system-arm.*apt-get install qemu-system-arm"):
        EmulatedBoard().open(by_hand(""))
    with pytest.raises(BoardError, match=r"(?s)cannot find cc.*apt-get install gcc"):
        HostBoard().open(by_hand(""))


def test_firmware_that_cannot_be_built_is_explained():
    with pytest.raises(BoardError, match=r"(?s)building the firmware failed.*no_such_name"):
        emulated().open(by_hand("y[0] = no_such_name;"))
    with pytest.raises(BoardError, match="does not fit the emulated board's 16 MiB of RAM"):
        emulated().open(by_hand("", size=3 << 20))


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "model.c").write_text("mine")
    with pytest.raises(ArgumentError, match="in use for something else"):
        host().open(by_hand(""), tmp_path)
    assert (tmp_path / "model.c").read_text() == "mine"
