"""The states of a block schedule, from a replay of its trace."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from tenloom.base.errors import TenloomError, citing
from tenloom.ir.printer import identifier
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.passes.intake import admit
from tenloom.passes.views import settle_arguments
from tenloom.te.outline import INDENT
from tenloom.tir.schedule.instruction import Instruction
from tenloom.tir.schedule.schedule import Schedule
from tenloom.tir.schedule.session import Target
from tenloom.tir.schedule.trace import Trace
from tenloom.view import graphs
from tenloom.view.nest import buffers_of, loop_nest
from tenloom.view.steps import START, Call, State


def functions_of(module: IRModule) -> dict[str, PrimFunc]:
    """Return the functions of loops in a module."""
    return {name: each for name, each in module.items() if isinstance(each, PrimFunc)}


@citing(None)
def _state(module: IRModule, timed: str) -> State:
    functions, problem = functions_of(module), ""
    try:
        # Temporaries get their real places and sizes only as lowering begins.
        placed = {name: admit(settle_arguments(function)) for name, function in functions.items()}
    except TenloomError as error:
        placed, problem = functions, str(error)
    loops = [
        line
        for name, function in placed.items()
        for line in (f"def {identifier(name)}:", *(INDENT + each for each in loop_nest(function)))
    ]
    return State(
        loops if len(placed) > 1 else [line.removeprefix(INDENT) for line in loops[1:]],
        (module if len(functions) != 1 else next(iter(functions.values()))).script().splitlines(),
        [each for function in placed.values() for each in buffers_of(function)],
        graphs.of_blocks(functions),
        None if problem else lambda: functions[timed],
        problem,
    )


def _call(inst: Instruction, decision: Any, handles: Mapping[Any, Target | int], original: Instruction) -> Call:
    """Handles are named for what they stand for, which reads better than the trace's numbers."""
    labels = {key: each.label.partition(" ")[2] for key, each in handles.items() if isinstance(each, Target)}
    names = {key: identifier(labels[key]) if key in labels else str(value) for key, value in handles.items()}
    subject = next((labels[each] for each in inst.inputs[:1] if each in labels), "")
    shown = Instruction(inst.kind, inst.inputs, inst.attrs, [each for each in inst.outputs if each in labels])
    return Call(inst.kind.method, subject, shown._as_python(names, decision), (original._place,))


def states_of(start: IRModule, trace: Trace, timed: str) -> tuple[Iterator[tuple[Call, State]], IRModule]:
    """Return each call but the mere queries, with the state that it left, and the module at the end."""
    again, modules = Schedule(start), []

    def note(inst: Instruction, inputs: Any, attrs: Any, decision: Any) -> Any:
        modules.append(again.mod)
        # A primitive notes its caller's line, which an error cites later.
        cited.close()
        cited.enter_context(citing(inst._place))
        return decision

    with contextlib.ExitStack() as cited:
        trace.apply_to_schedule(again, decision_provider=note)
    modules.append(again.mod)

    def states() -> Iterator[tuple[Call, State]]:
        state, replayed = _state(start, timed), again.trace
        yield START, state
        for original, inst, module in zip(trace.insts, replayed.insts, modules[1:], strict=True):
            state = state if inst.kind.is_pure else _state(module, timed)
            if inst.kind.samples or not inst.kind.is_pure:
                yield _call(inst, replayed.get_decision(inst), again._handles, original), state

    return states(), again.mod
