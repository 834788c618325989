"""Evaluates tensors at chosen points straight from their definitions, with NumPy and in float64.

Beside each value goes a bound on how far a correct kernel may stray from it, working in the declared
dtypes and summing in any order. The bound is carried through an operation by nudging each operand by
its own bound, which also notices a comparison or a rounding that could go either way.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tenloom.analysis.sizes import size_sources
from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, BoundsError, explain, user_line
from tenloom.ir import semantics
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, IntImm, Load, Var
from tenloom.ir.ops import operand_dtype
from tenloom.te.formula import Formula
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor

Array = np.ndarray[Any, Any]

# Terms evaluated at once.
_BATCH = 1 << 18
# Units in the last place that an elementary function may be out by.
_APPROXIMATION = 4
_EXACT = frozenset({"min", "max", "neg", "abs", "floor", "ceil", "trunc", "round"})


class Estimate(NamedTuple):
    """Values, and how far from each a correct result can be."""

    value: Array
    slack: Array

    def pick(self, chosen: Array) -> Estimate:
        """Return the estimate at some of its points."""
        return Estimate(*(array[chosen] if array.ndim else array for array in self))


def _opaque(what: str) -> ArgumentError:
    why = f"check: {what} runs outside code, so there is no definition to compare with"
    return ArgumentError(explain(why, user_line(), "Compare the kernel's results with values of your own."))


def _working_type(dtype: str) -> Any:
    return np.float64 if dtype in dtypes.FLOATS else dtypes.to_numpy(dtype)


def _exact(value: Any, dtype: str) -> Estimate:
    return Estimate(np.asarray(value).astype(_working_type(dtype), copy=False), np.zeros(()))


def _rounding(value: Array, dtype: str) -> Array:
    """Bound the error of rounding to a dtype. Near its overflow, nothing can be said."""
    largest = dtypes.largest_float(dtype)
    size = np.abs(value)
    error = np.maximum(size, 4 / largest) * 2.0 ** -dtypes.PRECISION[dtype] * (1 + (dtype == "float64"))
    return np.where(np.isfinite(size), np.where(size > largest, np.inf, error), 0)


def gaps(a: Array, b: Array) -> Array:
    """Return how far apart each pair of elements is. NaN equals NaN, and is infinitely far from all else."""
    with np.errstate(all="ignore"):
        apart = np.abs(np.asarray(a, np.float64) - np.asarray(b, np.float64))
        return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(np.isnan(apart), np.inf, apart))


def _hidden_from_nudges(op: str, operands: Sequence[Estimate]) -> Array:
    """Bound what lies between the nudged values: a turning point, a pole or a jump."""
    (a, a_reach), (b, b_reach) = operands[0], operands[-1]
    if op in ("sin", "cos"):
        return a_reach
    if op == "tan":
        unbounded = a_reach >= np.abs(np.cos(a))
    elif op == "div":
        unbounded = b_reach > np.abs(b)
    elif op == "pow":
        unbounded = ((a_reach > np.abs(a)) & (b < 0)) | ((b_reach > 0) & (a < 0))
    elif op == "mod":
        unbounded = np.trunc((np.abs(a) + a_reach) / (np.abs(b) - b_reach)) != np.trunc(
            (np.abs(a) - a_reach) / (np.abs(b) + b_reach)
        )
        unbounded &= a_reach + b_reach > 0
    else:
        return np.zeros(())
    return np.where(unbounded, np.inf, 0)


def _apply(op: str, dtype: str, operands: Sequence[Estimate], source_dtype: str) -> Estimate:
    if op == "fma":
        return _apply("add", dtype, [_apply("mul", dtype, operands[:2], dtype), operands[2]], dtype)
    if dtype in dtypes.FLOATS and op in ("floordiv", "floormod"):
        # These are several operations, each rounded.
        quotient = _apply("floor", dtype, [_apply("div", dtype, operands, dtype)], dtype)
        if op == "floordiv":
            return quotient
        return _apply("sub", dtype, [operands[0], _apply("mul", dtype, [quotient, operands[1]], dtype)], dtype)

    def run(values: Sequence[Array]) -> Array:
        if op == "reinterpret":
            values = [semantics.convert(values[0], source_dtype)]
        widened = "float64" if op == "cast" and dtype in dtypes.FLOATS else dtype
        return _exact(semantics.apply(op, widened, *values), dtype).value

    values = [operand.value for operand in operands]
    result, slack = run(values), np.zeros(())
    for position, (value, reach) in enumerate(operands):
        if not reach.any():
            continue
        if value.dtype != np.float64:
            slack = slack + np.where(reach > 0, np.inf, 0)
            continue
        nudged = [run([*values[:position], value + sign * reach, *values[position + 1 :]]) for sign in (-1, 1)]
        slack = slack + np.where(np.isinf(reach), np.inf, np.maximum(*(gaps(each, result) for each in nudged)))
    if dtype in dtypes.FLOATS and op not in _EXACT:
        slack = np.maximum(slack, _hidden_from_nudges(op, operands))
        slack = slack + _rounding(result, dtype) * (2 * _APPROXIMATION if op in semantics.APPROXIMATE else 1)
    return Estimate(result, slack)


class _Points:
    """Evaluates expressions at a number of points, given each variable's value at each."""

    def __init__(self, reference: Reference, count: int, variables: Mapping[Var, Estimate]) -> None:
        self._reference, self.count, self.variables = reference, count, variables
        self._known: dict[Expr, Estimate] = {}
        self._parent: tuple[_Points, Array] | None = None

    def subset(self, chosen: Array) -> _Points:
        variables = {var: estimate.pick(chosen) for var, estimate in self.variables.items()}
        return _Points(self._reference, len(chosen), variables)

    def _recalled(self, expr: Expr) -> Estimate | None:
        """Return what was computed here or outside this side of a conditional, so that nesting costs no more."""
        if expr in self._known or self._parent is None:
            return self._known.get(expr)
        parent, chosen = self._parent
        found = parent._recalled(expr)
        return found and found.pick(chosen)

    def full(self, expr: Expr, dtype: str | None = None) -> Estimate:
        value, slack = self.evaluate(expr, dtype)
        return Estimate(np.broadcast_to(value, self.count), np.broadcast_to(slack, self.count))

    def evaluate(self, expr: Expr, dtype: str | None = None) -> Estimate:
        if isinstance(expr, IntImm | FloatImm):
            result = _exact(expr.value, "int64" if expr.is_index else expr.dtype)
        elif isinstance(expr, Var):
            result = self.variables[expr]
        else:
            result = self._known[expr] = self._recalled(expr) or self._compute(expr)
        return Estimate(_exact(result.value, dtype).value, result.slack) if dtype and expr.is_index else result

    def _compute(self, expr: Expr) -> Estimate:
        args, dtype = expr.args, "int64" if expr.is_index else expr.dtype
        if isinstance(expr, Load):
            indices = [self.full(index) for index in args]
            value, slack = self._reference.at(expr.source, [index.value.astype(np.int64) for index in indices])
            return Estimate(value, slack + sum(np.where(index.slack > 0, np.inf, 0) for index in indices))
        if expr.op in CONDITIONALS:
            return self._choose(args[0], args[1], args[2], dtype)
        if dtype == "bool" and expr.op in ("and", "or") and args[1].reads:
            if_true, if_false = args[::-1] if expr.op == "and" else args
            return self._choose(args[0], if_true, if_false, dtype)
        if expr.op in ("index", "checked"):
            value, slack = self.evaluate(args[0])
            return Estimate(value.astype(np.int64), slack)
        if expr.op in ("eq", "ne") and args[0] is args[1]:  # A test for NaN, whose two sides round alike.
            value, slack = self.evaluate(args[0])
            return Estimate(np.isnan(value) == (expr.op == "ne"), np.where(np.isinf(slack), np.inf, 0))
        if expr.op not in semantics.OPERATORS and expr.op not in ("cast", "reinterpret"):
            raise _opaque(f"`{expr}`")
        source = "int64" if expr.is_index else operand_dtype(expr)
        return _apply(expr.op, dtype, [self.evaluate(arg, source) for arg in args], source)

    def _choose(self, condition: Expr, if_true: Expr, if_false: Expr, dtype: str) -> Estimate:
        taken, doubt = self.full(condition)
        value, slack = np.zeros(self.count, _working_type(dtype)), np.zeros(self.count)
        for side, where in ((if_true, np.flatnonzero(taken)), (if_false, np.flatnonzero(~taken))):
            if len(where):
                points = self.subset(where)
                points._parent = self, where
                value[where], slack[where] = points.full(side, dtype)
        return Estimate(value, np.where(doubt > 0, np.inf, slack))


