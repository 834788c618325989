"""`tvm.driver.build_module`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import driver
from tenloom.base.errors import TargetError
from tenloom.classic.tvm.runtime._system_library import registered
from tenloom.classic.tvm.tir.blocks import with_inferred_regions
from tenloom.classic.tvm.tir.broadcasting import with_broadcasts
from tenloom.driver.build import plain_loops
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.runtime import Module
from tenloom.target.target import Target, resolve
from tenloom.te import Schedule

__all__ = ["build", "lower", "schedule_to_module"]


def schedule_to_module(sch: Schedule, args: Sequence[Any], name: str = "main", binds: Any = None) -> IRModule:
    """Return a schedule's own loops, with the guards of its tails."""
    return plain_loops(sch, args, name, binds)


def _arguments(source: Any, args: Any) -> Any:
    """Functions have their parameters already. Classic programs pass the list that they were lowered with again."""
    return None if isinstance(source, IRModule | PrimFunc | list | tuple) and isinstance(args, list | tuple) else args


def lower(
    inp: Any, args: Sequence[Any] | None = None, name: str = "main", binds: Any = None, simple_mode: bool = False
) -> IRModule:
    """Lower a schedule or a function. Lowered IR never holds calling boilerplate, so it is always simple."""
    return driver.lower(with_inferred_regions(inp), _arguments(inp, args), name, binds=binds)


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    """Compile a schedule with its arguments, or functions, or `{target: functions}`."""
    if target is None and isinstance(args, str | Target):
        args, target = None, args
    if isinstance(inputs, Mapping) and not isinstance(inputs, IRModule):
        if len(inputs) != 1:
            raise TargetError("one module is built for one target. Build each target on its own.")
        ((target, inputs),) = inputs.items()
    if target is not None and target_host is not None:
        target = Target(target, target_host)
    if str(runtime or "cpp") != "cpp" and (str(runtime), resolve(target).kind.name) != ("crt", "c"):
        raise TargetError("only a C target takes another runtime than the default. Leave runtime= out.")
    is_schedule = isinstance(inputs, Schedule) and isinstance(args, Sequence)
    if is_schedule and (function := with_broadcasts(inputs, args, binds)):
        inputs, args, binds = function, None, None
    module = driver.build(with_inferred_regions(inputs), _arguments(inputs, args), target, name=name, binds=binds)
    return registered(module, resolve(target), runtime)
