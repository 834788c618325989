"""The space of a schedule written by hand: a function that asks `Choices` for the numbers that it is unsure of."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.base.errors import ArgumentError
from tenloom.model.definition import outputs_among
from tenloom.search.library import Records, Use
from tenloom.search.spaces import Candidate, Space
from tenloom.search.workloads import target_key, workload_of
from tenloom.target.target import Target
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule

Scheduler = Callable[[Choices], Schedule]


class HandSpace(Space):
    """The schedules that one function makes of the computed tensors among `args`."""

    def __init__(self, args: Sequence[Any], target: Target, scheduler: Scheduler) -> None:
        if not callable(scheduler):
            remedy = "Give a function that takes `choices`, marks them with choices.pick, and returns a schedule."
            raise ArgumentError.here(f"schedule= is a {type(scheduler).__name__}", remedy)
        self.args, self.outputs, self._target, self._scheduler = list(args), outputs_among(args), target, scheduler
        if not self.outputs:
            raise ArgumentError.here("there is nothing to compute", "List the inputs and the outputs, as in [A, B, C].")
        self.name = f"hand:{getattr(getattr(scheduler, 'func', scheduler), '__name__', 'schedule')}"

    def _schedule(self, choices: Choices) -> Schedule:
        with self._target:
            schedule = self._scheduler(choices)
        if not isinstance(schedule, Schedule):
            raise ArgumentError.here(f"schedule= returned a {type(schedule).__name__}", "Return the te.Schedule.")
        return schedule

    def program(self, choices: Choices) -> Candidate:
        function = to_function(self._schedule(choices), self.args)
        # The function is there whenever a record is used, so its choices are all the trace that is needed.
        return Candidate(function, {name: made.value for name, made in choices.made.items()})

    def best(self, records: Records | None, kernel: str) -> Schedule:
        """Return the schedule with the choices of the best record, or else with its defaults."""
        if records is None:
            return self._schedule(Choices())
        machine = target_key(self._target.machine, self._target.model)
        record = records._best(workload_of(self.outputs, ()), machine, self.name)
        records.used.append(Use(kernel, record))
        return self._schedule(Choices(record.choices if record else None))
