"""Random choices. Each returns its decision, which a trace keeps so that a replay needs no luck."""

import contextlib
import math
import random
from collections.abc import Sequence

from tenloom.ir.expr import constant_value
from tenloom.tir.schedule import inlining, placement, queries
from tenloom.tir.schedule.nests import MAX_FACTORS
from tenloom.tir.schedule.tree import Refusal, Site

AT_ROOT, INLINED = -1, -2
# Trial division stops here. What is left of an extent counts as one factor.
_LARGEST_PRIME = 1 << 16


def _prime_powers(number: int) -> dict[int, int]:
    powers, prime = dict[int, int](), 2
    while prime * prime <= number and prime <= _LARGEST_PRIME:
        if number % prime:
            prime += 1
        else:
            powers[prime], number = powers.get(prime, 0) + 1, number // prime
    return powers | ({number: powers.get(number, 0) + 1} if number > 1 else {})


def divisors(number: int, most: float = math.inf) -> list[int]:
    """Return the divisors of a number up to a limit, in ascending order."""
    found = [1]
    for prime, power in _prime_powers(number).items():
        found = [each * prime**times for each in found for times in range(power + 1) if each * prime**times <= most]
    return sorted(found)


def _random_factors(number: int, count: int, rng: random.Random) -> list[int]:
    """Return factors of a number, each ordered choice being as likely as any other."""
    factors = [1] * count
    for prime, power in _prime_powers(number).items():
        cuts = [-1, *sorted(rng.sample(range(power + count - 1), count - 1)), power + count - 1]
        for position in range(count):
            factors[position] *= prime ** (cuts[position + 1] - cuts[position] - 1)
    return factors


def perfect_tile(loop: Site, n: int, most: int, decision: Sequence[int] | None, rng: random.Random) -> list[int]:
    """Return `n` factors that multiply to a loop's extent. Where that is not a constant, the first is -1."""
    if not 1 <= n <= MAX_FACTORS or (most < 1 and most != -1):
        raise Refusal(
            f"n is {n} and max_innermost_factor is {most}.",
            f"Use 1 to {MAX_FACTORS} factors, and a positive limit or -1.",
        )
    extent = constant_value(loop.stmt.extent)
    if decision is not None:
        if len(decision) != n or min(decision[1:], default=1) < 1 or (decision[0] < 1 and decision[0] != -1):
            raise Refusal(f"The decision is {list(decision)}.", f"Give {n} positive factors.")
        factors = list(decision)
        if extent is None or extent < 1:
            return [-1, *factors[1:]]
        # A decision made for another extent keeps the inner factors that still divide.
        for position in reversed(range(1, n)):
            factors[position] = factors[position] if extent % factors[position] == 0 else extent
            extent //= factors[position]
        return [extent, *factors[1:]]
    if extent is None or extent < 1:
        return [-1] + [1] * (n - 1)
    if most == -1 or n == 1:
        return _random_factors(extent, n, rng)
    innermost = rng.choice(divisors(extent, most))
    return [*_random_factors(extent // innermost, n - 1, rng), innermost]


def partitioned_tile(
    loop: Site, n: int, position: int, multiple: int, decision: Sequence[int] | None, rng: random.Random
) -> list[int]:
    """Like `perfect_tile`, but the factors from `position` on multiply to a multiple of a number."""
    if not 1 <= n <= MAX_FACTORS or not 0 <= position < n or multiple < 1:
        raise Refusal(
            f"n is {n}, partition_pos is {position} and innerpart_factor is {multiple}.",
            f"Use 1 to {MAX_FACTORS} factors, the position of one of them, and a positive number.",
        )
    extent = constant_value(loop.stmt.extent) or 0
    is_divided = extent > 0 and extent % multiple == 0
    if decision is not None:
        factors = perfect_tile(loop, n, -1, decision, rng) if is_divided else [-1, *decision[1:]]
        if (
            len(decision) != n
            or min(decision[1:], default=1) < 1
            or (position and math.prod(factors[position:]) % multiple)
        ):
            raise Refusal(
                f"The decision is {list(decision)}.",
                f"Give {n} factors, of which those from position {position} multiply to a multiple of {multiple}.",
            )
        return factors
    if not is_divided:
        return [-1, *[1] * (n - 2), multiple][:n]
    outer = _random_factors(extent // multiple, n, rng)[:position]
    return [*outer, *_random_factors(extent // math.prod(outer), n - position, rng)]


def categorical(candidates: Sequence[int], probs: Sequence[float], decision: int | None, rng: random.Random) -> int:
    """Return the position of one of the candidates."""
    if not candidates or len(candidates) != len(probs):
        raise Refusal(f"There are {len(candidates)} candidates and {len(probs)} probabilities.", "Give one for each.")
    if not all(each >= 0 for each in probs) or not 0 < sum(probs) < math.inf:
        raise Refusal(f"The probabilities are {list(probs)}.", "Use finite ones, none negative and not all zero.")
    if decision is None:
        return rng.choices(range(len(candidates)), probs)[0]
    if not 0 <= decision < len(candidates):
        raise Refusal(
            f"The decision is {decision}.", f"It is a position among the candidates: 0 to {len(candidates) - 1}."
        )
    return decision


def compute_location(block: Site, decision: int | None, rng: random.Random) -> tuple[int, Site | None]:
    """Choose a place where `compute_at` accepts a block: a loop of its first consumer, inlined, or where it is."""
    consumers = queries.consumers(block)
    loops = consumers[0].loops if consumers else ()

    def is_legal(choice: int) -> bool:
        with contextlib.suppress(Refusal):
            if choice == INLINED:
                inlining.compute_inline(block)
            elif choice != AT_ROOT:
                placement.compute_at(block, loops[choice], True, -1)
            return True
        return False

    choices = list(range(INLINED, len(loops)))
    if decision is None:
        rng.shuffle(choices)
    elif decision < INLINED:
        raise Refusal(
            f"The decision is {decision}.", "Use -2 to inline, -1 to stay, or the position of a consumer's loop."
        )
    else:
        # A decision made for other loops falls back to the nearest place outside it.
        choices = [*reversed([choice for choice in choices if choice <= decision]), AT_ROOT]
    chosen = next(filter(is_legal, choices))
    return chosen, loops[chosen] if chosen >= 0 else None
