"""What differs between operating systems, tested on the one at hand. `test_windows.py` also runs this under Wine."""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from support import run_python
from support.models import onnx_model, text_model, text_outputs, tokens
from support.programs import matmul, plain
from support.values import assert_identical, poisoned

import tenloom
from tenloom import te
from tenloom.base import system
from tenloom.runtime.c.host import compiler_command
from tenloom.search.lines import append_line, read_lines
from tenloom.search.processes import Worker, WorkerError, WorkerTimeout
from tenloom.search.remote import device_lock
from tenloom.target.machine import host

TESTS = str(Path(__file__).parents[1])
PATH = {"PYTHONPATH": os.pathsep.join([TESTS, os.environ.get("PYTHONPATH", "")])}


def test_the_machine_is_described():
    assert host().system == {"linux": "linux", "darwin": "macos", "win32": "windows"}[sys.platform]
    assert 1 <= system.usable_cores() <= psutil.cpu_count()
    assert 1 << 14 <= host().l1_bytes < host().l2_bytes <= 1 << 24
    available, total = system.memory_bytes()
    assert 0 < available <= total == psutil.virtual_memory().total


def test_a_model_runs_on_several_threads_and_agrees_with_numpy():
    script = """
        import numpy as np, psutil, tenloom
        from support.models import onnx_model
        random = np.random.default_rng(0)
        x, w = random.integers(-3, 4, (517, 301)).astype("f4"), random.integers(-3, 4, (301, 203)).astype("f4") / 64
        nodes = [("MatMul", "x w", "y"), ("Softmax", "y", "z")]
        model = tenloom.compile(onnx_model(nodes, {"x": ["n", 301]}, ["z"], {"w": w}))
        before = psutil.Process().num_threads()
        for _ in range(20):
            powers = np.exp((x @ w).astype("f8"))
            np.testing.assert_allclose(model.run({"x": x})[0], powers / powers.sum(1, keepdims=True), rtol=1e-5)
        print(psutil.Process().num_threads() - before >= 3)
    """
    assert run_python(script, TENLOOM_NUM_THREADS=4, OPENBLAS_NUM_THREADS=1, **PATH) == "True\n"


def test_a_frame_of_several_pages_and_a_call_of_the_c_library_on_a_new_thread():
    """Windows commits a stack page by page, so a frame that skips one must probe it."""
    a = te.placeholder((3, 8000))
    b = te.compute(a.shape, lambda i, j: te.sin(a[i, j]))
    c = te.compute(a.shape, lambda i, j: b[i, 7999 - j] + b[i, j])
    schedule = te.create_schedule(c.op)
    schedule[b].compute_at(schedule[c], c.op.axis[0])
    kernel, out = tenloom.build(schedule, [a, c]), poisoned((3, 8000))
    data = np.geomspace(1, 1e30, out.size, dtype="f4").reshape(out.shape)
    assert "__chkstk" in kernel.get_source("asm") or sys.platform != "win32"
    (thread := threading.Thread(target=kernel, args=(data, out))).start()
    thread.join()
    sines = np.sin(data.astype("f8"))
    np.testing.assert_allclose(out, sines + sines[:, ::-1], atol=1e-6)


def test_a_missing_function_is_named():
    a = te.placeholder((2,))
    kernel = plain([a, te.compute((2,), lambda i: tenloom.tir.call_pure_extern("float32", "no_such_function", a[i]))])
    with pytest.raises(tenloom.ProgramError, match="no_such_function"):
        kernel(*np.ones((2, 2), "float32"))


