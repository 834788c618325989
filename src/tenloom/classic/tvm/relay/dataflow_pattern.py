"""`tvm.relay.dataflow_pattern`: finding parts of a graph by their form, and replacing them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.ir.base import structural_equal
from tenloom.relay import visit
from tenloom.relay.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, Var
from tenloom.relay.operator import _frozen, get_operator
from tenloom.relay.types import TensorType, Type

__all__ = [
    "DFPattern", "DFPatternCallback", "has_attr", "has_dtype", "has_shape", "has_type", "is_constant", "is_expr",
    "is_if", "is_op", "is_tuple", "is_tuple_get_item", "is_var", "match", "rewrite", "wildcard",
]  # fmt: skip

_MOST_ROUNDS = 100
_COMMUTATIVE = ("add", "multiply")

Found = Mapping["DFPattern", Any]  # What each pattern has matched so far.
Matcher = Callable[[Any, Found], Iterator[Found]]


class DFPattern:
    """Matches some nodes. A pattern that is used twice within another matches the same node both times."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher

    def _ways(self, node: Any, found: Found) -> Iterator[Found]:
        if self not in found:
            yield from self._matcher(node, {**found, self: node})
        elif found[self] is node:
            yield found

    def _where(self, holds: Callable[[Any], Any]) -> DFPattern:
        return DFPattern(lambda node, found: (way for way in self._ways(node, found) if holds(node)))

    def match(self, expr: Expr) -> bool:
        """Tell whether a value has this form."""
        return next(self._ways(expr, {}), None) is not None

    def __call__(self, *args: DFPattern | None) -> DFPattern:
        """Return the pattern of a call of this operator. A lone None stands for any arguments."""

        def ways(node: Any, found: Found) -> Iterator[Found]:
            for way in self._ways(node.op, found) if isinstance(node, Call) else ():
                yield from [way] if args == (None,) else _each(args, node.args, way)
                if node.op.name in _COMMUTATIVE and args != (None,):
                    yield from _each(args, node.args[::-1], way)

        return DFPattern(ways)

    def __or__(self, other: DFPattern) -> DFPattern:
        return DFPattern(lambda node, found: (way for each in (self, other) for way in each._ways(node, found)))

    def __add__(self, other: DFPattern) -> DFPattern:
        return is_op("add")(self, other)

    def __sub__(self, other: DFPattern) -> DFPattern:
        return is_op("subtract")(self, other)

    def __mul__(self, other: DFPattern) -> DFPattern:
        return is_op("multiply")(self, other)

    def __truediv__(self, other: DFPattern) -> DFPattern:
        return is_op("divide")(self, other)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        """Return this pattern, with or without something after it."""
        return option_constructor(self) | self

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        """Return this pattern, for calls with some attributes."""
        wanted = {name: _frozen(value) for name, value in attrs.items()}
        return self._where(lambda node: wanted.items() <= dict(getattr(node, "attrs", {})).items())

    def has_type(self, ttype: Type) -> DFPattern:
        """Return this pattern, for values of one type."""
        return self._where(lambda node: node.checked_type == ttype)

    def has_dtype(self, dtype: str) -> DFPattern:
        """Return this pattern, for tensors of one dtype."""
        return self._where(lambda node: getattr(node.checked_type, "dtype", None) == dtype)

    def has_shape(self, shape: Sequence[Any]) -> DFPattern:
        """Return this pattern, for tensors of one shape."""
        return self._where(
            lambda node: node.checked_type == TensorType(shape, getattr(node.checked_type, "dtype", "bool"))
        )


def _each(patterns: Sequence[Any], nodes: Sequence[Expr], found: Found) -> Iterator[Found]:
    if not patterns and not nodes:
        yield found
    elif len(patterns) == len(nodes):
        for way in patterns[0]._ways(nodes[0], found):
            yield from _each(patterns[1:], nodes[1:], way)


def _node(kind: type[Expr], operands: Sequence[DFPattern]) -> DFPattern:
    return DFPattern(lambda node, found: _each(operands, node._operands, found) if isinstance(node, kind) else iter(()))


def wildcard() -> DFPattern:
    """Return a pattern that matches anything."""
    return DFPattern(lambda node, found: iter([found]))


def is_op(op_name: str) -> DFPattern:
    """Return the pattern of an operator. Call it with the patterns of the arguments."""
    operator = get_operator(op_name)
    return wildcard()._where(lambda node: node is operator)


def is_var(name: str = "") -> DFPattern:
    """Return the pattern of a variable, of one name if that is given."""
    return _node(Var, ())._where(lambda node: name in ("", node.name_hint))


def is_constant() -> DFPattern:
    """Return the pattern of a constant."""
    return _node(Constant, ())


def is_expr(expr: Expr) -> DFPattern:
    """Return the pattern of what is structurally equal to a value."""
    return wildcard()._where(lambda node: type(node) is type(expr) and structural_equal(node, expr))


def is_tuple(fields: Sequence[DFPattern] | None) -> DFPattern:
    """Return the pattern of a tuple. None stands for any fields."""
    return wildcard()._where(lambda node: isinstance(node, Tuple)) if fields is None else _node(Tuple, fields)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> DFPattern:
    """Return the pattern of a tuple's field, at one position if that is given."""
    return _node(TupleGetItem, [tuple_value])._where(lambda node: index in (None, node.index))


def is_if(cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> DFPattern:
    """Return the pattern of an `If`."""
    return _node(If, [cond, true_branch, false_branch])


def _constraint(method: Callable[[DFPattern, Any], DFPattern]) -> Callable[..., DFPattern]:
    return lambda wanted, pattern=None: method(pattern or wildcard(), wanted)


has_attr = _constraint(DFPattern.has_attr)
has_type = _constraint(DFPattern.has_type)
has_dtype = _constraint(DFPattern.has_dtype)
has_shape = _constraint(DFPattern.has_shape)
match = DFPattern.match


class DFPatternCallback:
    """A subclass sets `pattern`, and defines `callback(pre, post, node_map)`, which returns a match's replacement.

    `pre` is the node as it was, `post` has its rewritten operands, and `node_map[p][0]` is what `p` matched.
    Types are always at hand, which is all that `require_type` asks.
    """

    pattern: DFPattern
    callback: Callable[[Expr, Expr, Mapping[DFPattern, list[Any]]], Expr]
    rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def _replaced(self, node: Expr, original: Expr) -> Expr:
        found = None if isinstance(node, Function) else next(self.pattern._ways(node, {}), None)
        return node if found is None else self.callback(original, node, {key: [each] for key, each in found.items()})

    def rewrite(self, expr: Expr) -> Expr:
        """Apply this callback alone."""
        return rewrite(self, expr)


def rewrite(callbacks: DFPatternCallback | Sequence[DFPatternCallback], expr: Expr) -> Expr:
    """Replace matches until the graph stops changing. A callback with `rewrite_once` has only the first round."""
    active = [callbacks] if isinstance(callbacks, DFPatternCallback) else list(callbacks)
    for _ in range(_MOST_ROUNDS):
        before = expr
        for each in active:
            expr = visit.rewrite(expr, each._replaced)
        if expr is before or structural_equal(expr, before):
            return expr
        active = [each for each in active if not each.rewrite_once]
    what = f"the graph still changes after {_MOST_ROUNDS} rounds of rewriting"
    raise ProgramError.here(what, "If a result matches again, pass rewrite_once=True.")
