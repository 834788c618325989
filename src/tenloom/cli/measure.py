"""Builds, checks and times one workload beside its peer.

The two sides take turns, in short bursts, so that a noisy machine slows both alike. Before each burst
comes a pause, in which the other side's threads stop spinning.
"""

import contextlib
import functools
import operator
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.api import check, kernel
from tenloom.base import progress
from tenloom.base.errors import MismatchError
from tenloom.cli.models import Opened, shapes_text
from tenloom.cli.workloads import Case, constant_shape
from tenloom.runtime import Module, device, native, nd
from tenloom.runtime.model import Array
from tenloom.target import Target

_BURST_SECONDS = 0.04
_PAUSE_SECONDS = 0.15
# The most that the two results may differ by, in relative norm, beyond what narrow arithmetic rounds.
_AGREEMENT = 1e-5


@dataclass(frozen=True)
class Measurement:
    """Median seconds for one call. `ratio` is the median, over the turns, of the peer's time over ours.

    `error` is the distance from the peer's result, or a reference's. A saved model has neither.
    """

    workload: str
    shape: str
    threads: int
    build_seconds: float
    error: float | None
    gflops: float | None
    peer: str | None
    seconds: float
    peer_seconds: float | None
    ratio: float | None


def _burst(call: Callable[[], Any], pause: float) -> float:
    time.sleep(pause)
    call()
    times, end = list[float](), time.perf_counter() + _BURST_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turns(calls: Sequence[Callable[[], Any]], threads: int, turns: int) -> list[list[float]]:
    """Return the seconds of each call, in each turn."""
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(turns):
        progress.report("timing", turn, turns)
        for call, own in zip(calls, times, strict=True):
            own.append(_burst(call, _PAUSE_SECONDS * (threads > 1)))
    progress.report("timing", turns, turns)
    return times


def race(
    call: Callable[[], Any], peer_call: Callable[[], Any] | None, threads: int, turns: int
) -> tuple[float, float | None, float | None]:
    """Return our seconds, the peer's, and their ratio."""
    if peer_call is None:
        return statistics.median(take_turns([call], threads, turns)[0]), None, None
    own, peer = take_turns([call, peer_call], threads, turns)
    return statistics.median(own), statistics.median(peer), statistics.median(map(operator.truediv, peer, own))


def measure_model(workload: str, opened: Opened, inputs: Mapping[str, Array], threads: int, turns: int) -> Measurement:
    """Measure a model, beside ONNX Runtime if that is what it was checked against."""
    from tenloom.api.model_checking import check_model  # Slow to import.
    from tenloom.api.references import OnnxGraph, onnx_runtime_session

    model, source, build_seconds = opened
    report = None if source is None else check_model(model, inputs)
    peer, peer_call = None, None
    if report is not None and report.reference == "onnxruntime":
        session = onnx_runtime_session(source, optimize=True, threads=threads)
        every_input = OnnxGraph(source).with_values(inputs, model._definition.values)
        peer, peer_call = "ONNX Runtime", functools.partial(session.run, None, every_input)
    operations = sum(layer.operations for layer in model.profile(inputs, runs=1))
    times = race(functools.partial(model.run, inputs), peer_call, threads, turns)
    shape = shapes_text({name: array.shape for name, array in inputs.items()})
    error = None if report is None else max(report.errors)
    return Measurement(workload, shape, threads, build_seconds, error, operations / times[0] / 1e9, peer, *times)


def _prepared(module: Module, target: Target, arrays: Sequence[Array]) -> tuple[Callable[[], Any], Any]:
    """Return what calls a kernel and waits for it, and the array that it writes. A GPU's arrays stay on it."""
    if not target.is_gpu:
        return functools.partial(module, *arrays), arrays[-1]
    gpu = device(target.kind.name)
    copies = [nd.array(each, gpu) for each in arrays]

    def call() -> None:
        module(*copies)
        gpu.sync()

    return call, copies[-1]


def measure_kernel(
    workload: str, shape: str, case: Case, target: Target, records: Path | None, threads: int, turns: int,
    precision: str | None = None,
) -> Measurement:  # fmt: skip
    """Measure a case at a number of threads."""
    target = target if target.is_gpu else Target(f"{target} -num-cores={threads}")
    native.set_thread_count(threads)
    generator = np.random.default_rng(0)
    *inputs, ours = (generator.standard_normal(constant_shape(tensor), np.float32) for tensor in case.fixed())
    theirs = np.empty_like(ours)

    start = time.perf_counter()
    module = kernel(case.program(), target, records=records, precision=precision)
    build_seconds = time.perf_counter() - start
    check(module, *inputs, samples=512)

    modules = [module]
    with contextlib.ExitStack() as stack:
        peer_call: Callable[[], Any]
        if case.peer is None:
            modules.append(fixed := kernel(case.fixed(), target, precision=precision))
            peer_name, (peer_call, result) = "fixed sizes", _prepared(fixed, target, [*inputs, theirs])
            peer_call()
            theirs[...] = np.asarray(result)
        else:
            peer_name, peer_call = case.peer.name, stack.enter_context(case.peer.prepare([*inputs, theirs], threads))
        call, result = _prepared(module, target, [*inputs, ours])
        call()
        peer_call()
        difference = np.linalg.norm(np.asarray(result) - theirs) / max(float(np.linalg.norm(theirs)), 1e-30)
        if not difference <= _AGREEMENT + max(each._rounding for each in modules):
            raise MismatchError(f"{workload} {shape} differs from {peer_name} by {difference:.1e} in relative norm")
        times = race(call, peer_call, threads, turns)

    gflops = case.flops / times[0] / 1e9 if case.flops else None
    return Measurement(workload, shape, threads, build_seconds, float(difference), gflops, peer_name, *times)
