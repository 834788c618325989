"""Traces: the steps of a schedule, with the decisions of those that sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tenloom.base.errors import ScheduleError
from tenloom.base.notebook import repr_as_html
from tenloom.ir.equality import plain_value
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import IRModule
from tenloom.ir.visit import substitute
from tenloom.tir.schedule import trace_json
from tenloom.tir.schedule.handles import BlockRV, ExprRV, LoopRV, handles_in
from tenloom.tir.schedule.index_map import IndexMap
from tenloom.tir.schedule.instruction import Instruction

if TYPE_CHECKING:
    from tenloom.tir.schedule.schedule import Schedule

DecisionProvider = Callable[[Instruction, list[Any], list[Any], Any], Any]


def _translated(value: Any, handles: Mapping[Any, Any]) -> Any:
    if isinstance(value, BlockRV | LoopRV):
        return handles[value]
    if isinstance(value, Expr):
        return substitute(value, handles)
    if isinstance(value, IndexMap):
        return IndexMap(value.initial_indices, tuple(substitute(index, handles) for index in value.final_indices))
    if isinstance(value, Mapping):
        return {key: _translated(item, handles) for key, item in value.items()}
    return [_translated(item, handles) for item in value] if isinstance(value, list | tuple) else value


class Trace:
    """Instructions in order, and a decision for each that sampled."""

    _start: IRModule | None = None  # What the steps were taken on, if a schedule recorded them.

    def __init__(self, insts: Iterable[Instruction] = (), decisions: Mapping[Instruction, Any] | None = None) -> None:
        self.insts = list(insts)
        self.decisions = dict(decisions or {})

    def get_decision(self, inst: Instruction) -> Any:
        """Return what an instruction decided, or None."""
        return self.decisions.get(inst)

    def append(self, inst: Instruction, decision: Any = None) -> None:
        """Add an instruction at the end."""
        self.insts.append(inst)
        if decision is not None:
            self.decisions[inst] = decision

    def pop(self) -> Instruction | None:
        """Take the last instruction off and return it, or None if there is none."""
        if not self.insts:
            return None
        self.decisions.pop(self.insts[-1], None)
        return self.insts.pop()

    def _steps(self, remove_postproc: bool) -> list[Instruction]:
        kinds = [inst.kind.name for inst in self.insts] if remove_postproc else []
        return self.insts[: kinds.index("EnterPostproc")] if "EnterPostproc" in kinds else list(self.insts)

    def _keeping(self, insts: list[Instruction]) -> Trace:
        trace = Trace(insts, {inst: self.decisions[inst] for inst in insts if inst in self.decisions})
        trace._start = self._start
        return trace

    def with_decision(self, inst: Instruction, decision: Any, remove_postproc: bool = False) -> Trace:
        """Return this trace with another decision for one instruction."""
        if inst not in self.insts or not inst.kind.samples:
            raise ScheduleError.here(f"`{inst}` is not a sampling instruction of this trace")
        trace = self._keeping(self._steps(remove_postproc))
        trace.decisions[inst] = decision
        return trace

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """Return this trace without the queries and samples whose results nothing uses."""
        used, kept = set[Any](), []
        for inst in reversed(self._steps(remove_postproc)):
            if not inst.kind.is_pure or not used.isdisjoint(inst.outputs):
                used.update(handles_in(inst.inputs))
                kept.append(inst)
        return self._keeping(kept[::-1])

    def _names(self, insts: list[Instruction]) -> dict[Any, str]:
        """Name the handles, and refuse one that is used before an instruction makes it."""
        names: dict[Any, str] = {}
        for position, inst in enumerate(insts):
            if any(
                isinstance(each, BlockRV | LoopRV | ExprRV) and each not in names for each in handles_in(inst.inputs)
            ):
                what = f"instruction {position} of the trace, `{inst}`, uses a handle that no earlier one makes"
                raise ScheduleError.here(what, "List it among the outputs of an earlier instruction.")
            for output in inst.outputs:
                if output in names:
                    raise ScheduleError.here(f"instruction {position} of the trace makes a handle again")
                names[output] = (
                    f"{'b' if isinstance(output, BlockRV) else 'v' if isinstance(output, Var) else 'l'}{len(names)}"
                )
        return names

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        """Return lines of Python that take these steps on a schedule named `sch`."""
        insts = self._steps(remove_postproc)
        names = self._names(insts)
        return [inst._as_python(names, self.decisions.get(inst)) for inst in insts]

    def as_json(self, remove_postproc: bool = False) -> list[Any]:
        """Return `[instructions, decisions]`, as plain lists that `json.dump` takes."""
        insts = self._steps(remove_postproc)
        names = self._names(insts)
        entries = [
            [
                inst.kind.name,
                trace_json.encoded(inst.inputs, names),
                [trace_json.encoded_attribute(attr) for attr in inst.attrs],
                [names[output] for output in inst.outputs],
            ]
            for inst in insts
        ]
        decided = [[at, plain_value(self.decisions[inst])] for at, inst in enumerate(insts) if inst in self.decisions]
        return [entries, decided]

    @staticmethod
    def from_json(json_obj: Any) -> Trace:
        """Return the trace that `as_json` described."""
        return Trace(*trace_json.read(json_obj))

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Schedule) -> None:
        """Take the steps that `as_json` described."""
        Trace.from_json(json_obj).apply_to_schedule(sch)

    def apply_to_schedule(
        self, sch: Schedule, remove_postproc: bool = False, decision_provider: DecisionProvider | None = None
    ) -> None:
        """Take these steps on a schedule: all of them, or if one is refused, none.

        `decision_provider(inst, inputs, attrs, decision)` may replace each decision. None samples afresh.
        """
        if not hasattr(sch, "_all_or_nothing"):
            raise ScheduleError.here("this trace applies to a tir.Schedule", "Make one with tir.Schedule(function).")
        insts, handles = self._steps(remove_postproc), dict[Any, Any]()
        names = self._names(insts)
        with sch._all_or_nothing():
            for position, inst in enumerate(insts):
                own = Instruction(inst.kind, _translated(inst.inputs, handles), inst.attrs, ())
                decision = self.decisions.get(inst)
                if decision_provider is not None:
                    decision = decision_provider(inst, own.inputs, inst.attrs, decision)
                positional, keywords = own.arguments()
                if inst.kind.samples:
                    keywords["decision"] = decision
                try:
                    result = getattr(sch, inst.kind.method)(*positional, **keywords)
                    made = result if isinstance(result, list) else [result] * (result is not None)
                    if len(made) != len(inst.outputs):
                        what = f"{inst.kind.method} gives {len(made)} results here, not {len(inst.outputs)}"
                        raise ScheduleError.here(what, "Replay it on the function that it was recorded on.")
                except ScheduleError as error:
                    line = inst._as_python(names, decision)
                    raise ScheduleError(f"{error}\n  It is instruction {position} of the trace: {line}") from None
                handles.update(zip(inst.outputs, made, strict=True))

    def __repr__(self) -> str:
        lines = [f"  {line}" for line in self.as_python() or ["pass"]]
        return "\n".join(["# from tvm import tir", "def apply_trace(sch: tir.Schedule) -> None:", *lines])

    _repr_html_ = repr_as_html

    def show(self) -> None:
        """Print the trace as Python."""
        print(self)