def test_a_mapped_model_goes_on_running_when_its_file_is_replaced(tmp_path):
    path, ids = tmp_path / "größer 模型.tlm", tokens(2, 9)
    text_model().save(path)
    old = tenloom.load(path, mmap=True)
    text_model(scale=2).save(path)
    for model, scale in (old, 1), (tenloom.load(path), 2):
        for actual, expected in zip(model.run({"ids": ids}), text_outputs(ids, scale), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("other", ["linux-gnu", "pc-windows-msvc", "apple-darwin"])
def test_code_for_another_system_is_refused_and_a_fleet_chooses_its_own(other, tmp_path):
    target = f"llvm -mtriple={host().arch}-{other}"
    text_model([target, "llvm"]).save(tmp_path / "both.tlm")
    assert_identical(tenloom.load(tmp_path / "both.tlm").run({"ids": tokens(1, 5)})[0], text_outputs(tokens(1, 5))[0])
    if tenloom.Target(target).machine.system != host().system:
        text_model(target).save(tmp_path / "net.tlm")
        with pytest.raises(tenloom.TargetError, match=f"it is built for {host().arch}-{other}, and this machine is"):
            tenloom.load(tmp_path / "net.tlm")


def test_the_cache_needs_no_platformdirs_once_it_has_a_folder():
    script = """
        import sys, tenloom
        from support.programs import vector_add
        tenloom.check(tenloom.kernel(vector_add(3)))
        print(sorted({"platformdirs", "psutil"} & sys.modules.keys()))
    """
    assert run_python(script, **PATH) == "[]\n"


def test_the_command_prints_any_name(tmp_path):
    onnx.save(onnx_model([("Relu", "输入", "y")], {"输入": [3]}, ["y"]), path := tmp_path / "a 模型.onnx")
    command = [sys.executable, "-m", "tenloom", "compile", path, "--no-check"]
    environment = {**os.environ, "PYTHONUTF8": "0", "LC_ALL": "C.UTF-8"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "a 模型.tlm" in done.stdout.decode()


def test_a_compiler_is_a_path_or_a_command_line(tmp_path):
    (program := tmp_path / "my cc").touch()
    assert compiler_command(str(program)) == [str(program)]
    assert compiler_command(f'"{program}" -O1') == [str(program), "-O1"]


@contextlib.contextmanager
def attempt(lock):
    """Yields an event that is set once another thread has had a lock."""
    had = threading.Event()

    def take():
        with lock:
            had.set()

    (thread := threading.Thread(target=take)).start()
    yield had
    thread.join()


def test_builds_share_a_host_and_a_timing_has_it_alone_but_no_other_host(monkeypatch):
    with contextlib.ExitStack() as held:
        held.enter_context(device_lock(shared=True))
        with attempt(device_lock(shared=True)) as had:
            assert had.wait(60)
        with monkeypatch.context() as patch:
            patch.setattr("socket.gethostname", lambda: "another")
            with attempt(device_lock(shared=False)) as had:
                assert had.wait(60)
        with attempt(device_lock(shared=False)) as had:
            assert not had.wait(0.1)
            held.close()
            assert had.wait(60)


@pytest.mark.posix
@pytest.mark.parametrize("shared", [True, False])
def test_locks_are_taken_as_nfs_needs(shared, monkeypatch, tmp_path):
    """NFS makes `flock` a lock of POSIX, which checks how the file was opened."""
    import fcntl

    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    with device_lock(shared=shared):
        append_line(tmp_path / "log", "1")
    assert read_lines(tmp_path / "log") == [(1, b"1")]


CRASH = """
import numpy as np, tenloom
from tenloom import te, tir
out = te.compute((1,), lambda i: tir.call_extern("int32", "atoi", tir.const(8, "int64")))
tenloom.build(te.create_schedule(out.op), [out])(np.zeros(1, "int32"))
"""


@pytest.mark.slow
def test_a_worker_that_crashes_or_hangs_is_replaced():
    worker = Worker()
    try:
        first = worker.call(os.getpid, timeout=60)
        with pytest.raises(WorkerError, match="exited with status 7"):
            worker.call(os._exit, 7, timeout=60)
        with pytest.raises(WorkerError, match="the worker was killed"):
            worker.call(exec, CRASH, {}, timeout=60)
        with pytest.raises(WorkerTimeout):
            worker.call(time.sleep, 600, timeout=0.1)
        assert not psutil.pid_exists(first)
    finally:
        worker.stop()


@pytest.mark.slow
def test_tuning_gives_a_right_kernel(tmp_path):
    tenloom.tune(matmul(40, 64, 48), trials=3, records=tmp_path / "log.jsonl")
    records = tenloom.Records(tmp_path / "log.jsonl")
    assert tenloom.check(tenloom.kernel(matmul(40, 64, 48), records=records)).compared and records.used


ECHO = """
import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdin=subprocess.DEVNULL)
os.write(1, b"%10d" % child.pid)
while data := os.read(0, 1 << 16):
    sys.stdout.buffer.write(data), sys.stdout.flush()
"""


def test_a_group_of_processes_has_pipes_that_never_block_and_ends_as_one():
    group, sent, received = system.ProcessGroup(), bytes(range(256)) * 1000, b""
    with group.start([sys.executable, "-c", ECHO], bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            pipes, rest = system.Pipes(child.stdin, child.stdout, 0.01), sent
            while len(received) < 10 + len(sent):
                rest = rest[pipes.write(rest[:5000]) :] if rest else rest
                received += pipes.read(1 << 16)
            assert received[10:] == sent
            grandchild = psutil.Process(int(received[:10]))
        finally:
            group.kill()
        with pytest.raises(BrokenPipeError):
            while not pipes.read(1):  # The grandchild holds the pipe open too.
                pass
    with contextlib.suppress(psutil.NoSuchProcess):
        while grandchild.status() != psutil.STATUS_ZOMBIE and grandchild.is_running():
            time.sleep(0.01)


def test_symbols_of_the_c_library_and_of_python_are_found():
    absolute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(system.symbol_address("abs"))
    assert absolute(-3) == 3 and system.symbol_address("no_such_function") is None
    assert system.symbol_address("Py_DecRef") == ctypes.cast(ctypes.pythonapi.Py_DecRef, ctypes.c_void_p).value
