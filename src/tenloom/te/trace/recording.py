"""Describes the steps that a schedule has taken, by names instead of objects."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from tenloom.ir import ops
from tenloom.ir.expr import VSCALE, Expr, FloatImm, IntImm, Load, StringImm, Var
from tenloom.ir.printer import identifier
from tenloom.te.axis import IterVar, ThreadVar
from tenloom.te.intrinsic import TensorIntrin
from tenloom.te.layouts import AXIS_SEPARATOR, LayoutMap
from tenloom.te.primitive import AppliedPrimitive
from tenloom.te.rewrites import operands_of
from tenloom.te.stage import GroupOp, Stage
from tenloom.te.tensor import Operation, Tensor
from tenloom.te.trace import document

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule

_LONGEST_STEM = 60


class _Recorder:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.steps: list[dict[str, Any]] = []
        self.given: dict[str, Any] = {}
        self.names: dict[Hashable, str] = {}
        self.versions: dict[Operation, Operation] = {}  # Each stage's op at the step being described.
        self._uses: dict[str, int] = {}
        self._subject: Operation | None = None  # The stage whose axes a step mentions. Two stages may share one.

    def name(self, key: Hashable, wish: str) -> str:
        stem = identifier(wish).lstrip("_")[:_LONGEST_STEM]
        name = stem = stem if document.is_name(stem) else f"v_{stem}"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name], self.names[key] = 0, name
        return name

    def _origin(self, thing: Stage | Tensor | Operation) -> Operation:
        if isinstance(thing, Stage):
            return thing.origin_op
        return self._schedule._stage(thing).origin_op

    def _stage(self, origin: Operation) -> dict[str, Any]:
        return {"ref": self.names[origin]} if isinstance(origin, GroupOp) else {"stage": self.names[origin.output(0)]}

    def _axis(self, var: Var) -> str | None:
        """Return the name of an axis of the subject, naming the axes of its op if this is the first use."""
        origin = self._subject
        if origin is not None and (origin, var) not in self.names:
            op = self.versions.get(origin, origin)
            for lookup in document.AXIS_LOOKUPS:
                found = getattr(op, lookup, [])
                axes = found if isinstance(found, list) else [found]
                if any(axis.var is var for axis in axes):
                    gives = [
                        None if (origin, at.var) in self.names else self.name((origin, at.var), at.name) for at in axes
                    ]
                    self.steps.append(
                        {"do": lookup, "on": self._stage(origin), "gives": gives if axes is found else gives[0]}
                    )
        return self.names.get((origin, var))

    def _thread(self, var: ThreadVar, axis: IterVar | None) -> str:
        """A thread's index can be met without its axis, in which case only its tag is known."""
        known = axis or next((each for each in self._bound_threads() if each.var is var), None)
        if var not in self.names:
            span = [] if known is None or known.dom is None else [[0, self.value(known.dom.extent)]]
            self.steps.append({"do": "thread_axis", "args": [*span, var.tag], "gives": self.name(var, var.name)})
        return self.names[var]

    def _bound_threads(self) -> Iterable[IterVar]:
        for step in self._schedule._steps:
            for arg in (*step.args, *step.kwargs.values()):
                yield from (
                    each for each in (arg if isinstance(arg, list | tuple) else [arg]) if isinstance(each, IterVar)
                )

    def _outside(self, thing: Var | TensorIntrin) -> str:
        """Return the name of a size, which may be a tensor's dimension, or of an intrinsic."""
        if thing not in self.names:
            for tensor in self._schedule.tensors:
                position = next((at for at, extent in enumerate(tensor.shape) if extent is thing), None)
                if position is not None:
                    gives = [self.name(thing, thing.name) if at == position else None for at in range(tensor.ndim)]
                    self.steps.append({"do": "shape", "on": {"ref": self.names[tensor]}, "gives": gives})
                    break
            else:
                self.given[self.name(thing, thing.name)] = thing
        return self.names[thing]

    def _expression(self, expr: Expr) -> Any:
        if isinstance(expr, ThreadVar):
            return {"op": "var", "of": [{"ref": self._thread(expr, None)}]}
        if expr is VSCALE:
            return {"op": "vscale", "of": []}
        if isinstance(expr, Var):
            axis = self._axis(expr)
            return {"ref": self._outside(expr)} if axis is None else {"op": "var", "of": [{"ref": axis}]}
        if isinstance(expr, IntImm | FloatImm):
            if expr is ops.const(expr.value) and isinstance(expr, IntImm):
                return expr.value
            number = expr.value if isinstance(expr, IntImm) else repr(expr.value)
            return {"op": "const", "dtype": expr.dtype, "of": [number]}
        typed = {"dtype": expr.dtype} if expr.op in ("cast", "reinterpret") else {}
        return {"op": str(expr.op), **typed, "of": [self._expression(arg) for arg in expr.args]}

    def _operand(self, expr: Expr) -> Any:
        assert self._subject is not None
        parts = operands_of(self.versions.get(self._subject, self._subject))
        if isinstance(expr, Load):
            same = [
                part for part in parts if isinstance(part, Load) and self.value(part.source) == self.value(expr.source)
            ]
            if len(same) == 1:
                return self.value(expr.source)
        return {**self._stage(self._subject), "operand": next(at for at, part in enumerate(parts) if part is expr)}

    def _index_map(self, index_map: LayoutMap) -> Any:
        names = [self.name(var, var.name) for var in index_map.initial_indices]
        indices = [self._expression(index) for index in index_map.final_indices]
        for position in reversed(index_map.separators):
            indices.insert(position, AXIS_SEPARATOR)
        return {"map": names, "to": indices}

    def value(self, value: Any, *, tabulating: bool = False) -> Any:
        if isinstance(value, Tensor):
            return {"ref": self.names[self._origin(value).output(value.value_index)]}
        if isinstance(value, Stage | Operation):
            return self._stage(self._origin(value))
        if isinstance(value, IterVar):
            if isinstance(value.var, ThreadVar):
                return {"ref": self._thread(value.var, value)}
            return {"ref": self._axis(value.var) or self._outside(value.var)}
        if isinstance(value, TensorIntrin):
            return {"ref": self._outside(value)}
        if isinstance(value, LayoutMap):
            return self._index_map(value)
        if isinstance(value, StringImm | os.PathLike):
            return value.value if isinstance(value, StringImm) else os.fspath(value)
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, Iterable):
            return [self.value(each) for each in value]
        expr = ops.convert(value)
        if expr.reads:
            # Anywhere else, an index that depends on data stands for a whole dimension.
            return self._operand(expr) if tabulating else None
        return expr.value if isinstance(expr, IntImm) and expr.dtype != "bool" else self._expression(expr)

    def _results(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [self._results(each) for each in result]
        if isinstance(result, IterVar):
            key = self._subject, result.var
            return None if key in self.names else self.name(key, result.name)
        return (
            None
            if result is None
            else self.name(result.origin_op if isinstance(result, Stage) else result, result.name)
        )

    def step(self, step: AppliedPrimitive) -> None:
        given = (*step.args, *step.kwargs.values())
        entry: dict[str, Any] = {"do": step.name}
        subject: Any
        if isinstance(step.owner, Stage):
            entry["on"] = self._stage(step.owner.origin_op)
            subject = next((each for each in given if isinstance(each, Stage)), step.owner)
        else:
            subject = step.args[0] if step.args else step.kwargs.get("tensor", step.kwargs.get("reader"))
        self._subject = self._origin(subject) if isinstance(subject, Stage | Tensor | Operation) else None
        tabulating = step.name == "cache_operand"
        entry["args"] = [self.value(arg, tabulating=tabulating) for arg in step.args]
        entry["keywords"] = {key: self.value(arg, tabulating=tabulating) for key, arg in step.kwargs.items()}
        entry["gives"] = self._results(step.result)
        self.steps.append({key: value for key, value in entry.items() if value})


def record(schedule: Schedule) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the stored form of a schedule's steps, and the objects that it knows only by name."""
    recorder = _Recorder(schedule)
    tensors = [
        {"name": recorder.name(tensor, tensor.name), "kind": document.kind_of(tensor.op), "rank": tensor.ndim}
        for tensor in schedule.tensors
    ]
    changes = schedule._redefinitions[::-1]
    recorder.versions.update(schedule._limited)
    for count, step in enumerate(schedule._steps):
        while changes and changes[-1][0] < count:
            _, origin, version = changes.pop()
            recorder.versions[origin] = version
        recorder.step(step)
    head = {"format": document.FORMAT, "version": document.VERSION}
    return {**head, "tensors": tensors, "given": list(recorder.given), "steps": recorder.steps}, recorder.given
