"""The pool's own code under stress, and how many threads it has."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import needs_package, needs_program, run_python

import tenloom
from tenloom.base import system
from tenloom.runtime import cache, native
from tenloom.target.machine import host

RUNTIME = Path(native.__file__).parent


@pytest.fixture(scope="module")
def stress(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    code = cache.compiled(native.runtime_source(host(), native.STANDALONE), host(), optimize=False).code
    (folder / "pool.o").write_bytes(code)
    source = Path(__file__).with_name("pool_stress.c")
    command = [needs_program("gcc"), "-O1", "-DROUNDS=2000", source, "pool.o", "-pthread", "-o", "stress"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "stress"


@pytest.mark.parametrize(
    ("test", "threads"),
    [
        ("races", 2), ("races", 7), ("races", 64), ("wakes", 2), ("wakes", 64), ("fairness", 8), ("fairness", 16),
        ("locality", 2), ("locality", 13), ("extremes", 256),
    ],
)  # fmt: skip
@pytest.mark.slow
def test_the_pool_under_stress(stress, test, threads):
    subprocess.run([stress, test, str(threads)], check=True, timeout=200)


@pytest.fixture(scope="module")
def cores_in_c(tmp_path_factory):
    folder = tmp_path_factory.mktemp("system")
    (folder / "main.c").write_text("""
        #define _GNU_SOURCE
        #include "systems/posix.c"
        #include "systems/linux.c"
        int main(int count, char **arguments) {
            cpu_set_t cpus;
            usable_cpus(&cpus);
            if (count > 1) CPU_ZERO(&cpus);
            for (int at = 2; at < count; at++) CPU_SET(atoi(arguments[at]), &cpus);
            printf("%ld", count > 1 ? cores_among(&cpus, arguments[1]) : CPU_COUNT(&cpus));
        }""")
    command = [needs_program("gcc"), f"-I{RUNTIME}", "main.c", "-Wl,--no-as-needed", "-fopenmp", "-o", "cores"]
    subprocess.run(command, cwd=folder, check=True)
    return lambda *arguments, **options: int(subprocess.check_output([folder / "cores", *arguments], **options))


V1 = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("cpus", "groups", "files", "expected"),
    [
        (range(16), "", {}, 8),
        ([0, 8, 3], "0::/", {"cpu.max": "max 100000"}, 2),
        ([16, 17, 18], "0::/", {}, 3),  # The system says nothing of their cores.
        (range(16), "0::/", {"cpu.max": "350000 100000"}, 3),
        (range(16), "0::/", {"cpu.max": "20000 100000"}, 1),
        (range(4), "0::/", {"cpu.max": "600000 100000"}, 4),
        (range(16), "0::/a:b/c d/e", {"a:b/cpu.max": "100000 50000", "a:b/c d/e/cpu.max": "500000 100000"}, 2),
        (range(16), "3:cpuset:/x\n2:cpu,cpuacct:/docker/1\n0::/", {**V1, "cpu/cpu.cfs_quota_us": "500000"}, 5),
        (range(16), "2:cpuacct,cpu:/", {**V1, "cpu/cpu.cfs_quota_us": "-1"}, 8),
        (range(16), "2:cpuset:/a,cpu,b", {**V1, "cpu/cpu.cfs_quota_us": "100000"}, 8),
    ],
)
@pytest.mark.linux
def test_the_default_is_the_physical_cores_within_the_quota(cores_in_c, tmp_path, cpus, groups, files, expected):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    tree = {siblings.format(cpu): f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)} | {"proc/self/cgroup": groups}
    for name, text in (tree | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.linux.cores_among(frozenset(cpus), tmp_path) == expected
    assert cores_in_c(tmp_path, *map(str, cpus)) == expected


def test_a_c_program_is_not_confined_by_openmp_but_is_by_taskset(cores_in_c):
    cpus, environment = os.sched_getaffinity(0), {"OMP_PROC_BIND": "true"}
    assert cores_in_c(env=environment) == len(cpus)
    assert cores_in_c(env=environment, preexec_fn=lambda: os.sched_setaffinity(0, [max(cpus)])) == 1


# Defines `workers(f)`, the threads that start while it runs, and a model with a long parallel loop.
WORKERS = """
import os, psutil, sys, numpy as np, tenloom
from tenloom.target.machine import thread_count
from support.models import onnx_model
network = onnx_model([("Add", "x y", "sum"), ("Tanh", "sum", "z")], {"x": ["n", 4096], "y": ["n", 4096]}, ["z"])
x = np.ones((1024, 4096), "float32")
def workers(function, rows=1024):
    def threads():
        return {each.id for each in psutil.Process().threads()}
    def runs():
        before = threads()
        for _ in range(5):
            assert np.allclose(function({"x": x, "y": x[:rows]})[0], np.tanh(2))
        return threads() - before
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(1) as caller:  # A run on the main thread would also start the timer of signals.
        return caller.submit(runs).result()
"""
PATH = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])}


@pytest.mark.linux
@pytest.mark.slow
def test_torch_binding_its_threads_confines_neither_the_count_nor_the_workers():
    needs_package("torch")
    script = """
cpus, count = os.sched_getaffinity(0), thread_count()
import torch
assert len(os.sched_getaffinity(0)) == 1 and thread_count() == count
os.environ["TENLOOM_NUM_THREADS"] = "3"
run = tenloom.compile(network).run
started = workers(run)
while any(os.sched_getaffinity(each) != cpus for each in started):  # A new one may not have run yet.
    assert not workers(run)
from tenloom.search.processes import Worker
(tuner := Worker()).start()
assert os.sched_getaffinity(tuner._process.pid) == cpus
tuner.close()
print(len(started))
"""
    assert run_python(WORKERS + script, OMP_PROC_BIND="true", TENLOOM_NUM_THREADS="", **PATH) == "2\n"


@pytest.mark.linux
def test_openmp_does_not_undo_a_narrower_affinity():
    script = """
        import ctypes, os
        os.sched_setaffinity(0, cpus := {min(os.sched_getaffinity(0))})
        ctypes.CDLL("libgomp.so.1")
        from tenloom.base import system
        print(system.usable_cores(), system.worker_cpus() == cpus)
    """
    assert run_python(script, OMP_PROC_BIND="true") == "1 True\n"


@pytest.mark.slow
def test_threads_bounds_models_their_variants_and_their_sessions(tmp_path):
    """Workers start only when they are first needed, so the new threads show how far each limit reaches."""
    script = """
one, two = (tenloom.compile(network, threads=count) for count in (1, 2))
two.save(sys.argv[1])
counts = [workers(one.run), workers(one.run, rows=1), workers(one.session().run), workers(two.run, rows=1)]
counts += [workers(tenloom.load(sys.argv[1], threads=3).run), workers(one.session(threads=4).run, rows=1)]
counts += [workers(two.run), workers(tenloom.load(sys.argv[1], threads=1000).run)]
print(*map(len, counts))
"""
    assert run_python(WORKERS + script, tmp_path / "net.tlm", TENLOOM_NUM_THREADS=5, **PATH) == "0 0 0 1 1 1 0 1\n"


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, np.float32(2)])
def test_a_wrong_number_of_threads_is_refused(threads):
    with pytest.raises(tenloom.ArgumentError, match="threads is"):
        tenloom.compile("absent.onnx", threads=threads)
    with pytest.raises(tenloom.ArgumentError, match="does not run on the thread pool"):
        tenloom.compile("absent.onnx", target="c", threads=2)
