"""Recognises attention in tensor expressions, however it is written: two matmuls around a softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, IntImm, Load, Var, constant_value, index_const
from tenloom.ir.visit import loads, rewrite, rewrite_loads, subexpressions, substitute
from tenloom.te.primitive import Refusal
from tenloom.te.tensor import ComputeOp, PlaceholderOp

# Neighbouring floats this low are 1e23 apart, so beside any higher score, one with such a mask has the weight zero.
_HIDING = -1e30

Axes = dict[Var, Expr]  # Their extents.


class Attention(NamedTuple):
    """An output, by expressions that read only inputs. `PRODUCT` and the like stand for its reductions."""

    heads: Axes  # Those on which keys or values depend.
    queries: Axes
    key: Var
    keys: Expr
    feature: Var
    features: int
    channel: Var
    channels: int
    query_term: Expr
    key_term: Expr
    value_term: Expr
    score: Expr
    is_hidden: Expr  # Whether a key certainly has no weight, if any other is not hidden.
    divisor: Expr
    clears_nan: bool  # Whether weights that are NaN become zeros.
    result: Expr
    position: Sequence[Expr]
    is_loose: bool  # Whether its products may be of 16 bits.


PRODUCT, TOP, TOTAL, MIXED = (Var(name, "float32", holds_data=True) for name in ("product", "top", "total", "mixed"))


def _need(condition: object, why: str) -> None:
    if not condition:
        raise Refusal(f"This is not attention: {why}.")


def _reductions(expr: Expr) -> list[Load]:
    return [load for load in loads(expr) if not isinstance(load.source.op, PlaceholderOp)]


def _replaced(expr: Expr, names: dict[Expr, Var]) -> Expr:
    return rewrite(expr, lambda part: names.get(part, part))


def _factors(term: Expr, is_first: Callable[[Expr], bool], name: str) -> tuple[Expr, Expr]:
    _need(term.op in ("mul", "loose_mul") and sum(map(is_first, term.args)) == 1, f"{name} is no sum of products")
    first, second = term.args
    return (first, second) if is_first(first) else (second, first)


def _hidden(score: Expr) -> Expr:
    if PRODUCT not in score.free:
        return score <= _HIDING
    if score.op in ("select", "if_then_else") and PRODUCT not in score.args[0].free:
        sides = [_hidden(side) for side in score.args[1:]]
        return FALSE if sides[0] is FALSE and sides[1] is FALSE else ops.conditional(score.op, score.args[0], *sides)
    return ops.any_of(map(_hidden, score.args)) if score.op == "add" else FALSE


class _Matcher:
    def __init__(self, op: ComputeOp, expand: Callable[[Expr], Expr], groups: dict[Var, int]) -> None:
        """`groups` are the axes to split, each by how many of its values share their keys."""
        self._op, self._expand, self.axes = op, expand, Axes()
        self.position: list[Expr] = []
        for axis, extent in zip(op.axis, op.shape, strict=True):
            if (group := groups.get(axis.var)) is None:
                self.axes |= {} if extent is ONE else {axis.var: extent}
                self.position.append(ZERO if extent is ONE else axis.var)
            else:
                outer, inner = Var(f"{axis.var.name}.outer"), Var(f"{axis.var.name}.inner")
                self.axes |= {outer: extent // group, inner: index_const(group)}
                self.position.append(outer * group + inner)
        self._analyzer = Analyzer().assuming(*(extent >= 1 for extent in op.shape))
        for var, extent in self.axes.items():
            self._analyzer = self._analyzer.within(var, ZERO, extent)

    def _normal(self, expr: Expr) -> Expr:
        def simplified(load: Load) -> Expr:
            return load.with_args([at if at.reads else self._analyzer.simplify(at) for at in load.indices])

        return rewrite_loads(self._expand(expr), simplified)

    def _term(self, load: Load, operator: str, step: Var) -> tuple[Expr, Expr] | None:
        """If a read is of a plain reduction by some operator, return its term at a step, and its length."""
        op = load.source.op
        formula = op._checked.formula if isinstance(op, ComputeOp) else None
        if formula is None or formula.combiner is None or formula.combiner.operator != operator:
            return None
        (axis, span), *others = formula.spans.items()
        if others or formula.init or formula.where is not TRUE or span.min is not ZERO or load.dtype != "float32":
            return None
        values: dict[Var, Expr] = {own.var: ops.as_index(at) for own, at in zip(op.axis, load.indices, strict=True)}
        if span.extent.reads or not span.extent.free.isdisjoint(values):
            return None
        self._analyzer = self._analyzer.within(step, ZERO, span.extent)
        return self._normal(substitute(formula.values[0], values | {axis.var: step})), span.extent

    def _only_sum(self, expr: Expr, step: Var, name: str) -> tuple[Load, Expr, Expr]:
        reads = _reductions(expr)
        found = self._term(reads[0], "add", step) if len(reads) == 1 else None
        _need(found, f"{name} does not come from one sum of float32")
        assert found is not None
        return reads[0], *found

    def _softmax(self, weight: Expr, key: Var, keys: Expr) -> tuple[Expr, Expr]:
        """Return the score, and the divisor."""
        _need(weight.op == "div" and weight.args[0].op == "exp", "the weights are no quotient of exponentials")
        power, divisor = weight.args
        _need(power.args[0].op == "sub", "no maximum is subtracted")
        score, top = power.args[0].args
        if top.op == "max" and not top.args[1].args and top.args[1].value < -3.4e38:  # type: ignore[attr-defined]
            top = top.args[0]
        names: dict[Expr, Var] = {}
        for load in dict.fromkeys([top, *_reductions(divisor)]):
            term, operator, name = (score, "max", TOP) if load is top else (power, "add", TOTAL)
            found = self._term(load, operator, key) if isinstance(load, Load) else None
            _need(found and found[0] is term and found[1] is keys, "the weights are not a softmax over the keys")
            names[load] = name
        return score, _replaced(divisor, names)

    def match(self) -> Attention:
        op, key, feature = self._op, Var("key"), Var("feature")
        element = Load(op.output(0), self.position)
        if op.formula.combiner is None:
            values: dict[Var, Expr] = {axis.var: at for axis, at in zip(op.axis, self.position, strict=True)}
            element = self._normal(substitute(op._checked.formula.values[0], values))  # type: ignore[assignment]
        mixed, term, keys = self._only_sum(element, key, "the result")
        weight, value = _factors(term, lambda part: bool(_reductions(part)), "the result")
        clears_nan = weight.op == "select" and weight.args[0] is ops.unary("isnan", weight.args[2])
        clears_nan = clears_nan and weight.args[1] is ops.const(0.0, "float32")
        score, divisor = self._softmax(weight.args[2] if clears_nan else weight, key, keys)
        product, term, features = self._only_sum(score, feature, "a score")
        key_term, query_term = _factors(term, lambda part: key in part.free, "a score")
        _need(not _reductions(term) and key not in divisor.free, "its operands are reductions")
        _need(self.axes and self.position[-1] in self.axes, "it has no channels")
        channel, channels = self.axes.popitem()
        _need(channel not in weight.free, "its last axis is not the values'")
        _need(isinstance(channels, IntImm) and isinstance(features, IntImm), "a head's size is symbolic")
        sizes = [constant_value(each) or 0 for each in (features, channels)]
        _need(min(sizes) > 0, "a head is empty")
        shared = key_term.free | value.free
        heads = {var: extent for var, extent in self.axes.items() if var in shared}
        queries = {var: extent for var, extent in self.axes.items() if var not in shared}
        score = _replaced(score, {product: PRODUCT})
        return Attention(
            heads, queries, key, keys, feature, sizes[0], channel, sizes[1], query_term, key_term, value, score,
            _hidden(score), divisor, clears_nan, _replaced(element, {mixed: MIXED}), self.position,
            term.op == "loose_mul",
        )  # fmt: skip


def _groups(found: Attention) -> dict[Var, int]:
    """Find the axes that keys and values use only through one quotient, as grouped-query attention does."""
    terms, groups = (found.key_term, found.value_term), {}
    for part in subexpressions(*terms):
        if part.op == "floordiv" and isinstance(var := part.args[0], Var) and var in found.heads:
            group, extent = constant_value(part.args[1]), constant_value(found.heads[var])
            is_sole = all(var not in _replaced(term, {part: found.key}).free for term in terms)
            if group and extent and extent % group == 0 and is_sole:
                groups[var] = group
    return groups


def match_attention(op: ComputeOp, expand: Callable[[Expr], Expr]) -> Attention:
    """Describe an operation as attention, or refuse. `expand` inlines all but reductions."""
    _need(op.num_outputs == 1, "it has several results")
    found = _Matcher(op, expand, {}).match()
    return _Matcher(op, expand, groups).match() if (groups := _groups(found)) else found
