"""Templates that come in two halves, a compute and a schedule, which share one configuration."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom.classic.tuning.logs import refuse
from tenloom.classic.tvm.autotvm.task.contexts import DispatchContext
from tenloom.classic.tvm.autotvm.task.task import TASK_TABLE, args_to_workload
from tenloom.target.target import Target
from tenloom.te.tensor import Operation, PlaceholderOp, Tensor, post_order

_schedules: dict[str, Callable[..., Any]] = {}


def _tensors(outs: Any) -> list[Any]:
    return [outs] if isinstance(outs, Tensor | Operation) else list(outs)


def _operations(outs: Any) -> list[Operation]:
    return post_order(each.op if isinstance(each, Tensor) else each for each in _tensors(outs))


def get_workload(outs: Any, task_name: str | None = None) -> Any:
    """Return the workload of the last registered compute that some tensors depend on, or None."""
    found = [op.attrs["workload"] for op in _operations(outs) if "workload" in op.attrs]
    return next((each for each in reversed(found) if task_name in (None, each[0])), None)


def _whole(task_name: str, compute: Callable[..., Any], *args: Any) -> Any:
    if task_name not in _schedules:
        raise refuse(f"{task_name} has a compute but no schedule", "Add one with register_topi_schedule.")
    outputs = _tensors(compute(*args))
    read = [op.output(0) for op in _operations(outputs) if isinstance(op, PlaceholderOp)]
    given = [arg for arg in args if isinstance(arg, Tensor) and arg in read]
    return _schedules[task_name](outputs), [*dict.fromkeys([*given, *read]), *outputs]


def register_topi_compute(task_name: str, func: Callable[..., Any] | None = None) -> Any:
    """Register `compute(cfg, *args)`. Callers leave `cfg` out."""

    def register(compute: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compute)
        def configured(*args: Any, **keywords: Any) -> Any:
            if keywords:
                raise refuse(f"the compute of {task_name} takes no keywords", "Its arguments name its records.")
            workload = args_to_workload(args, task_name)
            result = compute(DispatchContext.current.query(Target.current(), workload), *args)
            _tensors(result)[0].op.attrs["workload"] = workload
            return result

        TASK_TABLE[task_name] = functools.partial(_whole, task_name, configured)
        return configured

    return register if func is None else register(func)


def register_topi_schedule(task_name: str, func: Callable[..., Any] | None = None) -> Any:
    """Register `schedule(cfg, outs)`. Callers leave `cfg` out."""

    def register(schedule: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(schedule)
        def configured(outs: Any, *args: Any, **keywords: Any) -> Any:
            workload = get_workload(outs, task_name)
            if workload is None:
                raise refuse(f"these tensors do not come from the compute of {task_name}")
            return schedule(DispatchContext.current.query(Target.current(), workload), outs, *args, **keywords)

        _schedules[task_name] = configured
        return configured

    return register if func is None else register(func)
