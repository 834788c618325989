"""`SearchTask`, and the older functions that do the same."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import TenloomError, explain, user_line
from tenloom.classic.tuning.hints import say_unused, unused
from tenloom.classic.tuning.logs import refuse, require_among
from tenloom.classic.tvm.auto_scheduler.compute_dag import ComputeDAG, LayoutRewriteOption
from tenloom.classic.tvm.auto_scheduler.cost_model import XGBModel
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.auto_scheduler.measure_record import best_among, load_records
from tenloom.classic.tvm.auto_scheduler.search_policy import SketchPolicy
from tenloom.classic.tvm.auto_scheduler.searching import Search, TuningOptions
from tenloom.classic.tvm.auto_scheduler.workload_registry import (
    WORKLOAD_FUNC_REGISTRY,
    decode_workload_key,
    make_workload_key,
)
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.tasks import Task
from tenloom.target.machine import CACHE_LINE_BYTES, MAX_THREADS, Machine, host
from tenloom.target.target import Target
from tenloom.te import Schedule, Tensor

__all__ = ["HardwareParams", "SearchTask", "TuningOptions", "auto_schedule", "create_task"]


# The features that widen vectors, and to how many bytes.
_VECTORS = {"avx": 32, "avx512f": 64}


class HardwareParams(tuple[int, ...]):
    """The machine that a search plans for. What is left out, or is not positive, is the target's."""

    class _Fields(NamedTuple):
        num_cores: int | None = None
        vector_unit_bytes: int | None = None
        cache_line_bytes: int | None = None
        max_shared_memory_per_block: int | None = None
        max_local_memory_per_block: int | None = None
        max_threads_per_block: int | None = None
        max_vthread_extent: int | None = None
        warp_size: int | None = None

    def __new__(cls, *values: Any, target: Any = None, target_host: Any = None, **named: Any) -> "HardwareParams":
        given = cls._Fields(*values, **named)
        if None in given:
            target = Target(target or "llvm", target_host)
            machine = target.machine if target.kind.name == "llvm" else host()
            own = [machine.cores, machine.vector_bytes, CACHE_LINE_BYTES, 0, 0, 0, 0, 0]
            given = cls._Fields(*(b if a is None else a for a, b in zip(given, own, strict=True)))
        return super().__new__(cls, (each or 0 for each in given))

    def _planned(self, machine: Machine) -> Machine:
        """Return what the rules plan for. Programs are still built for `machine`, so nothing wider can be had."""
        given = {name: value for name, value in self._Fields(*self)._asdict().items() if value and value > 0}
        if gpu := machine.gpu:
            shared = min(gpu.shared_bytes, given.get("max_shared_memory_per_block", gpu.shared_bytes))
            threads = min(gpu.max_threads, given.get("max_threads_per_block", gpu.max_threads))
            machine = replace(machine, gpu=replace(gpu, shared_bytes=shared, max_threads=threads))
            met = {"max_shared_memory_per_block": shared, "max_threads_per_block": threads, "warp_size": gpu.warp_size}
            met |= {name: given.get(name, 0) for name in ("num_cores", "vector_unit_bytes")}  # Those of its host.
        else:
            wider = {name for name, size in _VECTORS.items() if size > given.get("vector_unit_bytes", size)}
            cores = given.get("num_cores", machine.cores)
            threads = machine.threads if cores == machine.cores else min(MAX_THREADS, cores)
            machine = replace(machine, threads=threads, features=machine.features - wider)
            met = {"num_cores": cores, "vector_unit_bytes": machine.vector_bytes}
        for name, value in given.items():
            if value != {**met, "cache_line_bytes": CACHE_LINE_BYTES}.get(name):
                say_unused("HardwareParams", name, value)
        return machine

    def __getnewargs__(self) -> tuple[int, ...]:
        return tuple(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._Fields(*self), name)


# By a workload's key, the arrays that it is measured on.
TASK_INPUT_BUFFER_TABLE: dict[str, dict[str, Any]] = {}