class Reference:
    """The values of a program's tensors, each element computed when it is first wanted.

    A sum of products of float32 may be off by `rounding` times the norms of its factors. If the inputs are known to
    be random, most of that cancels.
    """

    def __init__(
        self, inputs: Mapping[Tensor, Array], scalars: Mapping[Var, Any], rounding: float = 0.0,
        *, is_random: bool = False,
    ) -> None:  # fmt: skip
        self._inputs, self._rounding, self._is_random = inputs, rounding, is_random
        self._scalars = {var: _exact(value, "int64" if var.is_index else var.dtype) for var, value in scalars.items()}
        self._tables: dict[Operation, tuple[Array, list[Estimate]]] = {}

    def shape(self, extents: Sequence[Expr]) -> tuple[int, ...]:
        """Return the value of a shape."""
        return tuple(int(_Points(self, 1, self._scalars).evaluate(extent).value) for extent in extents)

    def at(self, tensor: Tensor, indices: Sequence[Array]) -> Estimate:
        """Return some elements of a tensor."""
        op, shape = tensor.op, self.shape(tensor.shape)
        if any(((index < 0) | (index >= extent)).any() for index, extent in zip(indices, shape, strict=True)):
            raise BoundsError(f"the definition reads outside {tensor.name} on these inputs")
        if isinstance(op, PlaceholderOp):
            return _exact(self._inputs[tensor][tuple(indices)], tensor.dtype)
        if not isinstance(op, ComputeOp):
            raise _opaque(op.name)
        size = math.prod(shape)
        if op not in self._tables:
            # Pages that are never touched cost nothing, so a huge tensor is fine.
            columns = [Estimate(np.zeros(size, _working_type(each.dtype)), np.zeros(size)) for each in op._outputs]
            self._tables[op] = np.zeros(size, bool), columns
        known, columns = self._tables[op]
        flat = np.ravel_multi_index(tuple(indices), shape) if shape else np.zeros((), np.int64)
        missing = np.unique(flat[~known[flat]])
        if len(missing):
            coordinates = np.unravel_index(missing, shape) if shape else ()
            axes = {axis.var: _exact(at, "int64") for axis, at in zip(op.axis, coordinates, strict=True)}
            points = _Points(self, len(missing), {**self._scalars, **axes})
            with np.errstate(all="ignore"):
                results = self._evaluate(op._checked.formula, points, [each.dtype for each in op._outputs])
            for column, result in zip(columns, results, strict=True):
                column.value[missing], column.slack[missing] = result
            known[missing] = True
        column = columns[tensor.value_index]
        return Estimate(column.value[flat], column.slack[flat])

    def at_positions(self, tensor: Tensor, positions: Array) -> Estimate:
        """Return the elements at some row-major positions."""
        shape = self.shape(tensor.shape)
        found = self.at(tensor, np.unravel_index(positions, shape) if shape else ())
        return Estimate(*(np.broadcast_to(each, positions.shape) for each in found))

    def _evaluate(self, formula: Formula, points: _Points, types: Sequence[str]) -> list[Estimate]:
        if formula.combiner is None:
            return [points.full(value, dtype) for value, dtype in zip(formula.values, types, strict=True)]
        combiner, operands = formula.combiner.widened(formula.values)
        if combiner is not formula.combiner:
            wide = [var.dtype for var in combiner.lhs]
            results = self._evaluate(replace(formula, combiner=combiner, values=operands), points, wide)
            return [_apply("cast", dtype, [each], dtype) for dtype, each in zip(types, results, strict=True)]
        starts = formula.init or combiner.identity_element
        totals = [
            Estimate(*map(np.array, points.full(start, dtype))) for start, dtype in zip(starts, types, strict=True)
        ]
        first, step = 0, 1
        while first < points.count:
            chosen = np.arange(first, min(first + step, points.count))
            owners, terms = self._terms(formula, points.subset(chosen))
            values = [terms.full(value, dtype) for value, dtype in zip(formula.values, types, strict=True)]
            parts = [Estimate(value[chosen], slack[chosen]) for value, slack in totals]
            for total, part in zip(totals, self._fold(formula, parts, owners, values, types), strict=True):
                total.value[chosen], total.slack[chosen] = part
            if self._rounding and combiner.operator == "add":
                totals[0].slack[chosen] += self._narrowing(formula.values[0], terms, owners, totals[0].value[chosen])
            first, step = first + len(chosen), max(1, _BATCH * len(chosen) // max(len(chosen), terms.count))
        return totals

    def _narrowing(self, term: Expr, terms: _Points, owners: Array, sums: Array) -> Array:
        """Bound what narrower arithmetic adds to the error of some sums."""
        if term.op not in ("mul", "loose_mul") or term.dtype != "float32" or term.args[0] is term.args[1]:
            return np.zeros(())
        a, b = (np.bincount(owners, np.square(terms.full(each, "float32").value), len(sums)) for each in term.args)
        bound = np.sqrt(a * b)
        if self._is_random:
            bound = np.fmin(bound, np.abs(sums) + 4 * bound / np.sqrt(np.bincount(owners, minlength=len(sums))))
        allowed: Array = np.where(np.isfinite(bound), self._rounding * bound, 0)
        return allowed

    def _terms(self, formula: Formula, points: _Points) -> tuple[Array, _Points]:
        """Return a point for each term of the reductions, in order, and which result each belongs to."""
        owners = np.arange(points.count)
        for axis, span in formula.spans.items():
            start, extent = points.full(span.min).value, np.maximum(points.full(span.extent).value, 0)
            parent = np.repeat(np.arange(points.count), extent)
            position = start[parent] + np.arange(len(parent)) - (np.cumsum(extent) - extent)[parent]
            owners, points = owners[parent], points.subset(parent)
            points.variables = {**points.variables, axis.var: _exact(position, "int64")}
        counted = np.flatnonzero(points.full(formula.where).value)
        return (owners, points) if len(counted) == points.count else (owners[counted], points.subset(counted))

    def _fold(
        self, formula: Formula, totals: list[Estimate], owners: Array, terms: list[Estimate], types: Sequence[str]
    ) -> list[Estimate]:
        combiner = formula.combiner
        assert combiner is not None
        counts = np.bincount(owners, minlength=len(totals[0].value))
        if combiner.operator in ("add", "min", "max"):
            (total, slack), (term, term_slack) = totals[0], terms[0]
            magnitude = np.abs(total.astype(np.float64)) + np.bincount(
                owners, np.abs(term.astype(np.float64)), len(total)
            )
            ufunc: Any = semantics.OPERATORS[combiner.operator]
            ufunc.at(total, owners, term)
            (np.add if combiner.operator == "add" else np.maximum).at(slack, owners, term_slack)
            if combiner.operator == "add" and types[0] in dtypes.FLOATS:
                # Rounding errors mostly cancel, so they grow with the root of the number of terms.
                slack += _rounding(magnitude, types[0]) * np.minimum(counts, 8 + 2 * np.sqrt(counts))
            return totals
        firsts = np.cumsum(counts) - counts
        for step in range(counts.max(initial=0)):
            active = np.flatnonzero(counts > step)
            left = [Estimate(value[active], slack[active]) for value, slack in totals]
            right = [Estimate(value[firsts[active] + step], slack[firsts[active] + step]) for value, slack in terms]
            operands = dict(zip((*combiner.lhs, *combiner.rhs), (*left, *right), strict=True))
            points = _Points(self, len(active), {**self._scalars, **operands})
            for running, result, dtype in zip(totals, combiner.result, types, strict=True):
                running.value[active], running.slack[active] = points.full(result, dtype)
        return totals


def sizes_from_shapes(
    declared: Sequence[Sequence[Expr]], actual: Sequence[Sequence[int]], scalars: Mapping[Var, Any]
) -> dict[Var, Any]:
    """Return the scalars, and the value of each symbolic size that gives some arguments their shapes."""
    sizes = dict(scalars)
    for size in size_sources(declared, list(sizes)):
        (offset,) = Reference({}, sizes).shape([size.offset])
        sizes[size.var] = (actual[size.argument][size.dimension] - offset) // size.scale
    return sizes
