"""Layouts: where each element of a tensor is stored, and the loops that visit them in that order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import factors, form_of, monomial
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var, constant_value, index_const
from tenloom.ir.stmt import Range
from tenloom.te.axis import IterVar
from tenloom.te.define import axis_names
from tenloom.te.plan import Fuse, Split
from tenloom.te.primitive import Refusal
from tenloom.te.tensor import ComputeOp, Operation
from tenloom.tir.schedule.index_map import IndexMap

AXIS_SEPARATOR = IndexMap.AXIS_SEPARATOR

_REMEDY = "Split with // and % by constants, fuse with * and +, and use each part once."


@dataclass(frozen=True, eq=False, repr=False)
class LayoutMap(IndexMap):
    """An index map with axis separators. Each is the number of new indices before it."""

    separators: tuple[int, ...] = ()

    @staticmethod
    def of(function: Callable[..., Any], rank: int) -> LayoutMap:
        """Return the map that a Python function describes."""
        if isinstance(function, LayoutMap) and len(function.initial_indices) == rank:
            return function
        if isinstance(function, LayoutMap) or not callable(function):
            raise Refusal(f"{function!r} is not a function of {rank} indices.")
        variables = tuple(map(Var, axis_names(function, rank, "the layout")))
        return LayoutMap.given(variables, function(*variables))

    @staticmethod
    def given(variables: Sequence[Var], result: Any) -> LayoutMap:
        """Return the map from variables to a list of indices and separators."""
        indices: list[Expr] = []
        separators = []
        for each in result if isinstance(result, list | tuple) else [result]:
            if isinstance(each, str) and each == AXIS_SEPARATOR:
                separators.append(len(indices))
            else:
                indices.append(ops.convert_index(each, "an index of a layout"))
        return LayoutMap(tuple(variables), tuple(indices), tuple(separators))

    def __repr__(self) -> str:
        return f"{list(self.initial_indices)} -> {list(self.final_indices)}"


@dataclass(frozen=True, eq=False)
class StorageLayout:
    """A map from a tensor's indices to those of an array of `shape`, with one of the stage's loops for each."""

    index_map: LayoutMap
    shape: tuple[Expr, ...]
    axes: tuple[IterVar, ...]

    @staticmethod
    def plain(op: Operation) -> StorageLayout:
        """Return the layout that a tensor starts with."""
        axes = op.axis if isinstance(op, ComputeOp) else [IterVar("ax", Range(ZERO, extent)) for extent in op.shape]
        variables = tuple(Var(axis.name) for axis in axes)
        return StorageLayout(LayoutMap(variables, variables), op.shape, tuple(axes))

    def separated(self, separators: Sequence[Any]) -> StorageLayout:
        """Return this layout with other separators."""
        valid = all(isinstance(each, int | IntImm) and 0 < int(each) < len(self.shape) for each in separators)
        if not valid or [int(each) for each in separators] != sorted(set(map(int, separators))):
            raise Refusal(f"Separators must rise, and lie between the {len(self.shape)} dimensions.")
        return replace(self, index_map=replace(self.index_map, separators=tuple(map(int, separators))))

    def _groups(self) -> list[slice]:
        rank, separators = len(self.shape), self.index_map.separators
        return [slice(*ends) for ends in itertools.pairwise([0, *separators, rank] if separators else range(rank + 1))]

    @property
    def stored_shape(self) -> tuple[Expr, ...]:
        """The shape of the buffer."""
        return tuple(Analyzer().simplify(ops.product(self.shape[group])) for group in self._groups())

    def locate(self, position: Sequence[Expr]) -> tuple[Expr, ...]:
        """Return where in the buffer an element is."""
        indices = self.index_map.map_indices(position)
        return tuple(ops.row_major(indices[group], self.shape[group]) for group in self._groups())


class _Digit(NamedTuple):
    """`base % high // low`, where `base` is a variable or a sum."""

    base: Expr
    low: int
    high: float


def _digit(expr: Expr) -> _Digit:
    size = constant_value(expr.args[1]) if expr.op in ("floordiv", "floormod") else None
    if size is None:
        base = form_of(expr).to_expr()
        return _digit(base) if base is not expr else _Digit(base, 1, math.inf)
    base, low, high = _digit(expr.args[0])
    if size < 1 or (high != math.inf and high % (low * size)):
        raise Refusal(f"`{expr}` does not cut its operand into equal parts.", _REMEDY)
    return _Digit(base, low * size, high) if expr.op == "floordiv" else _Digit(base, low, low * size)


class _Regrouping:
    """Reads an index map as splits and fusions, which shows that no two elements share a place."""

    def __init__(self, layout: StorageLayout, index_map: LayoutMap) -> None:
        self.relations: list[Split | Fuse] = []
        self._roots = dict(zip(index_map.initial_indices, zip(layout.axes, layout.shape, strict=True), strict=True))
        self._analyzer = Analyzer().with_sizes(layout.shape)
        self.digits: dict[Expr, list[_Digit]] = {}
        self._loops: dict[tuple[int, int, float], tuple[IterVar, Expr]] = {}
        for index in index_map.final_indices:
            if index is not ZERO:
                self._collect(index)

    def _terms(self, base: Expr) -> list[tuple[Expr, Expr]]:
        """Return the parts of a sum, each with its multiplier."""
        form, terms = form_of(base), []
        for atom, coefficient in form.terms.items():
            moving = [part for part in factors(atom) if not part.free.isdisjoint(self._roots)]
            fixed = [part for part in factors(atom) if part.free.isdisjoint(self._roots)]
            if len(moving) == 1:
                terms.append((moving[0], (form_of(monomial(fixed)) * coefficient).to_expr()))
        if form.const or not terms or len(terms) < len(form.terms) or terms[0][0] is base:
            raise Refusal(f"`{base}` is not a split or a fusion of the indices.", _REMEDY)
        return terms

    def _collect(self, expr: Expr) -> None:
        if not expr.is_index or expr.reads:
            raise Refusal(f"`{expr}` is not a split or a fusion of the indices.", _REMEDY)
        digit = _digit(expr)
        if digit.base not in self.digits and digit.base not in self._roots:
            for part, _ in self._terms(digit.base):
                self._collect(part)
        self.digits.setdefault(digit.base, []).append(digit)

    def _fused(self, parts: Sequence[IterVar]) -> IterVar:
        name = ".".join([*(part.name for part in parts), "fused"]) if parts else "singleton"
        self.relations.append(Fuse(tuple(parts), fused := IterVar(name, None)))
        return fused

    def _whole(self, base: Expr) -> tuple[IterVar, Expr]:
        if isinstance(base, Var) and base in self._roots:
            return self._roots[base]
        waiting = [(*self.loop(part), multiplier) for part, multiplier in self._terms(base)]
        waiting.sort(key=lambda entry: entry[1] is not ONE)
        parts: list[IterVar] = []
        size: Expr = ONE
        while waiting:
            at = next((at for at, entry in enumerate(waiting) if form_of(entry[2]).same_as(form_of(size))), None)
            if at is None:
                raise Refusal(f"`{base}` leaves gaps or overlaps: no part of it is multiplied by {size}.", _REMEDY)
            axis, extent, _ = waiting.pop(at)
            parts, size = [axis, *parts], self._analyzer.simplify(size * extent)
        return self._fused(parts), size

    def _split(self, base: Expr) -> None:
        (rest, extent), reached = self._whole(base), 1.0
        digits = sorted(self.digits[base], key=lambda digit: digit[1:])
        for digit in digits:
            if digit.low != reached:
                raise Refusal(f"Part of `{base}` is used twice, or not at all.", _REMEDY)
            axis, reached = rest, digit.high
            size = self._analyzer.simplify(ops.ceildiv(extent, digit.low))
            if digit.high != math.inf:
                size = index_const(int(digit.high) // digit.low)
            if digit is not digits[-1]:
                outer, axis = (IterVar(f"{rest.name}.{side}", None) for side in ("outer", "inner"))
                self.relations.append(Split(rest, outer, axis, size, None))
                rest = outer
            self._loops[id(base), digit.low, digit.high] = axis, size
        if reached != math.inf and not self._analyzer.holds(extent <= int(reached)):
            raise Refusal(f"`{base} // {int(reached)}` is dropped, so elements would share a place.", _REMEDY)

    def loop(self, index: Expr) -> tuple[IterVar, Expr]:
        """Return the loop that counts through an index, and its extent."""
        if index is ZERO:
            return self._fused([]), ONE
        base, low, high = _digit(index)
        if (id(base), low, high) not in self._loops:
            self._split(base)
        return self._loops[id(base), low, high]


def regrouped(layout: StorageLayout, index_map: LayoutMap) -> tuple[StorageLayout, list[Split | Fuse], list[IterVar]]:
    """Return a layout after a further map, the relations that make its loops, and the loops that it drops."""
    regrouping = _Regrouping(layout, index_map)
    loops = [regrouping.loop(index) for index in index_map.final_indices]
    idle = []
    for var, axis, extent in zip(index_map.initial_indices, layout.axes, layout.shape, strict=True):
        if var not in regrouping.digits:
            if extent is not ONE:
                raise Refusal(f"{var.name} is dropped, so elements would share a place.", _REMEDY)
            idle.append(axis)
    composed = LayoutMap(layout.index_map.initial_indices, tuple(index_map.map_indices(layout.index_map.final_indices)))
    result = StorageLayout(composed, tuple(extent for _, extent in loops), tuple(axis for axis, _ in loops))
    return result.separated(index_map.separators), regrouping.relations, idle
