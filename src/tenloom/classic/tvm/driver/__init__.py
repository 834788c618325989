"""`tvm.driver`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import driver
from tenloom.base.errors import TargetError
from tenloom.ir.stmt import IRModule
from tenloom.runtime import Module
from tenloom.target.target import Target, resolve

__all__ = ["build", "lower"]


def lower(
    inp: Any, args: Sequence[Any] | None = None, name: str = "main", binds: Any = None, simple_mode: bool = False
) -> IRModule:
    """Lower a schedule or a function. Lowered IR never holds calling boilerplate, so it is always simple."""
    return driver.lower(inp, args, name, binds=binds)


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
    is_default = runtime is None or (str(runtime) == "cpp" and not any(getattr(runtime, "_attrs", {}).values()))
    if not is_default and not (str(runtime) in ("cpp", "crt") and resolve(target).kind.name == "c"):
        raise TargetError("only a C target takes another runtime than the default. Leave runtime= out.")
    return driver.build(inputs, args, target, name=name, binds=binds)
