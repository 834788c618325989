"""The states of a te schedule. Its trace is replayed, so no record need have been kept."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from tenloom import auto
from tenloom.base.errors import TenloomError, citing
from tenloom.ir.expr import Var
from tenloom.ir.stmt import Buffer
from tenloom.model.definition import KernelDefinition
from tenloom.te import history
from tenloom.te.emit import to_function
from tenloom.te.outline import outline
from tenloom.te.plan import Plan
from tenloom.te.primitive import AppliedPrimitive
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp, PlaceholderOp
from tenloom.te.trace import python, replay
from tenloom.view import graphs
from tenloom.view.nest import buffers_of, loop_nest
from tenloom.view.steps import START, Call, Place, State
from tenloom.view.structure import structure_of

_RULES = os.path.dirname(auto.__file__) + os.sep


def arguments_of(schedule: Schedule) -> list[Any]:
    """Return arguments that suit a schedule: its inputs, its outputs, and the scalars that it uses."""
    states = {state for op in schedule._definitions for state in getattr(op, "state_placeholder", ())}
    inputs = [each for each in schedule.tensors if isinstance(each.op, PlaceholderOp) and each not in states]
    tensors = list(dict.fromkeys([*inputs, *(tensor for op in schedule.outputs for tensor in op._outputs)]))
    scalars: set[Var] = set()
    for op in schedule._definitions:
        if isinstance(op, ComputeOp):
            used = {var for expr in op.formula.expressions() for var in expr.free}
            scalars |= used - {axis.var for axis in op._ranges()}
    scalars -= {var for tensor in tensors for extent in tensor.shape for var in extent.free}
    return [*tensors, *sorted(scalars, key=lambda var: var.serial)]


def _decisions(state: history.State) -> list[int]:
    """Identify the objects that all stay the very same through a step that changes nothing."""
    plans = [*state.stages.values(), *state.groups.values()]
    others = [getattr(plan, each.name) for plan in plans for each in fields(Plan) if each.name != "leaves"]
    return list(map(id, [*others, *(leaf for plan in plans for leaf in plan.leaves)]))


@citing(None)
def _state(schedule: Schedule, before: history.State, args: Sequence[Any], space: KernelDefinition | None) -> State:
    drawn = graphs.of_stages(structure_of(schedule).stages)
    tables = list(space.tables(schedule)) if space else []
    try:
        function = to_function(schedule, [*tables, *args], add_inputs=True)
    except TenloomError as error:
        plan = outline(schedule)
        return State(plan, plan, (), drawn, problem=str(error), plan_before=outline(schedule._copy(before)))
    packed = {each for each in function.params[: len(tables)] if isinstance(each, Buffer)}
    buffers, script = buffers_of(function, packed), function.script().splitlines()
    return State(
        loop_nest(function, packed),
        script,
        buffers,
        drawn,
        lambda: space.packed_function(schedule)[0] if space else function,
    )


def _places(step: AppliedPrimitive, *, by_user: bool) -> tuple[Place | None, Place | None]:
    """Return the user's line that led to a step, and that of the automatic rule that took it."""
    return step.place if by_user else None, step.caller if step.caller[0].startswith(_RULES) else None


def _subject(step: AppliedPrimitive) -> str:
    given = [step.owner, *step.args, *step.kwargs.values()]
    return next((each.name for each in given if hasattr(each, "name")), "")


def states_of(
    schedule: Schedule, args: Sequence[Any], space: KernelDefinition | None = None, *, by_user: bool = False
) -> Iterator[tuple[Call, State]]:
    """Yield each call that a schedule took, with the state that it left, which holds until the next.

    A model's kernel gives its `space`, which knows the tables that are filled while compiling. Unless
    the schedule was made `by_user`, no line of the user's is shown.
    """
    trace, again = schedule.trace, Schedule(schedule.outputs)
    before = history.State.of(again)
    state = _state(again, before, args, space)
    yield START, state
    entries = replay.stepwise(trace._content, again, trace._given)
    for step in schedule._steps:
        user, rule = places = _places(step, by_user=by_user)
        # A primitive notes its caller's line, which an error cites later.
        with citing(user or rule):
            entry = next(entries)
        after = history.State.of(again)
        if _decisions(after) != _decisions(before):
            state = _state(again, before, args, space)
        before = after
        yield Call(step.name, _subject(step), python.statement(entry), places), state
