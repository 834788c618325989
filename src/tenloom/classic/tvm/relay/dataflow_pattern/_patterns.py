"""The kinds of pattern, and how each matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.classic.tvm.ir.base import structural_equal
from tenloom.classic.tvm.relay._macros import AnyCall, get, name_of
from tenloom.classic.tvm.relay._registered import get_attr
from tenloom.classic.tvm.relay.ty import type_of
from tenloom.relay.expr import Constant, Expr, Function, If, Tuple, TupleGetItem, Var
from tenloom.relay.operator import Operator, _frozen
from tenloom.relay.types import TensorType, Type
from tenloom.relay.visit import post_order

__all__ = [
    "AltPattern", "AttrPattern", "CallPattern", "ConstantPattern", "DFPattern", "DataTypePattern", "DominatorPattern",
    "ExprPattern", "FunctionPattern", "IfPattern", "LetPattern", "ShapePattern", "TupleGetItemPattern", "TuplePattern",
    "TypePattern", "VarPattern", "WildcardPattern", "dominates", "has_attr", "has_dtype", "has_shape", "has_type",
    "is_constant", "is_expr", "is_if", "is_let", "is_op", "is_tuple", "is_tuple_get_item", "is_var", "match",
    "wildcard",
]  # fmt: skip

_COMMUTATIVE = ("add", "multiply")

# What each pattern has matched so far, in the order of matching. A node is its own key where it has no one pattern.
Found = Mapping[Any, Any]
Ways = Iterator[Found]


class DFPattern:
    """Matches some nodes. A pattern that is used twice within another matches the same node both times."""

    _is_interior = False  # Whether what it matches is a part of the match, and not an input of it.

    def _matches(self, node: Any, found: Found) -> Ways:
        raise NotImplementedError

    def _ways(self, node: Any, found: Found) -> Ways:
        if self not in found:
            yield from self._matches(node, {**found, self: node})
        elif found[self] is node:
            yield found

    def _first(self, node: Any) -> Found | None:
        return next(self._ways(node, {}), None)

    def match(self, expr: Expr) -> bool:
        """Tell whether a value has this form."""
        return self._first(expr) is not None

    def __call__(self, *args: Any) -> DFPattern:
        """Return the pattern of a call of this operator. A lone None stands for any arguments."""
        return CallPattern(self, None if args == (None,) else args)

    def __or__(self, other: DFPattern) -> DFPattern:
        return AltPattern(self, other)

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
        return self | option_constructor(self)

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        """Return this pattern, for calls, functions or operators with some attributes."""
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> DFPattern:
        """Return this pattern, for values of one type."""
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: str) -> DFPattern:
        """Return this pattern, for tensors of one dtype."""
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Sequence[Any]) -> DFPattern:
        """Return this pattern, for tensors of one shape."""
        return ShapePattern(self, shape)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DFPattern:
        """Return this pattern, for values that are computed from a `parent` only by nodes that match `path`."""
        return DominatorPattern(parent, WildcardPattern() if path is None else path, self)


def _each(patterns: Sequence[DFPattern] | None, nodes: Sequence[Any], found: Found) -> Ways:
    if patterns is None or not (patterns or nodes):
        yield found
    elif len(patterns) == len(nodes):
        for way in patterns[0]._ways(nodes[0], found):
            yield from _each(patterns[1:], nodes[1:], way)


def _if(holds: Any, found: Found) -> Ways:
    return iter([found] if holds else [])


@dataclass(eq=False)
class WildcardPattern(DFPattern):
    """Anything."""

    def _matches(self, node: Any, found: Found) -> Ways:
        yield found


@dataclass(eq=False)
class ExprPattern(DFPattern):
    """An operator, or what is structurally equal to a value."""

    expr: Any

    @property
    def _is_interior(self) -> bool:  # type: ignore[override]
        return isinstance(self.expr, Constant)

    def _matches(self, node: Any, found: Found) -> Ways:
        is_comparable = isinstance(node, Expr) and isinstance(node, type(self.expr))
        return _if(node is self.expr or (is_comparable and structural_equal(node, self.expr)), found)


@dataclass(eq=False)
class VarPattern(DFPattern):
    """A variable, of one name if that is given."""

    name: str = ""

    def _matches(self, node: Any, found: Found) -> Ways:
        return _if(isinstance(node, Var) and self.name in ("", node.name_hint), found)


@dataclass(eq=False)
class ConstantPattern(DFPattern):
    """A constant."""

    _is_interior = True

    def _matches(self, node: Any, found: Found) -> Ways:
        return _if(isinstance(node, Constant), found)


def _operator_name(pattern: DFPattern) -> str:
    """Return the one operator that a pattern with two arguments calls, or else an empty string."""
    if isinstance(pattern, CallPattern) and isinstance(pattern.op, ExprPattern) and len(pattern.args or ()) == 2:
        return str(getattr(pattern.op.expr, "name", ""))
    return ""


@dataclass(eq=False)
class CallPattern(DFPattern):
    """A call, with any arguments if `args` is None. Sums and products commute, and `a * b / c` is `a * (b / c)`."""

    op: DFPattern
    args: Any
    _is_interior = True

    def _as_written(self, node: Any, found: Found) -> Ways:
        for way in self.op._ways(node.op, found):
            yield from _each(self.args, node.args, way)
            if name_of(node) in _COMMUTATIVE:
                yield from _each(self.args, node.args[::-1], way)

    def _regrouped(self) -> list[DFPattern]:
        name = _operator_name(self)
        if name == "divide" and _operator_name(self.args[0]) == "multiply":
            (a, b), c = self.args[0].args, self.args[1]
            return [b * (a / c), a * (b / c)]
        orders = (self.args, self.args[::-1]) if name == "multiply" else ()
        return [x.args[0] * other / x.args[1] for x, other in orders if _operator_name(x) == "divide"]

    def _matches(self, node: Any, found: Found) -> Ways:
        if isinstance(node, AnyCall):
            for each in (self, *self._regrouped()):
                assert isinstance(each, CallPattern)
                yield from each._as_written(node, found)


@dataclass(eq=False)
class FunctionPattern(DFPattern):
    """A function, with any parameters if `params` is None."""

    params: Sequence[DFPattern] | None
    body: DFPattern

    def _matches(self, node: Any, found: Found) -> Ways:
        for way in _each(self.params, node.params, found) if isinstance(node, Function) else ():
            yield from self.body._ways(node.body, way)


@dataclass(eq=False)
class TuplePattern(DFPattern):
    """A tuple, with any fields if `fields` is None."""

    fields: Any
    _is_interior = True

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def _matches(self, node: Any, found: Found) -> Ways:
        return _each(self.fields, node.fields, found) if isinstance(node, Tuple) else iter(())


@dataclass(eq=False)
class TupleGetItemPattern(DFPattern):
    """A tuple's field, at one position if that is given."""

    tuple_value: DFPattern
    index: int | None = None
    _is_interior = True

    @property
    def tuple(self) -> DFPattern:
        """The pattern of the tuple."""
        return self.tuple_value

    def _matches(self, node: Any, found: Found) -> Ways:
        if isinstance(node, TupleGetItem) and self.index in (None, -1, node.index):
            yield from self.tuple_value._ways(node.tuple_value, found)


