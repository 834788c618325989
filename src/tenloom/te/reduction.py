"""Reductions: sum, max, min and those that users define."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.base.dtypes import HALVES
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.accumulation import as_float32_term, in_float32, rounds_to_16_bits
from tenloom.ir.expr import TRUE, Expr, Var
from tenloom.ir.vectors import lanewise
from tenloom.ir.visit import substitute
from tenloom.te.axis import IterVar


@dataclass(frozen=True, eq=False)
class Combiner:
    """A commutative, associative operation on tuples of values, and its identity."""

    name: str
    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[Expr, ...]
    identity_element: tuple[Expr, ...]

    def combine(self, left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        """Apply the operation."""
        values = dict(zip((*self.lhs, *self.rhs), (*left, *right), strict=True))
        return [substitute(result, values) for result in self.result]

    def widened(self, terms: Sequence[Expr]) -> tuple["Combiner", tuple[Expr, ...]]:
        """Return the operation and some terms in the dtypes of the accumulators: 16-bit floats become float32."""
        if not rounds_to_16_bits(*self.result, accumulators=self.lhs):
            return self, tuple(terms)
        wide: dict[Expr, Var] = {v: Var(v.name, "float32") for v in (*self.lhs, *self.rhs) if v.dtype in HALVES}
        lhs, rhs = (tuple(wide.get(var, var) for var in side) for side in (self.lhs, self.rhs))
        types = [var.dtype for var in lhs]
        result = tuple(map(ops.cast, types, [in_float32(each, wide) for each in self.result]))
        is_added = self.operator == "add"
        terms = tuple(as_float32_term(each, is_added=is_added) if each.dtype in HALVES else each for each in terms)
        return Combiner(self.name, lhs, rhs, result, tuple(map(ops.cast, types, self.identity_element))), terms

    @property
    def updates(self) -> dict[Expr, Expr]:
        """Each accumulator, with its next value."""
        return dict(zip(self.lhs, self.result, strict=True))

    @property
    def operator(self) -> str | None:
        """The one operator that this is, if it is that simple."""
        result = self.result[0]
        plain = len(self.result) == 1 and len(result.args) == 2
        return result.op if plain and result.args[0] is self.lhs[0] and result.args[1] is self.rhs[0] else None


class Reduce(Expr):
    """One value of a reduction. It can only be the whole body of a compute."""

    __slots__ = ("axis", "combiner", "condition", "init", "source", "value_index")

    def __init__(
        self,
        combiner: Combiner,
        source: tuple[Expr, ...],
        axis: tuple[IterVar, ...],
        condition: Expr,
        init: tuple[Expr, ...],
        value_index: int,
    ) -> None:
        self._fill("reduce", source[value_index].dtype, (*source, condition, *init))
        self.combiner, self.source, self.axis = combiner, source, axis
        self.condition, self.init, self.value_index = condition, init, value_index

    def __reduce__(self) -> tuple[Any, ...]:
        return Reduce, (self.combiner, self.source, self.axis, self.condition, self.init, self.value_index)

    def __repr__(self) -> str:
        axes = ", ".join(axis.name for axis in self.axis)
        where = "" if self.condition is TRUE else f", where={self.condition}"
        return f"{self.combiner.name}({', '.join(map(repr, self.source))}, axis=[{axes}]{where})"


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


class Reducer:
    """Reduces an expression over axes. Given plain values instead, it combines them."""

    def __init__(self, fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str) -> None:
        self._combine, self._identity, self.__name__ = fcombine, fidentity, name

    def __call__(self, *values: Any, **named: Any) -> Any:
        second = values[1] if len(values) > 1 else ()
        # `te.max(i, j)` on two spatial axes is their maximum. NumPy's `axis=0` must not be taken for a value.
        if named or isinstance(second, list | tuple) or (isinstance(second, IterVar) and second.reduces):
            return lanewise(lambda *each: self._reduce(*each, **named), *values)
        return functools.reduce(
            functools.partial(lanewise, self._combine), [value for value in values if value is not None]
        )

    def _refuse(self, what: str, *details: str) -> ProgramError:
        return ProgramError.here(f"{self.__name__}: {what}", *details)

    def _reduce(self, expr: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
        axes = _as_tuple(axis)
        for each in axes:
            if not isinstance(each, IterVar) or not each.reduces or each.dom is None:
                raise self._refuse(f"{each!r} is not a reduction axis", "Make one with te.reduce_axis.")
        if len(set(axes)) < len(axes):
            raise self._refuse("one axis is given twice")
        several = isinstance(expr, tuple | list)
        source = tuple(ops.convert(value) for value in _as_tuple(expr))
        combiner = self._combiner([value.dtype for value in source], several)
        first = () if init is None else _as_tuple(init)
        if first and len(first) != len(source):
            raise self._refuse(f"init has {len(first)} values for {len(source)} expressions")
        first = tuple(ops.cast(value.dtype, start) for value, start in zip(source, first, strict=False))
        condition = TRUE if where is None else ops.cast("bool", where)
        values = [Reduce(combiner, source, axes, condition, first, index) for index in range(len(source))]
        return tuple(values) if several else values[0]

    def _combiner(self, types: list[str], several: bool) -> Combiner:
        lhs, rhs = (tuple(Var(name, dtype, holds_data=True) for dtype in types) for name in "xy")
        results = _as_tuple(self._combine(lhs, rhs) if several else self._combine(lhs[0], rhs[0]))
        identities = _as_tuple(self._identity(*types))
        if not len(results) == len(identities) == len(types):
            raise self._refuse(f"fcombine and fidentity must each give {len(types)} values")
        result, identity = (tuple(map(ops.cast, types, values)) for values in (results, identities))
        return Combiner(self.__name__, lhs, rhs, result, identity)


def comm_reducer(fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce") -> Reducer:
    """Define a reduction by its operation and its identity, which `fidentity` makes from dtypes."""
    return Reducer(fcombine, fidentity, name)


sum = comm_reducer(functools.partial(ops.binary, "add"), functools.partial(ops.const, 0), "sum")
max = comm_reducer(functools.partial(ops.binary, "max"), functools.partial(ops.extreme, greatest=False), "max")
min = comm_reducer(functools.partial(ops.binary, "min"), functools.partial(ops.extreme, greatest=True), "min")
