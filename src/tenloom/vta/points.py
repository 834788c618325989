"""Evaluates indices at every point of some loops at once, which is how lowering finds their pattern."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.linear import Linear, form_of
from tenloom.ir import semantics
from tenloom.ir.expr import CONDITIONALS, Expr, IntImm, Var
from tenloom.vta.decode import Array

Loops = Sequence[tuple[Var, int]]
_MOST_COMPARED = 1 << 20


def evaluate(expr: Expr, values: Mapping[Var, Any]) -> Any:
    """Return the value of an expression that reads nothing, where variables are integers or arrays."""
    if isinstance(expr, Var):
        return values[expr]
    if isinstance(expr, IntImm):
        return bool(expr.value) if expr.dtype == "bool" else expr.value
    args = [evaluate(arg, values) for arg in expr.args]
    if expr.op in semantics.INDEX_OPERATORS and type(args[0]) is type(args[1]) is int and expr.args[0].is_index:
        return semantics.INDEX_OPERATORS[expr.op](*args)
    if expr.op in CONDITIONALS:
        return np.where(*args)
    with np.errstate(all="ignore"):
        if expr.is_index:
            return args[0] if expr.op in ("cast", "index") else semantics.OPERATORS[expr.op](*args)
        result = semantics.apply(expr.op, expr.dtype, *map(np.asarray, args))
        return semantics.convert(result, expr.dtype)


def value_of(form: Linear, values: Mapping[Var, Any]) -> Any:
    """Evaluate a normal form."""
    return form.const + sum(coefficient * evaluate(atom, values) for atom, coefficient in form.terms.items())


class Split(NamedTuple):
    """An index as the part that some loops leave alone, plus the rest."""

    base: Linear
    moving: Linear

    @staticmethod
    def of(index: Expr, loops: Loops) -> "Split":
        """Split an index."""
        form, inner = form_of(index), {var for var, _ in loops}
        moving = Linear(0, {atom: c for atom, c in form.terms.items() if not inner.isdisjoint(atom.free)})
        return Split(form - moving, moving)


class Points:
    """The iterations of some loops, in order, in which some conditions hold."""

    def __init__(self, loops: Loops, conditions: Sequence[Expr], values: Mapping[Var, int]) -> None:
        self._shape = tuple(extent for _, extent in loops)
        ranges = np.ix_(*(np.arange(extent) for extent in self._shape))
        self._values = {**values, **{var: each for (var, _), each in zip(loops, ranges, strict=True)}}
        self._kept = np.ones(self._shape, bool)
        for condition in conditions:
            self._kept &= evaluate(condition, self._values)

    def at(self, index: Linear | Expr) -> Array:
        """Return the value at each point."""
        found = value_of(index, self._values) if isinstance(index, Linear) else evaluate(index, self._values)
        return np.broadcast_to(found, self._shape)[self._kept].reshape(-1)


def is_one_to_one(index: Expr, loops: Loops, conditions: Sequence[Expr]) -> bool:
    """Tell whether an index certainly differs between every two iterations of some loops."""
    moving, inner = Split.of(index, loops).moving, {var for var, _ in loops}
    if math.prod(extent for _, extent in loops) > _MOST_COMPARED or not all(a.free <= inner for a in moving.terms):
        return False
    found = np.sort(Points(loops, [each for each in conditions if each.free <= inner], {}).at(moving))
    return bool(np.diff(found).all())
