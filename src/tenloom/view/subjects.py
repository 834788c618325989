"""`view`: decides what it was given, and gathers the page's content."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenloom import relay, te
from tenloom.analysis.verify import given_sizes
from tenloom.base.errors import ArgumentError, TenloomError, citing
from tenloom.base.files import extension
from tenloom.base.limits import deep_recursion
from tenloom.base.text import counted
from tenloom.driver.backends import Timeline
from tenloom.frontend.sources import to_function as to_graph
from tenloom.ir.stmt import Block, IRModule, PrimFunc
from tenloom.ir.visit import statements
from tenloom.runtime.model import Model, load
from tenloom.runtime.module import Module
from tenloom.runtime.program import find_program
from tenloom.search.accelerators import space_for
from tenloom.search.library import Records
from tenloom.target.target import resolve
from tenloom.te.emit import to_function
from tenloom.tir import schedule as blocks
from tenloom.view import models, te_steps, tir_steps, tuning
from tenloom.view.content import Code, Content, History
from tenloom.view.page import Page
from tenloom.view.steps import Call, State, generated_code, steps_of
from tenloom.view.timing import Stopwatch, check_sizes
from tenloom.view.units import units_of

# Each step shows the whole program, so the work is the steps times the stages or blocks. This takes some minutes.
MAX_STEPS_TIMES_STAGES = 250_000


def _check_size(steps: int, stages: int) -> None:
    if steps * stages > MAX_STEPS_TIMES_STAGES:
        what = f"{steps} steps of {stages} stages are too many to show"
        raise ArgumentError.here(
            what, f"Their product may be {MAX_STEPS_TIMES_STAGES}. Print the schedule and its trace instead."
        )


def _known(program: Any) -> Any:
    if program is None:
        raise ArgumentError.here("this trace does not know its program", "Apply it to a schedule, and view that.")
    return program


class _Request:
    """The options of one call."""

    def __init__(self, target: Any, sizes: Mapping[str, int], measure: bool) -> None:
        self.target, self._names_target = resolve(target), target is not None
        self._sizes, self._measure = sizes, measure

    def _stopwatch(self, function: PrimFunc) -> Stopwatch | None:
        if not self._measure:
            if self._sizes:
                raise ArgumentError.here("sizes= says what to measure at", "Pass measure=True too.")
            return None
        known = {var.name for var in given_sizes(function)}
        check_sizes(self._sizes, known)
        for name in sorted(known - self._sizes.keys()):
            raise ArgumentError.here(
                f"measuring needs a value for {name}", f"Pass sizes={{{name!r}: 64}}, or --size {name}=64."
            )
        return Stopwatch(self.target, self._sizes)

    def _single(
        self, name: str, states: Iterable[tuple[Call, State]], plain: PrimFunc, code: tuple[Code, ...]
    ) -> Content:
        steps = steps_of(states, self._stopwatch(plain))
        facts = counted(len(steps) - 1, "step"), *(f"{key} = {value}" for key, value in self._sizes.items())
        return Content(name, facts, histories=(History(name, "", steps, code),))

    def stages(self, schedule: te.Schedule, args: Sequence[Any] | None, *, by_user: bool) -> Content:
        _check_size(len(schedule._steps), len(schedule.stages))
        args = te_steps.arguments_of(schedule) if args is None else list(map(schedule._standing_in, args))
        # What is wrong before any step is wrong with the program or its arguments, and is raised.
        plain = to_function(te.Schedule(schedule.outputs), args, add_inputs=True)
        try:
            with citing(None):
                code = generated_code(IRModule({"main": to_function(schedule, args, add_inputs=True)}), self.target)
        except TenloomError as error:
            code = (Code("Not compiled", "error", str(error)),)
        passed = {arg.op for arg in args if isinstance(arg, te.Tensor)}
        name = ", ".join(op.name for op in schedule.outputs if op in passed) or "schedule"
        return self._single(name, te_steps.states_of(schedule, args, by_user=by_user), plain, code)

    def blocks(self, start: IRModule, trace: blocks.Trace) -> Content:
        functions = tir_steps.functions_of(start)
        count = sum(isinstance(each, Block) for function in functions.values() for each in statements(function.body))
        _check_size(sum(not inst.kind.is_pure for inst in trace.insts), count)
        worked_on = [inst.attrs[-1] for inst in trace.insts if inst.kind.name == "GetBlock"]
        name = next(each for each in (*worked_on, "main", *functions) if each in functions)
        states, end = tir_steps.states_of(start, trace, name)
        code = generated_code(IRModule(tir_steps.functions_of(end)), self.target)
        return self._single(functions[name].attrs.get("global_symbol", name), states, functions[name], code)

    def records(self, path: Path) -> Content:
        if self._measure or self._sizes or self._names_target:
            raise ArgumentError.here("tuning records hold their own times", "Leave out measure=, sizes= and target=.")
        return tuning.content_of(path)

    def timeline(self, timeline: Timeline) -> Content:
        if self._measure or self._sizes or self._names_target:
            raise ArgumentError.here("a timeline holds its own times", "Leave out measure=, sizes= and target=.")
        return Content("timeline", (counted(timeline.cycles, "cycle"),), units=units_of(timeline))

    def model(self, source: Any, inputs: Mapping[str, Any]) -> Content:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        # What classic `relay.build` returns is a module that holds a model.
        model = getattr(source, "model", None) if isinstance(source, Module) else source
        if model is None:
            raise ArgumentError.here(
                f"a {type(source).__name__} keeps no schedule", "Pass the schedule, or the list of tensors."
            )
        if path is not None and find_program(path) is not None:
            model = load(path)
        elif not isinstance(model, Model):
            model = relay.build(to_graph(source), self.target)
        builds = models.builds_of(model)
        if self._measure or self._names_target:
            models.check_target(builds[0].model, self.target)
        title = "model" if path is None else path.name
        return models.content_of(builds, title, self._sizes, inputs, self.target if self._measure else None)


def _is_records(subject: Any) -> bool:
    return isinstance(subject, str | os.PathLike) and extension(subject) == ".jsonl"


def _is_model(subject: Any) -> bool:
    if isinstance(subject, IRModule):
        return not tir_steps.functions_of(subject)
    return isinstance(subject, str | os.PathLike | Model | Module | relay.Expr) and not _is_records(subject)


def _content(subject: Any, args: Sequence[Any] | None, inputs: Mapping[str, Any] | None, request: _Request) -> Content:
    if _is_model(subject) and args is None:
        return request.model(subject, inputs or {})
    if inputs is not None:
        raise ArgumentError.here("only a model takes inputs=", "A schedule is timed on random data.")
    if isinstance(subject, Timeline) and args is None:
        return request.timeline(subject)
    if isinstance(subject, list | tuple) and args is None:
        space = space_for(subject, request.target)
        schedule = space.schedule(space.choose(Records._given_or_entered(None), "view"))
        return request.stages(schedule, subject, by_user=False)
    if isinstance(subject, te.Trace):
        subject = _known(subject._source)
    if isinstance(subject, te.Schedule):
        return request.stages(subject, args, by_user=True)
    if args is not None:
        raise ArgumentError.here("only a te schedule takes args=", "Anything else has its own arguments.")
    if isinstance(subject, PrimFunc | IRModule):
        subject = blocks.Schedule(subject)
    if isinstance(subject, blocks.Schedule | blocks.Trace):
        trace = subject.trace if isinstance(subject, blocks.Schedule) else subject
        return request.blocks(_known(trace._start), trace)
    if _is_records(subject):
        return request.records(Path(subject))
    remedy = "Pass a schedule, a trace, a list of tensors, a path, or a model from tenloom.compile."
    raise ArgumentError.here(f"cannot view a {type(subject).__name__}", remedy)


@deep_recursion()
def view(
    subject: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    args: Sequence[Any] | None = None,
    target: Any = None,
    measure: bool = False,
    sizes: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
    title: str | None = None,
) -> Page:
    """Return the page of a schedule, a trace, a model, a timeline or tuning records, and write it to `path`.

    A list of tensors stands for its automatic schedule. `args` are a te schedule's arguments, if they are more
    than its inputs and outputs. `measure` builds and times every step. `sizes` gives symbolic sizes the values
    to time at. A model is timed on `inputs`, by name, and on random data for those that are left out.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise ArgumentError.here(f"the path is a {type(path).__name__}", "A schedule's arguments go in args=.")
    if path is not None and extension(path) not in (".html", ".htm"):
        raise ArgumentError.here(f"{os.fspath(path)!r} is not the name of a page", "End it in .html.")
    if not isinstance(inputs, Mapping | None):
        raise ArgumentError.here(f"the inputs are a {type(inputs).__name__}", "Give a dictionary of arrays by name.")
    content = _content(subject, args, inputs, _Request(target, dict(sizes or {}), measure))
    heading = str(title or content.title)
    page = Page(content._replace(title=heading, variants=tuple(x._replace(title=heading) for x in content.variants)))
    if path is not None:
        page.save(path)
    return page
