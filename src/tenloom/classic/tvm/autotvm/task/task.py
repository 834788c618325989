"""Templates, and the tasks that tune them."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.classic.tuning.bench import InstantiationError, Job
from tenloom.classic.tuning.kernels import count_flop
from tenloom.classic.tuning.logs import refuse
from tenloom.classic.tuning.measuring import machine_of
from tenloom.classic.tvm.autotvm.task.contexts import ApplyConfig, DispatchContext
from tenloom.classic.tvm.autotvm.task.space import ConfigSpace
from tenloom.ir.expr import Expr, FloatImm, IntImm, StringImm
from tenloom.target.target import Target, resolve
from tenloom.te import Schedule, Tensor, placeholder

# By name, each function from a task's arguments to a schedule and its tensors.
TASK_TABLE: dict[str, Callable[..., Any]] = {}
# Each is told a name that the table lacks, and registers its template if it has one.
TASK_PROVIDERS: list[Callable[[str], None]] = []


class FlopCalculationError(RuntimeError):
    """A schedule's arithmetic cannot be counted."""


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        return "TENSOR", _plain(value.shape), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, IntImm | FloatImm | StringImm):
        return value.value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real) or (hasattr(value, "item") and not getattr(value, "ndim", 0)):
        return value.item() if hasattr(value, "item") else value
    if value is None or isinstance(value, Expr):
        return value
    raise refuse(f"{value!r:.80} cannot be part of a workload", "Use tensors, numbers, strings, None and lists.")


def serialize_args(args: Sequence[Any]) -> tuple[Any, ...]:
    """Return arguments as plain data, with tuples for lists and `("TENSOR", shape, dtype)` for tensors."""
    return tuple(map(_plain, args))


def deserialize_args(args: Sequence[Any]) -> list[Any]:
    """Make a placeholder of each serialized tensor."""

    def is_tensor(arg: Any) -> bool:
        return isinstance(arg, tuple) and len(arg) == 3 and isinstance(arg[0], str) and arg[0] == "TENSOR"

    return [placeholder(arg[1], arg[2]) if is_tensor(arg) else arg for arg in args]


def args_to_workload(args: Sequence[Any], task_name: str | None = None) -> tuple[Any, ...]:
    """Return what a call's records are filed under."""
    return (*([] if task_name is None else [task_name]), *serialize_args(args))


def get_config() -> Any:
    """Return the configuration of the template that is running."""
    return DispatchContext.current.query(Target.current(), None)


def template(task_name: str, func: Callable[..., Any] | None = None) -> Any:
    """Register a function that returns a schedule and its tensors. Called directly, it looks its configuration up."""
    if not isinstance(task_name, str):
        raise refuse("a template needs a name", 'Write @autotvm.template("my/name").')

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def configured(*args: Any, **keywords: Any) -> Any:
            if keywords:
                raise refuse(f"the template {task_name} takes no keywords", "Its arguments name its records.")
            with ApplyConfig(DispatchContext.current.query(Target.current(), args_to_workload(args, task_name))):
                return function(*args)

        TASK_TABLE[task_name] = configured
        return configured

    return register if func is None else register(func)


def compute_flop(sch: Schedule) -> int:
    """Count the arithmetic in a schedule's definition."""
    count = count_flop(sch.outputs)
    if not count:
        raise FlopCalculationError("it does no arithmetic, or has symbolic sizes. Give a count with cfg.add_flop.")
    return count


class Task:
    """A template with its arguments. One from `create` also has a target and a space."""

    def __init__(self, name: str, args: Sequence[Any]) -> None:
        self.name, self.args = name, serialize_args(args)
        self.kwargs: dict[str, Any] = {}
        self.config_space: Any = None
        self.flop: float | None = None
        self.target: Any = None
        self.target_host: Any = None

    @property
    def workload(self) -> tuple[Any, ...]:
        """What its records are filed under."""
        return args_to_workload(self.args, self.name)

    @property
    def func(self) -> Callable[..., Any]:
        """The template."""
        for register in TASK_PROVIDERS:
            if self.name not in TASK_TABLE:
                register(self.name)
        if self.name not in TASK_TABLE:
            raise refuse(f"no template is named {self.name!r}", "Import the module that defines it first.")
        return TASK_TABLE[self.name]

    def instantiate(self, config: Any) -> Any:
        """Return the schedule and the tensors for a configuration."""
        config.flop, config.errors = 0, []
        with ApplyConfig(config), Target.current() or resolve(self.target):
            schedule, tensors = self.func(*deserialize_args(self.args))
        self.flop = self.flop or config.flop or count_flop(schedule.outputs) or 0
        return schedule, tensors

    def _job(self, config: Any, target: Target) -> Job:
        with target:
            schedule, tensors = self.instantiate(config)
        if config.errors:
            raise InstantiationError("; ".join(config.errors))
        return Job.scheduled(repr(self.workload), schedule, tensors, machine_of(target))

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args}, kwargs={self.kwargs}, workload={self.workload})"


def create(task_name: str, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    """Return the task that tunes a template for some arguments."""
    task = Task(task_name, args)
    task.target, task.config_space = Target(target, target_host), ConfigSpace()
    task.target_host = task.target.host
    with task.target:
        task.instantiate(task.config_space)
    return task
