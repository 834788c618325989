"""Search spaces. A space is a function from the values of knobs to a program."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.auto.choices import Choices
from tenloom.ir.stmt import PrimFunc
from tenloom.model.definition import KernelOperand
from tenloom.search.records import Record


class Candidate(NamedTuple):
    """A program, and the JSON from which its space can make it again."""

    function: PrimFunc
    trace: Any = None
    operands: Sequence[KernelOperand] | None = None  # By default, the arguments of the definition.


class Space(abc.ABC):
    """Programs that all compute the same. Its code runs only in the tuner's own process."""

    name: str  # Records are filed under it.

    @abc.abstractmethod
    def program(self, choices: Choices) -> Candidate:
        """Ask `choices` for each decision, and return the program. An exception marks the choices as invalid."""

    def replay(self, record: Record) -> Candidate:
        """Return a record's program."""
        return self.program(Choices(record.choices))

    def features(self, values: Mapping[str, int]) -> list[float]:
        """Describe a value for each choice to the cost model. This is called often, so it makes no program."""
        return [math.log2(1 + abs(value)) for value in values.values()]
