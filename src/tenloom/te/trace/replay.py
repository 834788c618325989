"""Replays stored steps on a schedule."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tenloom.base.errors import ProgramError, ScheduleError
from tenloom.ir import ops
from tenloom.ir.expr import CONDITIONALS, VSCALE, Expr, Var
from tenloom.te.axis import IterVar, thread_axis
from tenloom.te.layouts import LayoutMap
from tenloom.te.stage import Stage
from tenloom.te.tensor import Tensor
from tenloom.te.trace import document

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule

_signature = functools.cache(inspect.signature)


def _operand(value: Any) -> Expr:
    if not ops.is_scalar(value):
        raise ScheduleError(f"{value!r} is not a scalar expression")
    return ops.convert(value)


class _Player:
    def __init__(self, schedule: Schedule, named: dict[str, Any]) -> None:
        self._schedule, self._named = schedule, named

    def _operation(self, value: Mapping[str, Any]) -> Expr:
        op = value["op"]
        if op == "vscale":
            return VSCALE
        if op == "const":
            (number,) = value["of"]
            return ops.const(float(number) if isinstance(number, str) else number, value["dtype"])
        operands = [_operand(self._value(each)) for each in value["of"]]
        if op in ("cast", "reinterpret"):
            return (ops.cast if op == "cast" else ops.reinterpret)(value["dtype"], *operands)
        if op in ("var", "index"):
            return operands[0] if op == "var" else ops.as_index(ops.convert_index(operands[0], "an index"))
        if op in CONDITIONALS:
            return ops.conditional(op, *operands)
        if op == "fma":
            return ops.fma(*operands)
        return ops.binary(op, *operands) if len(operands) == 2 else ops.unary(op, *operands)

    def _value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._value(each) for each in value]
        if not isinstance(value, dict):
            return value
        if "op" in value:
            return self._operation(value)
        if "map" in value:
            variables = [self._named.setdefault(name, Var(name)) for name in value["map"]]
            index_map = LayoutMap.given(variables, self._value(value["to"]))
            for name in value["map"]:
                del self._named[name]
            return index_map
        if "ref" in value:
            return self._named[value["ref"]]
        stage = self._schedule[self._named[value["stage"]]]
        if "operand" not in value:
            return stage
        if value["operand"] >= len(stage.operands):
            raise ScheduleError(f"{stage.name} has no operand {value['operand']}")
        return stage.operands[value["operand"]]

    def _look_up(self, action: str, owner: Any) -> Any:
        holder = owner.op if isinstance(owner, Stage) else owner
        if not isinstance(owner, Tensor if action == "shape" else Stage) or not hasattr(holder, action):
            raise ScheduleError(f"{owner!r} has no {action}")
        return getattr(holder, action)

    def _call(self, step: Mapping[str, Any]) -> Any:
        action, owner = step["do"], self._value(step["on"]) if "on" in step else self._schedule
        if action in document.LOOKUPS:
            return self._look_up(action, owner)
        if action in document.STAGE_PRIMITIVES and not isinstance(owner, Stage):
            raise ScheduleError(f"{owner!r} is not a stage")
        # The primitive itself, since a subclass's version of it may have other defaults.
        defined = (vars(kind)[action] for kind in reversed(type(owner).__mro__) if action in vars(kind))
        function: Any = thread_axis if action == "thread_axis" else next(defined)
        args = [*([] if action == "thread_axis" else [owner]), *self._value(step.get("args", []))]
        keywords = {key: self._value(value) for key, value in step.get("keywords", {}).items()}
        try:
            _signature(function).bind(*args, **keywords)
        except TypeError as error:
            raise ScheduleError(f"{action}: {error}") from None
        return function(*args, **keywords)

    def step(self, step: Mapping[str, Any]) -> None:
        result, gives = self._call(step), step.get("gives")
        if isinstance(gives, list):
            if not isinstance(result, list | tuple) or len(result) != len(gives):
                raise ScheduleError(f"it gives {result!r}, not {len(gives)} things")
            self._named.update(zip(gives, result, strict=True))
        elif gives is not None:
            if not isinstance(result, IterVar | Tensor | Stage):
                raise ScheduleError(f"it gives {result!r}, not one thing")
            self._named[gives] = result


def _check_program(content: Mapping[str, Any], schedule: Schedule) -> None:
    stored = [f"{tensor['kind']} of rank {tensor['rank']}" for tensor in content["tensors"]]
    found = [f"{document.kind_of(tensor.op)} of rank {tensor.ndim}" for tensor in schedule.tensors]
    differences = [
        f"It has {entry['name']}, a {wanted}, where the schedule has {tensor.name}, a {present}."
        for entry, tensor, wanted, present in zip(content["tensors"], schedule.tensors, stored, found, strict=False)
        if wanted != present
    ]
    if stored != found:
        why = differences[0] if differences else f"It has {len(stored)} tensors, and the schedule has {len(found)}."
        remedy = "Give te.create_schedule the same outputs, in the same order."
        raise ScheduleError.here("this trace is of another program", why, remedy)


def apply(content: Mapping[str, Any], schedule: Schedule, given: Mapping[str, Any]) -> None:
    """Replay every step, or none if one fails."""
    if not hasattr(schedule, "_restore"):
        raise ScheduleError.here("this trace applies to a te.Schedule", "Make one with te.create_schedule.")
    _check_program(content, schedule)
    if given.keys() != set(content["given"]):
        needs = ", ".join(f"{name}=" for name in content["given"]) or "nothing"
        got = ", ".join(f"{name}=" for name in given) or "nothing"
        raise ScheduleError.here(f"this trace needs {needs} beside the schedule, and got {got}")
    saved = schedule._save()
    try:
        for _ in stepwise(content, schedule, given):
            pass
    except ScheduleError:
        schedule._restore(saved)
        raise


def stepwise(content: Mapping[str, Any], schedule: Schedule, given: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Take the steps of a trace that fits the schedule, and yield each primitive once it is taken."""
    tensors = {entry["name"]: tensor for entry, tensor in zip(content["tensors"], schedule.tensors, strict=True)}
    player = _Player(schedule, {**tensors, **given})
    for number, step in enumerate(content["steps"], 1):
        try:
            player.step(step)
        except (ScheduleError, ProgramError) as error:
            raise ScheduleError.here(f"step {number} of the trace cannot be taken", str(error)) from None
        if step["do"] in document.PRIMITIVES:
            yield step
