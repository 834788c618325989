"""The functions of a module, as they see each other while they are parsed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenloom.ir.expr import Expr
from tenloom.ir.linking import call_function
from tenloom.ir.stmt import PrimFunc
from tenloom.script.source import refusal


@dataclass(frozen=True)
class Deferred:
    """A function that mentions its module, and so is parsed only once that is whole."""

    parse: Callable[["Members"], PrimFunc]
    described_as = "a function of this module"


class Members:
    """What a module's name stands for inside its functions. Each is parsed when it is first needed."""

    described_as = "a module"

    def __init__(self, given: dict[str, Any]) -> None:
        self.given = given
        self._open: set[str] = set()

    def parsed(self, name: str) -> Any:
        """Return a member."""
        if name in self._open:
            raise refusal(f"{name} calls itself, directly or not", "Use a loop.")
        if isinstance(member := self.given[name], Deferred):
            self._open.add(name)
            member = self.given[name] = member.parse(self)
            self._open.remove(name)
        return member

    def callee(self, name: str) -> Callable[..., Expr]:
        """Return what builds a call to one of the functions."""
        function = self.parsed(name) if name in self.given else None
        if not isinstance(function, PrimFunc):
            raise refusal(f"this module has no function {name}")
        return lambda *args: call_function(name, function, args)
