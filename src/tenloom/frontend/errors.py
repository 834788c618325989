"""The errors of importing a model."""

from collections.abc import Iterable, Mapping

from tenloom.base.errors import ProgramError, explain
from tenloom.ir.expr import Expr
from tenloom.runtime.program import TensorSpec

_MOST_NAMES_SHOWN = 3


class UnsupportedError(ProgramError):
    """A model uses something that Tenloom does not compile, or is past a limit."""


class SpecializationNeeded(UnsupportedError):
    """A model can be imported only once the values of some inputs, or some symbolic sizes, are fixed."""

    # What the model declares. The importer fills these in as the error passes.
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    is_random = False

    def __init__(self, message: str, values: Iterable[str] = (), sizes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.values, self.sizes = frozenset(values), frozenset(sizes)


class Undecided(Exception):
    """The rest of a graph depends on a condition on sizes, which the importer must require to be true or false."""

    def __init__(self, condition: Expr, purpose: str) -> None:
        self.condition, self.purpose = condition, purpose


def unsupported_layers(what: str, layers: Mapping[str, Iterable[str]]) -> UnsupportedError:
    """Return the one error that lists each unsupported feature, with the first few layers that use it."""
    lines = []
    for feature, (*names,) in layers.items():
        shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN]))
        lines.append(f"{feature}: {shown}{', ...' * (len(names) > _MOST_NAMES_SHOWN)}")
    return UnsupportedError(explain(f"the model has {what} that are not supported", "", *lines))