def register_task_input_buffer(workload_key: str, input_name: str, input_data: Any, overwrite: bool = False) -> Any:
    """Say what one of a workload's inputs holds when it is measured, and return that."""
    arrays = TASK_INPUT_BUFFER_TABLE.setdefault(workload_key, {})
    if not overwrite and not np.array_equal(arrays.get(input_name, input_data), input_data):
        what = f"{workload_key} has another array for {input_name} already"
        raise refuse(what, "Pass task_inputs_overwrite=True, or overwrite=True.")
    arrays[input_name] = input_data
    return input_data


def get_task_input_buffer(workload_key: str, input_name: str) -> Any:
    """Return one of the arrays that a workload is measured on."""
    if input_name not in TASK_INPUT_BUFFER_TABLE.get(workload_key, {}):
        raise refuse(f"{workload_key} has no array for {input_name}", "Give it in task_inputs.")
    return TASK_INPUT_BUFFER_TABLE[workload_key][input_name]


class SearchTask:
    """A workload to tune for a target: a registered `func` with its `args`, a `workload_key`, or a `compute_dag`.

    `task_inputs` are arrays to measure on, by their tensors' names. Tasks of one workload share them, and
    replacing one takes `task_inputs_overwrite`.
    """

    _of_model: Task | None = None

    def __init__(
        self,
        func: Any = None,
        args: Sequence[Any] | None = None,
        compute_dag: ComputeDAG | None = None,
        workload_key: str | None = None,
        target: Any = None,
        target_host: Any = None,
        hardware_params: HardwareParams | None = None,
        layout_rewrite_option: int | None = None,
        task_inputs: Mapping[str, Any] | Sequence[str] | None = None,
        task_inputs_overwrite: bool = False,
        task_inputs_save_to_file: bool = False,
        desc: str = "",
    ) -> None:
        if target is None:
            raise refuse("a SearchTask needs a target", 'Give target="llvm".')
        if task_inputs_save_to_file:
            raise refuse("task_inputs are not saved by the task", "Give TuningOptions a working_dir.")
        if func is not None:
            workload_key = make_workload_key(func, args)
            compute_dag = ComputeDAG(workload_key)
        if compute_dag is not None:
            self.compute_dag, workload_key = compute_dag, workload_key or compute_dag.workload_key()
        if workload_key is None:
            raise refuse("a SearchTask needs func=, workload_key= or compute_dag=")
        self.workload_key, self.desc, self.target = workload_key, desc, Target(target, target_host)
        self.target_host = self.target.host
        if hardware_params is not None:
            self.hardware_params = hardware_params
        default = LayoutRewriteOption.get_target_default(self.target)
        self.layout_rewrite_option = int(default if layout_rewrite_option is None else layout_rewrite_option)
        self.task_input_names = list(task_inputs or ())
        for name, array in task_inputs.items() if isinstance(task_inputs, Mapping) else ():
            register_task_input_buffer(workload_key, name, array, task_inputs_overwrite)

    @property
    def _inputs(self) -> dict[str, Any]:
        shared = TASK_INPUT_BUFFER_TABLE.get(self.workload_key, {})
        return {name: shared[name] for name in self.task_input_names if name in shared}

    @functools.cached_property
    def compute_dag(self) -> ComputeDAG:
        """The computation. A task from a log has one only if its workload is registered."""
        return ComputeDAG(self.workload_key)

    @functools.cached_property
    def hardware_params(self) -> HardwareParams:
        """The machine that the search plans for."""
        return HardwareParams(target=self.target)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out a computation that its registered function can make again."""
        is_registered = callable(WORKLOAD_FUNC_REGISTRY.get(decode_workload_key(self.workload_key)[0]))
        return {name: each for name, each in vars(self).items() if name != "compute_dag" or not is_registered}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        if "compute_dag" in state:
            WORKLOAD_FUNC_REGISTRY.setdefault(self.workload_key, list(self.compute_dag.tensors))

    def _kernel(self) -> Task:
        task = self._of_model
        task = task or Task.automatic(self.workload_key, AutomaticSpace(self.compute_dag.tensors, self.target.machine))
        space, planned = task.space, self.hardware_params._planned(task.machine)
        assert isinstance(space, AutomaticSpace)
        if planned == task.machine:
            return task
        return replace(task, space=AutomaticSpace(space.args, planned, space.model, space.constants))

    def _search(self, options: TuningOptions, policy: SketchPolicy | None) -> Search:
        if policy is not None and policy.search_task.workload_key != self.workload_key:
            raise refuse(f"the policy is for another task, {policy.search_task.workload_key}")
        search = Search([policy or SketchPolicy(self, XGBModel())], options)
        search.run()
        return search

    def _none_ran(self, search: Search) -> str:
        what = f"no candidate for {self.workload_key} ran and gave the right result"
        return explain(what, user_line(), f"The first ended with: {search.measured[0][1].error_msg}")

    @unused("adaptive_training")
    def tune(
        self, tuning_options: TuningOptions, search_policy: SketchPolicy | None = None, adaptive_training: bool = False
    ) -> None:
        """Search, starting from the default schedule."""
        search = self._search(tuning_options, search_policy)
        if search.measured and all(result.error_no for _, result in search.measured):
            warnings.warn(self._none_ran(search), stacklevel=2)

    def _best_state(self, log_file: Any, include_compatible: bool = False) -> State:
        if not os.path.exists(log_file):
            raise TenloomError(explain(f"Cannot find any valid schedule: {log_file} does not exist", user_line()))
        pairs = list(load_records(log_file))
        if found := best_among(pairs, self.workload_key, self.target, include_compatible):
            return found[0].state
        if found := best_among(pairs, self.workload_key, None, include_compatible):
            warnings.warn(
                f"{log_file} has no record for {self.target}. One for {found[0].task.target} is used", stacklevel=3
            )
            return found[0].state
        raise TenloomError(
            explain(f"Cannot find any valid schedule for {self.workload_key} in {log_file}", user_line())
        )

    def apply_best(
        self, log_file: Any, include_compatible: bool = False, layout_rewrite_option: int | None = None
    ) -> tuple[Schedule, list[Tensor]]:
        """Return the schedule and the arguments of this task's fastest record in a log."""
        layout = self.layout_rewrite_option if layout_rewrite_option is None else layout_rewrite_option
        return self.compute_dag.apply_steps_from_state(self._best_state(log_file, include_compatible), layout)

    def print_best(self, log_file: Any, print_mode: str = "schedule") -> str:
        """Return the fastest record as Python, or with `"cuda"` as a kernel's source."""
        from tenloom.driver import build

        require_among("print_mode", print_mode, ("schedule", "cuda"))
        if print_mode == "cuda":
            return build(*self.apply_best(log_file), "cuda").imported_modules[0].get_source()
        return self.compute_dag.print_python_code_from_state(self._best_state(log_file))


def create_task(
    func: Any, args: Sequence[Any], target: Any, target_host: Any = None, hardware_params: HardwareParams | None = None
) -> SearchTask:
    """Return the `SearchTask` of a registered function."""
    return SearchTask(func, args, target=target, target_host=target_host, hardware_params=hardware_params)


def auto_schedule(
    task: SearchTask, search_policy: SketchPolicy | None = None, tuning_options: TuningOptions | None = None
) -> tuple[Schedule, list[Tensor]]:
    """Tune a task, and return its best schedule and arguments. With no trials, that is the default."""
    search = task._search(tuning_options or TuningOptions(), search_policy)
    found = best_among(search.measured, None, None, False)
    if found is None and search.measured:
        raise TenloomError(task._none_ran(search))
    return task.compute_dag.apply_steps_from_state(found[0].state if found else SketchPolicy(task)._state({}))
