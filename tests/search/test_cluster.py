"""Tuning on real Dask clusters, which listen only on 127.0.0.1."""

import contextlib
import gc
import subprocess
import sys
import threading

import psutil
import pytest
from support.needs import needs_package, needs_program
from support.tuning import (
    are_gone,
    fast,
    hang,
    listed_task,
    matmul,
    one_element_off,
    outcomes,
    plain,
    segfault,
    sluggish,
    wait_until,
)

import tenloom
from tenloom.search import cluster as clusters
from tenloom.search.cluster import Cluster, ClusterPool
from tenloom.search.remote import device_lock
from tenloom.target.machine import host

pytestmark = pytest.mark.slow

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


@contextlib.contextmanager
def started(**options):
    distributed = needs_package("distributed")
    with distributed.LocalCluster(processes=True, threads_per_worker=1, **LOOPBACK, **options) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster():
    with started(n_workers=2, resources={"bench": 1}) as running:
        yield running


def processes_of(cluster):
    return [
        psutil.Process(nanny.pid)
        for _, nanny in sorted(cluster.workers.items(), key=lambda each: each[1].worker_address)
    ]


def test_bad_candidates_harm_no_dask_worker_and_nothing_is_left_running(cluster, tuned):
    workers = processes_of(cluster)
    task = listed_task(sluggish, segfault, one_element_off, hang, fast)
    tuner = tuned(task, pool=ClusterPool(Cluster(cluster.scheduler_address, "bench")))
    assert list(outcomes(tuner).values()) == ["ok", "run-error", "wrong", "run-timeout", "ok"]
    assert tuner.winners[task].trace == "fast"
    assert processes_of(cluster) == workers
    assert [worker.children() for worker in workers] == [[], []]


@pytest.mark.parametrize(
    ("device", "target", "wanted"),
    [
        ("h100", "llvm", "resources h100"),
        (None, f"llvm -mtriple={'aarch64' if host().arch == 'x86_64' else 'x86_64'}-linux-gnu", "-linux-gnu"),
        ("bench", "llvm -num-cores=256", "-num-cores=256"),
    ],
)
def test_hardware_that_no_worker_has_is_an_error_and_not_a_wait(cluster, device, target, wanted):
    with pytest.raises(tenloom.TargetError, match=f"no worker of .* has .*{wanted}.*\n.*One has .*resources bench"):
        tenloom.tune(matmul(), target=target, cluster=Cluster(cluster.scheduler_address, device))


def test_nothing_is_timed_while_the_device_compiles_for_another_tuner(cluster, tuned):
    events = []
    with contextlib.ExitStack() as held:
        held.enter_context(device_lock(shared=True))

        class Watched(ClusterPool):
            def build(self, jobs):
                built = super().build(jobs)
                timer.start()
                return built

        timer = threading.Timer(2, lambda: (events.append("released"), held.close()))
        pool = Watched(Cluster(cluster.scheduler_address))
        tuned(
            listed_task(plain),
            trials=1,
            pool=pool,
            options={"check": False},
            callbacks=[lambda _: events.append("timed")],
        )
        timer.join()
    assert events == ["released", "timed"]


def test_a_killed_worker_loses_no_trial(cluster, tuned):
    orphans = []

    def kill_the_one_that_times(trial):
        if not orphans:
            victim = processes_of(cluster)[0]
            orphans.extend(victim.children())
            victim.kill()

    task = listed_task(sluggish, plain, one_element_off, fast)
    tuner = tuned(task, pool=ClusterPool(Cluster(cluster.scheduler_address)), callbacks=[kill_the_one_that_times])
    assert outcomes(tuner) == {"sluggish": "ok", "plain": "ok", "one_element_off": "wrong", "fast": "ok"}
    assert tuner.winners[task].trace in ("plain", "fast")
    assert orphans
    wait_until(lambda: are_gone(orphans))


def certificate(folder, name):
    files = folder / f"{name}.pem", folder / f"{name}.key"
    command = [needs_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    subprocess.run(
        [*command, "-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1]], check=True, capture_output=True
    )
    return tuple(map(str, files))


def test_tls_admits_only_the_right_certificate_and_losing_every_worker_is_an_error(tmp_path, monkeypatch):
    (cert, key), stranger = certificate(tmp_path, "lab"), certificate(tmp_path, "stranger")
    files = {
        f"tls_{role}_{kind}": path
        for role in ("client", "scheduler", "worker")
        for kind, path in (("cert", cert), ("key", key))
    }
    security = needs_package("distributed").Security(require_encryption=True, tls_ca_file=cert, **files)
    with started(n_workers=1, security=security, protocol="tls://") as cluster:
        address = cluster.scheduler_address
        assert address.startswith("tls://127.0.0.1:")
        with needs_package("dask").config.set({"distributed.comm.timeouts.connect": "2s"}):
            for refused in (Cluster(address, None, cert, *stranger), Cluster(address)):
                with pytest.raises(tenloom.TenloomError, match="cannot connect") as kept_alive:
                    tenloom.tune(matmul(), cluster=refused)
                client = needs_package("distributed").Client
                clients = [each for each in gc.get_objects() if type(each) is client]
                assert {each.status for each in clients} == {"closed"}, kept_alive
        with pytest.raises(tenloom.ArgumentError, match="would not use TLS"):
            tenloom.tune(matmul(), cluster=Cluster(address.replace("tls", "tcp"), None, cert, cert, key))

        def remove_the_worker(record):
            cluster.scale(0)
            wait_until(lambda: not cluster.scheduler.workers)

        monkeypatch.setattr(clusters, "_RESTART_SECONDS", 2)
        admitted, log = Cluster(address, None, cert, cert, key), tmp_path / "log"
        with pytest.raises(tenloom.TargetError, match="lost every worker"):
            tenloom.tune(matmul(), trials=3, cluster=admitted, records=log, on_trial=remove_the_worker)
    assert [record.outcome for record in tenloom.Records(log)] == ["ok"]


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tenloom.TenloomError, match=r"tenloom\[cluster\]"):
        tenloom.tune(matmul(), cluster="tcp://127.0.0.1:0")
