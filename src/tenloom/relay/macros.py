"""Calls that stand for a subgraph. Visitors and patterns see one call, and `expanded` removes it before a build."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.relay.expr import Attributes, Expr, Function, _checked, current_layer, layer
from tenloom.relay.operator import Operator
from tenloom.relay.types import Type
from tenloom.relay.visit import post_order, rewrite


class Macro(Operator):
    """An operator that is defined as a function of graph values, not of tensors."""

    def _call(self, args: Iterable[Expr], attrs: Attributes) -> Any:
        return MacroCall(self, args, attrs)


class MacroCall(Expr):
    """A macro, or a function with no free variables, applied to values."""

    def __init__(self, op: Any, args: Iterable[Expr], attrs: Mapping[str, Any] | None = None) -> None:
        self.op, self._operands, self.origin = op, _checked(args, "an argument"), current_layer()
        self.attrs = attrs if isinstance(attrs, Attributes) else Attributes(attrs)
        if isinstance(op, Function) and len(op.params) != len(self._operands):
            raise ProgramError.here(f"the function takes {len(op.params)} values, not {len(self._operands)}")

    @property
    def args(self) -> tuple[Expr, ...]:
        """The values that it is applied to."""
        return self._operands

    @functools.cached_property
    def expansion(self) -> Expr:
        """The subgraph, on the same arguments."""
        with layer(self.origin):
            return (
                self.op._inlined(self.args) if isinstance(self.op, Function) else self.op._apply(self.args, self.attrs)
            )

    def _inferred(self) -> Type:
        result: Type = self.expansion.checked_type
        if isinstance(self.op, Function):  # Parameters with no declared type take their arguments'.
            for param, arg in zip(self.op.params, self.args, strict=True):
                param._type = param._type or arg._type
        return result

    def _with_operands(self, operands: Sequence[Expr]) -> Expr:
        with layer(self.origin):
            return type(self)(self.op, operands, self.attrs)


def expanded(graph: Any) -> Any:
    """Replace each macro call by its subgraph, until none is left."""
    while any(isinstance(node, MacroCall) for node in post_order(graph)):
        graph = rewrite(graph, lambda node, original: node.expansion if isinstance(node, MacroCall) else node)
    return graph