@dataclass(eq=False)
class IfPattern(DFPattern):
    """An `If`."""

    cond: DFPattern
    true_branch: DFPattern
    false_branch: DFPattern
    _is_interior = True

    def _matches(self, node: Any, found: Found) -> Ways:
        if isinstance(node, If):
            yield from _each([self.cond, self.true_branch, self.false_branch], node._operands, found)


@dataclass(eq=False)
class LetPattern(DFPattern):
    """A `Let`. None is left in a graph, so nothing matches."""

    var: DFPattern
    value: DFPattern
    body: DFPattern

    def _matches(self, node: Any, found: Found) -> Ways:
        return iter(())


@dataclass(eq=False)
class AltPattern(DFPattern):
    """Either of two patterns."""

    left: DFPattern
    right: DFPattern

    def _matches(self, node: Any, found: Found) -> Ways:
        for each in (self.left, self.right):
            yield from each._ways(node, found)


@dataclass(eq=False)
class _Constrained(DFPattern):
    pattern: DFPattern

    def _holds(self, node: Any) -> bool:
        raise NotImplementedError

    def _matches(self, node: Any, found: Found) -> Ways:
        return (way for way in self.pattern._ways(node, found) if self._holds(node))


@dataclass(eq=False)
class TypePattern(_Constrained):
    """A pattern, for values of one type."""

    type: Type

    def _holds(self, node: Any) -> bool:
        return structural_equal(type_of(node), self.type)


@dataclass(eq=False)
class DataTypePattern(_Constrained):
    """A pattern, for tensors of one dtype."""

    dtype: str

    def _holds(self, node: Any) -> bool:
        return isinstance(kind := type_of(node), TensorType) and kind.dtype == self.dtype


@dataclass(eq=False)
class ShapePattern(_Constrained):
    """A pattern, for tensors of one shape."""

    shape: Sequence[Any]

    def _holds(self, node: Any) -> bool:
        kind = type_of(node)
        return isinstance(kind, TensorType) and structural_equal(kind, TensorType(self.shape, kind.dtype))


@dataclass(eq=False)
class AttrPattern(_Constrained):
    """A pattern, for calls, functions or operators with some attributes."""

    attrs: Mapping[str, Any]

    def _holds(self, node: Any) -> bool:
        def own(name: str) -> Any:
            return get_attr(node, name) if isinstance(node, Operator) else getattr(node, "attrs", {}).get(name)

        return all(_frozen(own(name)) == _frozen(value) for name, value in self.attrs.items())


@dataclass(eq=False)
class DominatorPattern(DFPattern):
    """A `child` whose operands all lead back to one `parent`, or to leaves, through nodes that match `path`."""

    parent: DFPattern
    path: DFPattern
    child: DFPattern

    def _matches(self, node: Any, found: Found) -> Ways:
        for way in self.child._ways(node, found):
            for start in reversed(post_order(node)[:-1]):
                for whole in self.parent._ways(start, way):
                    between = post_order(node, lambda each: each is not start)[:-1]  # noqa: B023
                    if all(map(self.path.match, between)):
                        yield {**whole, **{each: each for each in between if each._operands}}


def is_op(op_name: str) -> DFPattern:
    """Return the pattern of an operator. Call it with the patterns of the arguments."""
    return ExprPattern(get(op_name))


def _constraint(method: Callable[[DFPattern, Any], DFPattern]) -> Callable[..., DFPattern]:
    return lambda wanted, pattern=None: method(WildcardPattern() if pattern is None else pattern, wanted)


wildcard, is_expr, is_var, is_constant = WildcardPattern, ExprPattern, VarPattern, ConstantPattern
is_tuple, is_tuple_get_item, is_if, is_let = TuplePattern, TupleGetItemPattern, IfPattern, LetPattern
has_attr, has_type = _constraint(DFPattern.has_attr), _constraint(DFPattern.has_type)
has_dtype, has_shape = _constraint(DFPattern.has_dtype), _constraint(DFPattern.has_shape)
dominates, match = DominatorPattern, DFPattern.match
