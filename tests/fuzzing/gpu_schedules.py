"""Runs the te and tir fuzzers' thread-bound schedules on OpenCL, and compiles them for CUDA."""

import contextlib
import warnings
from dataclasses import replace

from fuzzing import te_schedules, tir_schedules
from support.gpus import on_gpu

import tenloom
from tenloom.analysis.races import RaceWarning
from tenloom.analysis.threads import is_thread_loop
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.stmt import Block, For, LoopKind, Store
from tenloom.ir.visit import map_children, statements


def _all_bound(stmt):
    """Gives one thread each nest that has none, which a GPU would refuse."""
    if isinstance(stmt, For | Block | Store) and not any(map(is_thread_loop, statements(stmt))):
        return For(Var("alone"), ZERO, ONE, stmt, LoopKind.THREAD, thread="blockIdx.x")
    return stmt if is_thread_loop(stmt) else map_children(stmt, _all_bound)


def run(seed):
    """Returns (1, 0) if a schedule ran, and (0, 1) if it was refused. Raises on a wrong result."""
    runners = {}

    def on_device(function):
        with warnings.catch_warnings(), contextlib.suppress(tenloom.ScheduleError, RaceWarning):
            warnings.simplefilter("error", RaceWarning)
            runners["OpenCL kernels"] = on_gpu(replace(function, body=_all_bound(function.body)))
        return runners

    if seed % 2:
        te_schedules.run(seed, on_device)
    else:
        program, sch, *_ = tir_schedules.scheduled(seed, threads=True)
        for runner in on_device(sch.mod["main"]).values():
            tir_schedules.check(program, sch, runner)
    return len(runners), 1 - len(runners)
