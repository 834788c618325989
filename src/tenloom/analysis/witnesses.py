"""Tries points of a loop nest, to show that a fault really happens."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tenloom.analysis.accesses import Place
from tenloom.ir import semantics
from tenloom.ir.expr import CONDITIONALS, Expr, IntImm, Var
from tenloom.ir.stmt import For

Point = dict[Var, int]

_MOST_POINTS = 4096
_AIMED_POINTS = 512


def value_at(expr: Expr, point: Mapping[Var, int]) -> int | None:
    """Return the value of an index or of a condition on indices, or None if the point does not decide it."""
    if isinstance(expr, IntImm):
        return expr.value
    if isinstance(expr, Var):
        return point.get(expr)
    if expr.reads or not (expr.is_index or expr.dtype == "bool"):
        return None
    values = [value for arg in expr.args if (value := value_at(arg, point)) is not None]
    if len(values) < len(expr.args):
        return None
    if expr.op in CONDITIONALS:
        return values[1] if values[0] else values[2]
    if expr.op in ("and", "or", "not"):
        return int(not values[0] if expr.op == "not" else all(values) if expr.op == "and" else any(values))
    if expr.op in semantics.INDEX_OPERATORS:
        return int(semantics.INDEX_OPERATORS[expr.op](*values))
    return values[0] if expr.is_index else None


def variables_of(exprs: Iterable[Expr]) -> frozenset[Var]:
    """Return the variables in any of some expressions."""
    return frozenset().union(*(expr.free for expr in exprs))


def deciding_variables(place: Place) -> frozenset[Var]:
    """Return the variables that decide whether a place is reached."""
    return variables_of([*place.conditions, *(end for loop in place.loops for end in (loop.min, loop.extent))])


def size_samples(variables: Iterable[Var]) -> list[Point]:
    """Return values for sizes: rising, falling and large. A fault at all three does not hang on a coincidence."""
    ordered = sorted(variables, key=lambda var: var.serial)
    if not ordered:
        return [{}]
    rising = [9 + 14 * at for at in range(len(ordered))]
    return [dict(zip(ordered, values, strict=True)) for values in (rising, rising[::-1], [1009] * len(ordered))]


def points(place: Place, varied: frozenset[Var], sizes: Point) -> Iterator[Point]:
    """Yield points at which a place is certainly reached, near both ends of the loops over `varied`."""
    each = max(2, int(_AIMED_POINTS ** (1 / max(1, len(varied - sizes.keys())))))

    def extend(loops: Sequence[For], point: Point) -> Iterator[Point]:
        if not loops:
            yield point
            return
        loop = loops[0]
        start, extent = value_at(loop.min, point), value_at(loop.extent, point)
        if extent is None or extent <= 0:
            return
        last = max(1, each // 4)
        offsets = [*range(min(extent, max(2, each - last))), *range(max(0, extent - last), extent)]
        for offset in dict.fromkeys(offsets) if loop.var in varied else (0,):
            yield from extend(loops[1:], point if start is None else {**point, loop.var: start + offset})

    for point in itertools.islice(extend(place.loops, sizes), _MOST_POINTS):
        if all(value_at(condition, point) for condition in place.conditions):
            yield point


def describe(point: Point, variables: frozenset[Var]) -> str:
    """Return text such as ` at i = 3, j = 0`, or nothing if no variable matters."""
    values = ", ".join(f"{var} = {value}" for var, value in point.items() if var in variables)
    return f" at {values}" if values else ""
