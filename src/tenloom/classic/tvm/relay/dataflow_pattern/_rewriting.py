"""Replacing the matches of a pattern: by what a callback returns, or by a call of a function that holds the match."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.ir.base import structural_equal
from tenloom.classic.tvm.relay._macros import name_of
from tenloom.classic.tvm.relay._outlines import typed
from tenloom.classic.tvm.relay.dataflow_pattern._patterns import DFPattern, Found
from tenloom.relay import visit
from tenloom.relay.expr import Constant, Expr, Function, Tuple, TupleGetItem, Var
from tenloom.relay.macros import MacroCall

_MOST_ROUNDS = 100


class _Match(NamedTuple):
    found: Found
    interior: list[Expr]  # Operands first, and the matched node last.
    inputs: list[Expr]


def _match_at(pattern: DFPattern, root: Expr) -> _Match | None:
    found = pattern._first(root)
    if found is None:
        return None
    inside = {root, *(node for key, node in found.items() if key is node or key._is_interior)}
    interior = visit.post_order(root, inside.__contains__)
    read = dict.fromkeys(each for node in interior for each in node._operands if each not in inside)
    return _Match(found, interior, list(dict.fromkeys([*(node for node in found.values() if node in read), *read])))


def _matches(pattern: DFPattern, graph: Expr) -> dict[Expr, _Match]:
    """Return matches that do not overlap, the outermost first. Nothing after a match reads its inner nodes."""
    users, taken, matches = visit.users(graph), set[Expr](), {}
    for root in reversed(users):
        match = None if root in taken or isinstance(root, Function) else _match_at(pattern, root)
        if match is not None:
            inner = [node for node in match.interior[:-1] if not isinstance(node, Constant)]
            outside = {user for node in inner for user in users[node]}.difference(match.interior)
            if taken.isdisjoint(inner) and (not outside or outside.issubset(visit.post_order(root))):
                matches[root] = match
                taken.update(inner)
    return matches


def _replaced(graph: Expr, matches: Mapping[Expr, _Match], make: Callable[..., Expr]) -> Any:
    """Replace each match by `make(match, node as it was, node on new operands, what earlier nodes have become)`."""
    done: dict[Expr, Expr] = {}

    def rule(node: Expr, original: Expr) -> Expr:
        done[original] = node
        done[original] = make(matches[original], original, node, done) if original in matches else node
        return done[original]

    return visit.rewrite(graph, rule)


class DFPatternCallback:
    """A subclass sets `pattern`, and defines `callback(pre, post, node_map)`, which returns a match's replacement.

    `pre` is the node as it was, `post` has its rewritten operands, and `node_map[p][0]` is what `p` matched.
    """

    pattern: DFPattern
    callback: Callable[[Expr, Expr, Mapping[DFPattern, list[Any]]], Expr]
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def _once(self, graph: Expr) -> Any:
        def make(match: _Match, pre: Expr, post: Expr, done: Mapping[Expr, Expr]) -> Expr:
            nodes = {key: [done.get(node, node)] for key, node in match.found.items() if key is not node}
            return self.callback(pre, post, nodes)

        graph = typed(graph) if self.require_type else graph
        return _replaced(graph, _matches(self.pattern, graph), make)

    def rewrite(self, expr: Expr) -> Expr:
        """Apply this callback alone."""
        return rewrite(self, expr)


def rewrite(callbacks: DFPatternCallback | Sequence[DFPatternCallback], expr: Expr, mod: Any = None) -> Expr:
    """Replace matches until the graph stops changing. A callback with `rewrite_once` stops after its first change.

    A graph holds a copy of what it calls, so nothing is needed from `mod`.
    """
    active = [callbacks] if isinstance(callbacks, DFPatternCallback) else list(callbacks)
    for _ in range(_MOST_ROUNDS):
        before = expr
        for each in list(active):
            earlier, expr = expr, each._once(expr)
            if each.rewrite_once and expr is not earlier:
                active.remove(each)
        if expr is before or structural_equal(expr, before):
            return expr
    what = f"the graph still changes after {_MOST_ROUNDS} rounds of rewriting"
    raise ProgramError.here(what, "If a result matches again, pass rewrite_once=True.")


def _label(node: Expr) -> str:
    if isinstance(node, TupleGetItem):
        return f"TupleGetItem{node.index}_"
    return "Tuple_" if isinstance(node, Tuple) else f"{name_of(node)}_" if name_of(node) else ""


def partition(
    pattern: DFPattern,
    expr: Expr,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Expr], Any] = lambda x: True,
) -> Any:
    """Move each match that passes `check` into a function of its own, with some attributes, and call that."""
    matches = _matches(pattern, expr)
    numbers = {root: number for number, root in enumerate(matches)}

    def outlined(match: _Match, pre: Expr, post: Expr, done: Mapping[Expr, Expr]) -> Expr:
        if isinstance(pre, Var) or not check(pre):
            return post
        params = [Var(f"FunctionVar_{numbers[pre]}_{at}") for at in range(len(match.inputs))]
        copies: dict[Expr, Expr] = dict(zip(match.inputs, params, strict=True))
        for node in match.interior:
            copies[node] = visit.rebuilt(node, [copies[operand] for operand in node._operands])
        marks = {"PartitionedFromPattern": "".join(map(_label, match.interior)), **(attrs or {})}
        return MacroCall(Function(params, copies[pre], attrs=marks), [done[each] for each in match.inputs])

    return _replaced(expr, matches, outlined)
