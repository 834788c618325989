"""Turns the states that a schedule passed through into steps to show, each compared with the one before."""

import difflib
import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tenloom.base.errors import TenloomError, citing, line_text
from tenloom.driver import build, lower
from tenloom.driver.backends import accelerator_of
from tenloom.ir.stmt import IRModule, PrimFunc
from tenloom.runtime import llvm
from tenloom.runtime.artifact import Artifact
from tenloom.target.target import Target
from tenloom.view.content import Code, Graphs, Line, Memory, Snapshot, SourceLine, Time
from tenloom.view.timing import Stopwatch
from tenloom.view.units import units_of

Place = tuple[str, int]


class Call(NamedTuple):
    """A primitive as it was called, and the lines that called it, outermost first."""

    primitive: str
    subject: str
    text: str
    places: Sequence[Place | None] = ()


START = Call("start", "", "The program, before any step")


class State(NamedTuple):
    """A program at one step. It has a function to time unless it has a problem."""

    loops: Sequence[str]
    script: Sequence[str]
    buffers: Sequence[Memory]
    graphs: Graphs
    timed: Callable[[], PrimFunc] | None = None
    problem: str = ""
    plan_before: Sequence[str] | None = None  # If the listings are only a plan, the plan to compare them with.


def _compared(before: Sequence[str], after: Sequence[str]) -> Iterator[Line]:
    # A new loop indents all that is inside it, which is not a change to those lines.
    old, new = ([line.lstrip() for line in side] for side in (before, after))
    for kind, start, stop, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            yield from (Line("-", text) for text in before[start:stop])
        yield from (Line(" " if kind == "equal" else "+", text) for text in after[first:last])


def _source(path: str, line: int) -> SourceLine:
    return SourceLine(line_text((path, line)), linecache.getline(path, line).strip())


def steps_of(states: Iterable[tuple[Call, State]], stopwatch: Stopwatch | None) -> tuple[Snapshot, ...]:
    """Return a step for each state."""
    steps, before, lowered = list[Snapshot](), None, None
    times: dict[tuple[str, ...], Time] = {}
    for call, state in states:
        same, base = tuple(state.script), lowered or state
        if state is before:
            base = state
        elif state.plan_before is not None:
            base = state._replace(loops=state.plan_before, script=state.plan_before)
        if stopwatch is not None and same not in times:
            times[same] = Time(None, state.problem) if state.timed is None else stopwatch.time(state.timed())
        # A plan does not show all that a step can change, such as a pragma.
        is_new_plan = state is not before and state.plan_before is not None
        steps.append(
            Snapshot(
                call.primitive,
                call.subject,
                call.text,
                tuple(_source(*place) for place in dict.fromkeys(call.places) if place is not None),
                before is None or is_new_plan or state.script != before.script or state.graphs != before.graphs,
                state.problem,
                tuple(_compared(base.loops, state.loops)),
                tuple(_compared(base.script, state.script)),
                tuple(state.buffers),
                state.graphs,
                times.get(same),
            )
        )
        before, lowered = state, state if state.plan_before is None else lowered
    return tuple(steps)


def native_code(artifact: Artifact) -> tuple[Code, ...]:
    """Return the source of the GPU kernels if there are any, or else the optimised IR and the assembly."""
    if artifact.device is not None:
        return (Code({"cuda": "CUDA", "opencl": "OpenCL"}[artifact.device.kind], "c", artifact.device.source),)
    if artifact.c:
        return (Code("C", "c", artifact.c[0].text),)
    assembly = llvm.emit(artifact.source, artifact.triple, artifact.features, assembly=True).decode()
    return Code("LLVM IR", "llvm", artifact.source), Code("Assembly", "asm", assembly)


@citing(None)
def generated_code(functions: IRModule, target: Target) -> tuple[Code, ...]:
    """Return the lowered loops and the native code, as far as they can be made."""
    code: list[Code] = []
    try:
        with target:
            code.append(Code("Lowered", "python", lower(functions).script()))
        artifact = build(functions, target=target)._artifacts[0]
        if (accelerator := accelerator_of(target)) and (timeline := accelerator.timeline(artifact)).cycles:
            listings = [Code("Instructions", "instructions", text) for _, text in artifact.listings]
            code[:0] = [Code("Timeline", "", "", units_of(timeline)), *listings]
        code += native_code(artifact)
    except TenloomError as error:
        code.append(Code("Not compiled", "error", str(error)))
    return tuple(code)
