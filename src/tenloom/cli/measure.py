"""Builds, checks and times one workload beside its peer.

The two sides take turns, in short bursts, so that a noisy machine slows both alike. Before each burst
comes a pause, in which the other side's threads stop spinning.
"""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom.api import check, kernel
from tenloom.base.errors import MismatchError
from tenloom.cli.workloads import Case, constant_shape
from tenloom.runtime import native
from tenloom.target import Target

_BURST_SECONDS = 0.04
_PAUSE_SECONDS = 0.15
# The most that the two results may differ by, in relative norm.
_AGREEMENT = 1e-5


@dataclass(frozen=True)
class Measurement:
    """Median seconds for one call. `ratio` is the median, over the turns, of the peer's time over ours."""

    workload: str
    shape: str
    threads: int
    build_seconds: float
    seconds: float
    gflops: float | None
    peer: str
    peer_seconds: float
    ratio: float


def _burst(call: Callable[[], Any], pause: float) -> float:
    time.sleep(pause)
    call()
    times, end = list[float](), time.perf_counter() + _BURST_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(workload: str, shape: str, case: Case, target: Target, threads: int, turns: int) -> Measurement:
    """Measure a case at a number of threads."""
    target = Target(f"{target} -num-cores={threads}")
    native.set_thread_count(threads)
    generator = np.random.default_rng(0)
    *inputs, ours = (generator.standard_normal(constant_shape(tensor), np.float32) for tensor in case.fixed())
    theirs = np.empty_like(ours)

    start = time.perf_counter()
    module = kernel(case.program(), target)
    build_seconds = time.perf_counter() - start
    check(module, *inputs, samples=512)

    with contextlib.ExitStack() as stack:
        peer_call: Callable[[], Any]
        if case.peer is None:
            fixed = kernel(case.fixed(), target)
            peer_name, peer_call = "fixed sizes", functools.partial(fixed, *inputs, theirs)
        else:
            peer_name, peer_call = case.peer.name, stack.enter_context(case.peer.prepare([*inputs, theirs], threads))
        call = functools.partial(module, *inputs, ours)
        call()
        peer_call()
        difference = np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-30)
        if not difference <= _AGREEMENT:
            raise MismatchError(f"{workload} {shape} differs from {peer_name} by {difference:.1e} in relative norm")
        pause = _PAUSE_SECONDS * (threads > 1)
        pairs = [(_burst(call, pause), _burst(peer_call, pause)) for _ in range(turns)]

    seconds, peer_seconds = map(statistics.median, zip(*pairs, strict=True))
    gflops = case.flops / seconds / 1e9 if case.flops else None
    ratio = statistics.median(peer / own for own, peer in pairs)
    return Measurement(workload, shape, threads, build_seconds, seconds, gflops, peer_name, peer_seconds, ratio)
