"""The thread pool beside Python's threads, `fork` and PyTorch."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import needs_package, run_python
from support.programs import matmul, plain, small_integers
from support.values import assert_identical, poisoned

import tenloom
from tenloom import te
from tenloom.target.machine import thread_count

# Defines `right()`, which runs a parallel kernel and tells whether its result is right.
PARALLEL = """
import faulthandler, os, signal, threading, numpy as np, tenloom
from tenloom import te
faulthandler.dump_traceback_later(120, exit=True)
n = te.var("n")
a = te.placeholder((n,))
b = te.compute((n,), lambda i: a[i] + 1)
s = te.create_schedule(b.op)
s[b].parallel(b.op.axis[0])
kernel = tenloom.build(s, [a, b])
def right(size=100_003):
    data, out = np.arange(size, dtype="float32"), np.zeros(size, "float32")
    kernel(data, out)
    return bool((out == data + 1).all())
"""


@pytest.mark.parametrize("threads", [1, 16])
def test_any_number_of_threads_covers_any_number_of_iterations(threads):
    assert run_python(PARALLEL + "print(all(map(right, range(300))))", TENLOOM_NUM_THREADS=threads) == "True\n"


@pytest.mark.posix
def test_kernels_run_after_a_fork_even_while_another_thread_has_the_pool():
    script = """
assert right()
def keep_busy():
    while True:
        right()
threading.Thread(target=keep_busy, daemon=True).start()
def forked(depth):
    child = os.fork()
    if child == 0:
        signal.alarm(60)
        os._exit(not (right() and (depth == 0 or forked(depth - 1))))
    return os.waitpid(child, 0)[1] == 0
print(all(forked(1) for _ in range(5)), right())
"""
    assert run_python(PARALLEL + script, TENLOOM_NUM_THREADS=3) == "True True\n"


@pytest.mark.posix
def test_a_child_can_compile_when_forked_while_another_thread_compiles():
    script = """
def build(size):
    c = te.compute((size,), lambda i: te.exp(i.astype("float32")))
    tenloom.build(te.create_schedule(c.op), [c])(np.zeros(size, "float32"))
def keep_compiling():
    for size in range(1000, 10**6):
        build(size)
build(1)
threading.Thread(target=keep_compiling, daemon=True).start()
for size in range(2, 6):
    build(size)
    child = os.fork()
    if child == 0:
        signal.alarm(20)
        build(size + 100)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
os.write(1, b"done")
os._exit(0)
"""
    assert run_python(PARALLEL + script) == "done"


@pytest.mark.slow
def test_kernels_and_torch_take_turns():
    needs_package("torch")
    script = """
import torch
x = torch.ones(256, 256)
print(all(right() and bool((x @ x == 256).all()) for _ in range(20)))
"""
    assert run_python(PARALLEL + script, TENLOOM_NUM_THREADS=2) == "True\n"


def test_one_kernel_from_several_threads():
    kernel, start = tenloom.kernel(matmul(150, 130, 170)), threading.Barrier(4)

    def work(seed):
        a, b = small_integers(150, 170, seed=seed), small_integers(170, 130, seed=seed)
        expected = a @ b
        start.wait()
        for _ in range(30):
            kernel(a, b, out := poisoned((150, 130)))
            assert_identical(out, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_building_from_several_threads():
    limit = sys.getrecursionlimit()
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda size: tenloom.check(tenloom.kernel(matmul(size, 9, 5))), [3, 3, 4, 5, 6, 7]))
    assert [report.compared for report in reports] == [27, 27, 36, 45, 54, 63]
    assert sys.getrecursionlimit() == limit


def test_python_runs_while_a_kernel_does():
    """A kernel that held the GIL could never be seen half done."""
    k = te.reduce_axis((0, 200_000))
    kernel = plain([te.compute((64,), lambda i: te.sum(te.exp(-(i + k).astype("float32") / 1e5), axis=k))])
    seen_half_done = False
    with ThreadPoolExecutor(1) as pool:
        for _ in range(50):
            out = np.zeros(64, "float32")
            call = pool.submit(kernel, out)
            while not call.done() and not seen_half_done:
                snapshot = out.tolist()
                seen_half_done = snapshot[0] != 0 and snapshot[-1] == 0
            if seen_half_done:
                break
    assert seen_half_done


def test_the_environment_sets_the_threads(monkeypatch):
    monkeypatch.setenv("TENLOOM_NUM_THREADS", "")
    monkeypatch.setenv("TVM_NUM_THREADS", "")
    assert 1 <= thread_count() <= os.cpu_count()
    monkeypatch.setenv("TVM_NUM_THREADS", "5")
    assert thread_count() == 5
    monkeypatch.setenv("TENLOOM_NUM_THREADS", " 7 ")
    assert thread_count() == tenloom.Target("llvm").machine.cores == 7
    for wrong in ("0", "-1", "two", "1.5", "257"):
        monkeypatch.setenv("TENLOOM_NUM_THREADS", wrong)
        with pytest.raises(tenloom.TenloomError, match=r"TENLOOM_NUM_THREADS is .* from 1 to 256"):
            thread_count()
