"""Runs the checks in another process, which is replaced after any failure: a GPU's fault ruins its context."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenloom.base.errors import TargetError, TenloomError
from tenloom.cli.selftest import kernels, models
from tenloom.cli.selftest.measuring import Absent, Check
from tenloom.cli.selftest.report import Outcome, Report, Status, scrubbed
from tenloom.runtime.device import device, driver_of
from tenloom.runtime.gpu.driver import GpuDriver
from tenloom.search.processes import Worker, WorkerError, WorkerTimeout
from tenloom.target.machine import host, thread_count

_COMMON = {**kernels.CHECKS, **models.CHECKS, **kernels.SPEED_CHECKS}
# Each group's target and checks.
GROUPS: dict[str, tuple[str, dict[str, Check]]] = {
    "cpu": ("llvm", _COMMON),
    "cuda": ("cuda", {**_COMMON, "pytorch-stream": models.pytorch_stream}),
    "tensor-cores": ("cuda", kernels.TENSOR_CORE_CHECKS),
    "opencl": ("opencl", _COMMON),
}
_SECONDS_FOR_ONE = 45.0


def all_names() -> list[str]:
    """Return the name of every check."""
    return [f"{group}/{name}" for group, (_, checks) in GROUPS.items() for name in checks]


def _describe(target: str) -> dict[str, Any] | str:
    """Return what a report says of a target's device, or why there is none."""
    if target == "llvm":
        return {
            "name": host().cpu,
            "arch": host().arch,
            "threads": thread_count(),
            "features": " ".join(sorted(host().features)),
        }
    try:
        driver = driver_of(device(target))
    except TargetError as error:
        return str(error)
    assert isinstance(driver, GpuDriver)
    return {
        "name": scrubbed(driver.name),
        "compute_version": driver.compute_version,
        "driver_version": scrubbed(driver.driver_version),
        "multiprocessors": driver.gpu.multiprocessors,
        "shared_bytes": driver.gpu.shared_bytes,
        "memory_bytes": driver.memory_bytes()[1],
    }


def _perform(name: str, check: Check, target: str, cache: str) -> Outcome:
    os.environ["TENLOOM_CACHE"] = cache  # Code that an earlier run compiled proves nothing.
    try:
        found = check(target)
    except Absent as why:
        return Outcome(name, Status.ABSENT, detail=str(why))
    return Outcome(name, Status.PASSED if found.error <= found.tolerance else Status.WRONG, *found)


def _attempt(worker: Worker, name: str, deadline: float, function: Callable[..., Any], *args: Any) -> Any:
    """Return what a function gives in the worker, or the outcome that says why it gave nothing."""
    left = deadline - time.monotonic()
    if left <= 0:
        return Outcome(name, Status.NOT_RUN, detail="the time was used up")
    try:
        result = worker.call(function, *args, timeout=min(left, _SECONDS_FOR_ONE))
    except (WorkerError, TenloomError) as error:
        is_late = isinstance(error, WorkerTimeout) or time.monotonic() >= deadline
        result = Outcome(name, Status.TIMED_OUT if is_late else Status.FAILED, detail=str(error))
    if isinstance(result, Outcome) and result.status not in (Status.PASSED, Status.ABSENT):
        worker.stop()
    return result


def _run(worker: Worker, report: Report, only: Sequence[str], deadline: float, cache: str) -> Iterator[Outcome]:
    present: list[tuple[str, list[tuple[str, Check]]]] = []
    found: dict[str, Any] = {}
    for group, (target, checks) in GROUPS.items():
        named = ((f"{group}/{name}", check) for name, check in checks.items())
        chosen = [(name, check) for name, check in named if name.startswith(tuple(only) or "")]
        if not chosen:
            continue
        found[target] = found.get(target) or _attempt(worker, group, deadline, _describe, target)
        if isinstance(found[target], Outcome):
            yield found[target]._replace(name=group)
        elif isinstance(found[target], str):  # A device that was asked for by name must be there.
            yield Outcome(group, Status.FAILED if only else Status.ABSENT, detail=found[target])
        else:
            report.devices["cpu" if target == "llvm" else target] = found[target]
            present.append((target, chosen))
    for position, (target, chosen) in enumerate(present):
        # A device whose checks all hang must leave time for the others.
        own = time.monotonic() + (deadline - time.monotonic()) / min(2, len(present) - position)
        for name, check in chosen:
            yield _attempt(worker, name, own, _perform, name, check, target, cache)


def run(report: Report, only: Sequence[str], seconds: float) -> Iterator[Outcome]:
    """Yield the outcome of each check whose name starts with one of `only`, or of all. End within some seconds."""
    worker = Worker()
    watchdog = threading.Timer(seconds, worker.close)  # A call's own limit does not cover starting the process.
    with tempfile.TemporaryDirectory(prefix="tenloom-", ignore_cleanup_errors=True) as cache:
        deadline = time.monotonic() + seconds
        watchdog.start()
        try:
            yield from _run(worker, report, only, deadline, cache)
        finally:
            watchdog.cancel()
            worker.stop()
    report.is_complete = True
    report.save()
