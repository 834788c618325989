"""The space of a back end's own automatic rule."""

from collections.abc import Sequence
from typing import Any

from tenloom.auto.arithmetic import with_precision
from tenloom.auto.choices import Choices
from tenloom.base.errors import FormatError
from tenloom.base.limits import deep_recursion
from tenloom.driver.backends import Accelerator, accelerator_of
from tenloom.model.definition import outputs_among
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.records import Record
from tenloom.search.spaces import Candidate
from tenloom.target.machine import Machine
from tenloom.target.target import Target
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import Tensor


class AcceleratorSpace(AutomaticSpace):
    """A rule may rewrite the program before it schedules it, so a record keeps its choices in place of a trace."""

    def __init__(self, args: Sequence[Any], target: Target, accelerator: Accelerator) -> None:
        super().__init__(args, target.host_machine, target.model)
        self._target, self._accelerator = target, accelerator

    @property
    def target(self) -> str:
        return f"{self._target.kind.name}/{self._accelerator.name(self._target)}"

    def by_rules(self, choices: Choices) -> Schedule:
        with self.context:
            return self._accelerator.schedule(self.outputs, self._target, choices)

    def _by_trace(self, record: Record) -> Schedule:
        match record.trace:
            case {"choices": dict(wanted)} if all(type(value) is int for value in wanted.values()):
                return self.by_rules(Choices(wanted))
        raise FormatError("its choices are damaged")

    def program(self, choices: Choices) -> Candidate:
        candidate = self.emit(self.by_rules(choices))
        return candidate._replace(trace={"choices": {name: choice.value for name, choice in choices.made.items()}})


def _at_precision(args: Sequence[Any], machine: Machine, level: str) -> Sequence[Any]:
    outputs = outputs_among(args)
    if level == "highest" or not outputs:
        return args
    rewritten = dict(zip(outputs, with_precision(outputs, machine, level), strict=True))
    return [rewritten.get(arg, arg) if isinstance(arg, Tensor) else arg for arg in args]


@deep_recursion()
def space_for(args: Sequence[Any], target: Target, level: str = "highest") -> AutomaticSpace:
    """Return the automatic schedules of the computed tensors among `args`, for any target.

    The space's own `args` are rewritten for the level of precision, so its records are filed under what it computes.
    """
    accelerator = accelerator_of(target)
    if accelerator is None:
        return AutomaticSpace(_at_precision(args, target.machine, level), target.machine, target.model)
    return AcceleratorSpace(args, target, accelerator)
