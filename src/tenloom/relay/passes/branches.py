"""Turns each `If`, which chooses between two values, into a `Branch` that holds what only one side needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tenloom.base.limits import deep_recursion
from tenloom.relay import limits
from tenloom.relay.control import Branch, closed_over, flat_tuple
from tenloom.relay.expr import Constant, Expr, Function, If, Tuple, Var, layer
from tenloom.relay.types import TupleType, Type
from tenloom.relay.visit import rebuilt, users

Guards = tuple[tuple[Expr, bool], ...]


def _guards(function: Function) -> dict[Expr, Guards]:
    """Return every node in order, with the conditions without which nothing needs it."""
    readers = users(function)
    found: dict[Expr, Guards] = {}
    for node in reversed(readers):
        needs: list[Guards] = []
        for reader in readers[node]:
            alone = isinstance(reader, If) and reader._operands.count(node) == 1 and node is not reader.cond
            side = ((reader._operands[0], node is reader._operands[1]),) if alone else ()
            needs.append(found[reader] + side)
        common = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*needs, strict=False))
        found[node] = tuple(column[0] for column in common)
        if len(found[node]) > limits.MAX_BRANCH_DEPTH:
            raise limits.too_large(f"branches are nested more than {limits.MAX_BRANCH_DEPTH} deep")
    return {node: found[node] for node in readers}


def _nested(whole: Type, fields: Iterator[Expr]) -> Expr:
    return Tuple([_nested(field, fields) for field in whole.fields]) if isinstance(whole, TupleType) else next(fields)


@deep_recursion()
def outline_branches(function: Function) -> Function:
    """Move the work that only one side of an `If` needs into that side."""
    done: dict[Expr, Expr] = {}
    depths: dict[Expr, int] = {}

    def branch(node: If, depth: int) -> Expr:
        def is_outer(value: Expr) -> bool:
            return isinstance(value, Var) or (not isinstance(value, Constant) and depths.get(value, depth + 1) <= depth)

        sides = [Function([], flat_tuple(side)) for side in (node.true_branch, node.false_branch)]
        (if_true, if_false), arguments = closed_over(sides, is_outer)
        with layer("if"):
            return _nested(node.checked_type, iter(Branch(node.cond, if_true, if_false, arguments)))

    for node, guards in _guards(function).items():
        current = rebuilt(node, [done[operand] for operand in node._operands])
        done[node] = branch(current, len(guards)) if isinstance(current, If) else current
        depths[done[node]] = len(guards)
    result = done[function]
    assert isinstance(result, Function)
    return result
