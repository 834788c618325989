"""The decisions that the automatic rules make. Each has a default from the machine, and tuning revisits them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Choice(NamedTuple):
    """One decision. Its candidates ascend, so neighbours in the list make similar programs."""

    value: int
    default: int
    candidates: tuple[int, ...]


class Choices:
    """The tunable knobs of a schedule: gives each its value, and records them in the order asked.

    What is asked, and its default, can depend on earlier answers. A wanted value that is not a candidate
    gives way to the nearest that is, so the answers for one shape or machine are legal for any other.
    """

    def __init__(self, wanted: Mapping[str, int] | None = None) -> None:
        self._wanted = dict(wanted or {})
        self._scope = ""
        self.made: dict[str, Choice] = {}

    def about(self, subject: str) -> "Choices":
        """Return a view that prefixes each knob's name, for example with a stage's number."""
        view = Choices()
        view._wanted, view.made, view._scope = self._wanted, self.made, f"{self._scope}{subject}."
        return view

    def pick(self, name: str, default: int, candidates: Iterable[int]) -> int:
        """Return the value of an integer knob."""
        name, allowed = self._scope + name, tuple(sorted({default, *candidates}))
        wanted = self._wanted.get(name, default)
        value = min(allowed, key=lambda each: abs(each - wanted))
        if len(allowed) > 1:
            self.made[name] = Choice(value, default, allowed)
        return value

    def flag(self, name: str, default: bool) -> bool:
        """Return the value of a boolean knob."""
        return bool(self.pick(name, int(default), (0, 1)))
