"""Maps from the indices of one layout to those of another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tenloom.arith.analyzer import Analyzer, negated
from tenloom.arith.linear import Linear, form_of
from tenloom.arith.spans import Span, sweep
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.visit import substitute
from tenloom.tir.schedule.decoding import decode
from tenloom.tir.schedule.rewriting import below, conjunction, tidy, undecided


@dataclass(frozen=True, eq=False, repr=False)
class IndexMap:
    """New indices, as expressions of a variable for each old one."""

    initial_indices: tuple[Var, ...]
    final_indices: tuple[Expr, ...]

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"

    @staticmethod
    def from_func(mapping_function: Callable[..., Any], ndim: int | None = None) -> IndexMap:
        """Return the map that a Python function computes. One that takes `*args` needs `ndim`."""
        index_map, separators = IndexMap.from_func_with_separators(mapping_function, ndim)
        if separators:
            raise ProgramError.here("the index map has an axis separator", "Only transform_layout takes those.")
        return index_map

    @staticmethod
    def from_func_with_separators(
        mapping_function: Callable[..., Any], ndim: int | None = None
    ) -> tuple[IndexMap, list[int]]:
        """Like `from_func`, and also return how many new indices come before each `AXIS_SEPARATOR`."""
        parameters = list(inspect.signature(mapping_function).parameters.values())
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        for position, each in enumerate(parameters):
            if each.kind is each.VAR_POSITIONAL:
                if ndim is None:
                    raise ProgramError.here(f"the index map takes *{each.name}, so its rank is unknown", "Pass ndim.")
                names[position:position] = [f"{each.name}_{n}" for n in range(ndim - len(names))]
        indices = tuple(map(Var, names))
        result = mapping_function(*indices)
        parts = result if isinstance(result, list | tuple) else [result]
        marks = [at for at, part in enumerate(parts) if isinstance(part, str) and part == IndexMap.AXIS_SEPARATOR]
        finals = tuple(
            ops.convert_index(part, "a result of the index map") for at, part in enumerate(parts) if at not in marks
        )
        if any(not index.is_index or index.reads for index in finals):
            raise ProgramError.here("the index map depends on data", "Use only arithmetic on the indices and on sizes.")
        return IndexMap(indices, finals), [at - count for count, at in enumerate(marks)]

    def is_equivalent_to(self, other_map: IndexMap) -> bool:
        """Tell whether two maps are proved to give the same indices."""
        if [len(self.initial_indices), len(self.final_indices)] != [
            len(other_map.initial_indices),
            len(other_map.final_indices),
        ]:
            return False
        pairs = zip(self.final_indices, other_map.map_indices(self.initial_indices), strict=True)
        return all(Analyzer().holds(ours.equal(theirs)) for ours, theirs in pairs)

    def map_indices(self, indices: Sequence[Any]) -> list[Expr]:
        """Return the new indices of a position."""
        self._require_rank(indices)
        values = {var: ops.as_index(ops.convert(at)) for var, at in zip(self.initial_indices, indices, strict=True)}
        return [substitute(index, values) for index in self.final_indices]

    def _require_rank(self, items: Sequence[Any]) -> None:
        if len(items) != len(self.initial_indices):
            raise ProgramError.here(f"the index map takes {len(self.initial_indices)} indices, not {len(items)}")

    def _over(self, shape: Sequence[Any], analyzer: Analyzer) -> Analyzer:
        self._require_rank(shape)
        for var, size in zip(self.initial_indices, shape, strict=True):
            analyzer = analyzer.within(var, ZERO, ops.convert(size))
        return analyzer

    def map_shape(self, shape: Sequence[Any]) -> list[Expr]:
        """Return the smallest shape found that holds the new indices of every position in a shape."""
        sizes = [ops.convert(size) for size in shape]
        outside = Analyzer().with_sizes(sizes)
        inside, extents = self._over(sizes, outside), []
        swept = {var: Span(Linear(), form_of(size) - 1) for var, size in zip(self.initial_indices, sizes, strict=True)}
        for index in self.final_indices:
            if not inside.holds(index >= 0):
                raise ProgramError.here(f"the new index `{index}` may be negative", "Add a constant to it.")
            if index.op == "floormod" and swept.keys().isdisjoint(index.args[1].free):
                extents.append(index.args[1])  # A tile is whole even where the old extent is less than one tile.
                continue
            span = sweep(inside, inside.form(index), swept)
            if span is None:
                raise ProgramError.here(
                    f"the new index `{index}` has no upper bound", "Use sums, // and % of the old indices."
                )
            extents.append(outside.simplify((span.high + 1).to_expr()))
        return extents

    def inverse(self, shape: Sequence[Any]) -> IndexMap:
        """Return the map that takes each position of the new shape back to the old one. There may be no gaps."""
        inverse, extents, real = self._inverted(shape, Analyzer().with_sizes(map(ops.convert, shape)), "axis")
        if real:
            what = f"{self} leaves positions of the new shape {extents} unused, so it has no inverse"
            raise ProgramError.here(what, "Use non_surjective_inverse, which also says which those are.")
        return inverse

    def _left_inverse(self, shape: Sequence[Any]) -> IndexMap:
        """Return the map that takes the new indices of a position in a shape back to the old ones."""
        axes = tuple(Var(f"axis{n}") for n in range(len(self.final_indices)))
        inside = self._over(shape, Analyzer().with_sizes(map(ops.convert, shape)))
        solved = decode(self.final_indices, self.initial_indices, inside, axes)
        for var in self.initial_indices:
            if var not in solved:
                raise ProgramError.here(f"{self} may send two values of {var} to one position", "Use a one-to-one map.")
        return IndexMap(axes, tuple(solved[var] for var in self.initial_indices))

    def _inverted(
        self, shape: Sequence[Any], analyzer: Analyzer, prefix: str
    ) -> tuple[IndexMap, list[Expr], list[Expr]]:
        """Return the inverse, the new shape, and the conditions under which a position there holds an element."""
        sizes, extents = [ops.convert(size) for size in shape], self.map_shape(shape)
        new = tuple(Var(f"{prefix}{n}") for n in range(len(extents)))
        old = tuple(tidy(index) for index in self._left_inverse(sizes).map_indices(new))
        if analyzer.holds(ops.product(extents).equal(ops.product(sizes))):
            return IndexMap(new, old), extents, []  # A one-to-one map onto as many positions leaves none out.
        conditions = [side for at, size in zip(old, sizes, strict=True) for side in (at >= 0, below(at, size))]
        conditions += [at.equal(var) for at, var in zip(self.map_indices(old), new, strict=True)]
        return IndexMap(new, old), extents, undecided(conditions, IndexMap(new, old)._over(extents, analyzer))

    def non_surjective_inverse(self, shape: Sequence[Any]) -> tuple[IndexMap, Expr]:
        """Like `inverse`, and also return the condition on the new indices under which no position goes there."""
        inverse, _, real = self._inverted(shape, Analyzer().with_sizes(map(ops.convert, shape)), "axis")
        return inverse, negated(conjunction(real))

    def __repr__(self) -> str:
        results = "".join(f"{index}, " for index in self.final_indices).rstrip()
        return f"lambda {', '.join(var.name for var in self.initial_indices)}: ({results})"
