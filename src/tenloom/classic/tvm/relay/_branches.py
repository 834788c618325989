"""An `If` whose branches differ in a symbolic size. The shape of its result depends on the condition."""

from typing import Any

import numpy as np

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay._deferred import Deferred
from tenloom.classic.tvm.relay._outlines import loosened, typed, with_sizes
from tenloom.relay.expr import Expr, If, Var
from tenloom.relay.types import Type, tensor_types
from tenloom.relay.visit import post_order, rewrite


def _sizes(whole: Type) -> list[Any]:
    return [size for kind in tensor_types(whole) for size in kind.shape]


def choose(cond: Any, true_branch: Expr, false_branch: Expr) -> Expr:
    """Return the branch that a known condition takes."""
    return true_branch if np.all(cond) else false_branch


class _Choice(Deferred):
    def _outline(self) -> Type:
        first, second = (typed(each).checked_type for each in self._operands[1:])
        others = iter(_sizes(second))
        return loosened(first, lambda size: size is next(others))


def _is_choice(node: If) -> bool:
    try:
        condition, *sides = (typed(each).checked_type for each in node._operands)
        ranks = [Var("x", with_sizes(side, lambda size: 1)) for side in sides]
        If(Var("condition", condition), *ranks).checked_type  # noqa: B018
    except ProgramError:
        return False  # Type inference says what is wrong.
    unequal = [pair for pair in zip(*map(_sizes, sides), strict=True) if pair[0] is not pair[1]]
    return bool(unequal) and all(first.free or second.free for first, second in unequal)


def with_choices(graph: Any) -> Any:
    """Make each such `If` wait for its condition."""

    def rule(node: Expr, original: Expr) -> Expr:
        if not isinstance(node, If) or not _is_choice(node):
            return node
        parts = {"cond": node.cond, "true_branch": node.true_branch, "false_branch": node.false_branch}
        return _Choice(choose, parts, ["cond"])

    return rewrite(graph, rule) if any(isinstance(node, If) for node in post_order(graph)) else graph
