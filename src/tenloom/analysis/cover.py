"""Definite assignment: is the element that an access reads certain to have been written before?

The iteration of the writer's loops that would write it is guessed from the digits of the index, and then proved.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tenloom.analysis.accesses import Access, Place, shared_place
from tenloom.analysis.witnesses import variables_of
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.division import divide
from tenloom.arith.linear import Linear, factors, form_of, monomial
from tenloom.ir.expr import Expr, Var, all_same
from tenloom.ir.ops import conjuncts
from tenloom.ir.stmt import For
from tenloom.ir.visit import substitute

UNCOVERED = -1


def cover_depths(found: Sequence[Access]) -> dict[Access, int]:
    """For each read of one buffer, count the loops within one iteration of which its element is always written first.

    `found` is in program order. A read that no write is known to cover has `UNCOVERED`.
    """
    depths: dict[Access, int] = {}
    writes: list[Access] = []
    for access in found:
        if not access.writes:
            depths[access] = _deepest_cover(writes, access)
        elif not access.by_address:
            writes.append(access)
            writes += _on_both_branches(writes)
    return depths


def _deepest_cover(writes: Sequence[Access], read: Access) -> int:
    best = UNCOVERED
    for write in reversed(writes):
        shared = shared_place(write.place, read.place)
        if len(shared.loops) > best:
            best = max(best, _cover_depth(write, read, shared))
    return best


def _on_both_branches(writes: Sequence[Access]) -> list[Access]:
    """Return the last write without its condition, if the other branch writes that element too."""
    last, fork = writes[-1], writes[-1].place.outer
    if isinstance(fork, Place) and fork.fork is not None and isinstance(fork.outer, Place):
        for other in writes[:-1]:
            opposite = other.place.outer is fork and other.place.learned is not last.place.learned
            if opposite and all_same(other.indices, last.indices):
                merged = replace(last, place=fork.outer)
                return [merged, *_on_both_branches([*writes, merged])]
    return []


def _cover_depth(write: Access, read: Access, shared: Place) -> int:
    if any(index.reads for index in (*write.indices, *read.indices)):
        return UNCOVERED
    inside = [index >= 0 for index in read.indices]
    inside += [index < read.place.resolved(size) for index, size in zip(read.indices, read.buffer.shape, strict=True)]
    analyzer = read.place.analyzer.assuming(*inside)
    own = {loop.var: loop for loop in write.place.loops[len(shared.loops) :]}
    equations = [
        (write.place.analyzer.form(x), analyzer.form(y)) for x, y in zip(write.indices, read.indices, strict=True)
    ]
    guess = _solve(equations, own, analyzer)
    if _runs_at(write, read, shared, guess, own, analyzer):
        return len(shared.loops)
    # A write such as `if k == 0: total = 0` serves the later iterations of its loop.
    deciding = variables_of(write.place.conditions[len(shared.conditions) :]) - variables_of(write.indices)
    rewound = {loop.var: loop for loop in shared.loops if loop.var in deciding}
    depth = next((at for at, loop in enumerate(shared.loops) if loop.var in rewound), None)
    if depth is not None and _runs_at(write, read, shared.at_depth(depth), guess, own | rewound, analyzer):
        return depth
    return UNCOVERED


def _runs_at(
    write: Access, read: Access, shared: Place, guess: Mapping[Var, Expr], free: Mapping[Var, For], analyzer: Analyzer
) -> bool:
    """Prove that `write` runs and hits the element, with the `free` loops at their guess or else at their start."""
    point: dict[Var, Expr] = {}
    claims: list[Expr] = []
    for loop in write.place.loops[len(shared.loops) :]:
        start, extent = substitute(loop.min, point), substitute(loop.extent, point)
        if loop.var in write.place.fetched:
            if loop.var in variables_of((*write.indices, *write.place.conditions[len(shared.conditions) :])):
                return False
            continue
        if loop.var in free:
            point[loop.var] = guess.get(loop.var, start)
        at = point.get(loop.var, loop.var)
        claims += [at >= start, at < start + extent]
    claims += [substitute(condition, point) for condition in write.place.conditions[len(shared.conditions) :]]
    claims += [substitute(x, point).equal(y) for x, y in zip(write.indices, read.indices, strict=True)]
    # Two blocks under one split have the same predicate, which the analyzer may have learned in another form.
    given = {part for condition in read.place.conditions for part in conjuncts(condition)}
    parts = (part for claim in claims for part in conjuncts(claim))
    return all(not part.reads and (part in given or analyzer.holds(part)) for part in parts)


def _solve(equations: list[tuple[Linear, Linear]], loops: Mapping[Var, For], analyzer: Analyzer) -> dict[Var, Expr]:
    """Guess values of the loops' variables that make the left of each equation equal its right."""
    guess: dict[Var, Expr] = {}
    while equations:
        # A fused variable is put together from its quotients and remainders.
        wholes: dict[Expr, Linear] = {}
        for form, target in equations:
            for digit, value in _digit_values(form, target, loops, analyzer):
                whole, weight = _position(digit)
                if whole is not digit:
                    wholes[whole] = wholes.get(whole, Linear()) + value * weight
                elif isinstance(digit, Var):
                    guess.setdefault(digit, value.to_expr())
        equations = [(form_of(whole), value) for whole, value in wholes.items()]
    return guess


def _digit_values(
    form: Linear, target: Linear, loops: Mapping[Var, For], analyzer: Analyzer
) -> Iterator[tuple[Expr, Linear]]:
    strides: dict[Expr, Linear] = {}
    rest = target - form.const
    for atom, coefficient in form.terms.items():
        steady = [factor for factor in factors(atom) if loops.keys().isdisjoint(factor.free)]
        varying = [factor for factor in factors(atom) if not loops.keys().isdisjoint(factor.free)]
        if varying:
            digit = monomial(varying)
            strides[digit] = strides.get(digit, Linear()).plus(form_of(monomial(steady)), coefficient)
        else:
            rest = rest.plus(Linear.of_atom(atom), -coefficient)
    # Each digit counts from the end of its loop that gives the least index.
    signs = {digit: -1 if not stride.terms and stride.const < 0 else 1 for digit, stride in strides.items()}
    origins = dict.fromkeys(strides, Linear())
    for digit, stride in strides.items():
        if isinstance(digit, Var):
            origins[digit] = form_of(
                loops[digit].min if signs[digit] > 0 else loops[digit].min + loops[digit].extent - 1
            )
            rest = rest - origins[digit] * stride

    def weight(digit: Expr) -> tuple[int, int]:
        terms = strides[digit].terms.items()
        return max([(len(factors(atom)), abs(c)) for atom, c in terms], default=(0, abs(strides[digit].const)))

    for digit in sorted(strides, key=weight, reverse=True):
        count, rest = divide(analyzer, rest, strides[digit] * signs[digit])
        yield digit, origins[digit].plus(count, signs[digit])


def _position(digit: Expr) -> tuple[Expr, Linear]:
    """Return the number that this is a digit of, and what one unit of it is worth."""
    if digit.op not in ("floordiv", "floormod"):
        return digit, Linear(1)
    whole, weight = _position(digit.args[0])
    return whole, weight * form_of(digit.args[1]) if digit.op == "floordiv" else weight
