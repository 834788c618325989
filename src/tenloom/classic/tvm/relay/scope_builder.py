"""`tvm.relay.scope_builder`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay.expr import Let
from tenloom.relay.expr import Expr, If, Var, var

__all__ = ["ScopeBuilder"]


@dataclass
class _Scope:
    bindings: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    first_branch: tuple[Expr, Expr] | None = None  # The condition and the result of an `if` with no `else` yet.

    def value(self) -> Expr:
        if self.result is None:
            raise ProgramError.here("a scope has no result", "End it with ret, or with else_scope.")
        result = self.result
        for variable, value in reversed(self.bindings):
            result = Let(variable, value, result)
        return result


class ScopeBuilder:
    """Builds an expression from statements."""

    def __init__(self) -> None:
        self._scopes = [_Scope()]

    def let(self, variable: Any, value: Expr) -> Var:
        """Return a variable that stands for a value. It is given as a `Var`, a name, or a name and a type."""
        made = variable if isinstance(variable, Var) else var(variable) if isinstance(variable, str) else var(*variable)
        self._scopes[-1].bindings.append((made, value))
        return made

    def ret(self, value: Expr) -> None:
        """Set the result of the present scope."""
        if self._scopes[-1].result is not None:
            raise ProgramError.here("this scope has a result already")
        self._scopes[-1].result = value

    @contextlib.contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        """Build the branch that is taken if a condition holds."""
        self._scopes.append(_Scope())
        yield
        branch = self._scopes.pop().value()
        self._scopes[-1].first_branch = cond, branch

    @contextlib.contextmanager
    def else_scope(self) -> Iterator[None]:
        """Build the other branch."""
        first = self._scopes[-1].first_branch
        if first is None:
            raise ProgramError.here("else_scope must follow if_scope")
        self._scopes.append(_Scope())
        yield
        branch = self._scopes.pop().value()
        self.ret(If(*first, branch))

    def get(self) -> Expr:
        """Return the expression."""
        return self._scopes[0].value()
