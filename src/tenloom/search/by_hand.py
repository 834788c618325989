"""The spaces of schedules written by hand: functions that ask `Choices` for the numbers that they are unsure of."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.base.errors import ArgumentError
from tenloom.ir.stmt import PrimFunc
from tenloom.model.definition import outputs_among
from tenloom.search.library import Records, Use
from tenloom.search.sampled import SampledSpace
from tenloom.search.spaces import Candidate, Space
from tenloom.search.workloads import Workload, target_key, workload_of, workload_of_function
from tenloom.target.target import Target
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule

# `scheduler(choices)` returns a `te.Schedule`. `scheduler(sch, choices)` changes a `tir.Schedule`.
Scheduler = Callable[..., Any]

HOW_TO_MARK = (
    "For tensors, write a function of `choices` that returns a te.Schedule, and uses choices.pick('tile', 8, [4, 16]).",
    "For a PrimFunc, write a function of `sch` and `choices`, in which sch.sample_perfect_tile is a choice too.",
    "Then call tune(tensors or PrimFunc, schedule=function).",
)


class HandSpace(Space):
    """The schedules that one function makes of a PrimFunc, or of the computed tensors among a kernel's arguments."""

    def __init__(self, definition: Sequence[Any] | PrimFunc, target: Target, scheduler: Scheduler) -> None:
        if not callable(scheduler):
            raise ArgumentError.here(f"schedule= is a {type(scheduler).__name__}", *HOW_TO_MARK)
        self.definition, self._target, self._scheduler = definition, target, scheduler
        self.name = f"hand:{getattr(getattr(scheduler, 'func', scheduler), '__name__', 'schedule')}"
        wanted = ("sch", "choices") if isinstance(definition, PrimFunc) else ("choices",)
        try:
            inspect.signature(scheduler).bind(*wanted)
        except TypeError:
            raise ArgumentError.here(f"schedule= does not take ({', '.join(wanted)})", *HOW_TO_MARK) from None
        if not isinstance(definition, PrimFunc) and not outputs_among(definition):
            raise ArgumentError.here("there is nothing to compute", "List the inputs and the outputs, as in [A, B, C].")

    def _workload(self) -> Workload:
        if isinstance(self.definition, PrimFunc):
            return workload_of_function(self.definition)
        return workload_of(outputs_among(self.definition), ())

    def _function(self, choices: Choices) -> PrimFunc:
        with self._target:
            if isinstance(self.definition, PrimFunc):
                return SampledSpace(self.definition, self._scheduler, self.name).program(choices).function
            return to_function(self._stages(choices), self.definition)

    def _stages(self, choices: Choices) -> Schedule:
        schedule = self._scheduler(choices)
        if not isinstance(schedule, Schedule):
            raise ArgumentError.here(f"schedule= returned a {type(schedule).__name__}", *HOW_TO_MARK)
        return schedule

    def program(self, choices: Choices) -> Candidate:
        function = self._function(choices)
        # The function is there whenever a record is used, so its choices are all the trace that is needed.
        return Candidate(function, {name: made.value for name, made in choices.made.items()})

    def best(self, records: Records | None, kernel: str) -> Schedule | PrimFunc:
        """Return what to build: with the choices of the best record, or else with the defaults."""
        choices = Choices()
        if records is not None:
            record = records._best(self._workload(), target_key(self._target.machine, self._target.model), self.name)
            records.used.append(Use(kernel, record))
            choices = Choices(record.choices if record else None)
        if isinstance(self.definition, PrimFunc):
            return self._function(choices)
        with self._target:
            return self._stages(choices)
