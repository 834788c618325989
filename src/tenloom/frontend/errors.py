"""Why a well-formed model may not be imported."""

from collections.abc import Iterable

from tenloom.base.errors import ProgramError


class UnsupportedError(ProgramError):
    """A model uses something that Tenloom does not compile, or is past a limit."""


class SpecializationNeeded(UnsupportedError):
    """A model can be imported only once the values of some inputs, or some symbolic sizes, are fixed."""

    def __init__(self, message: str, inputs: Iterable[str] = (), sizes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.inputs, self.sizes = frozenset(inputs), frozenset(sizes)
