"""Recognises what a reduction's update does, given each accumulator with its next value."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tenloom.ir.expr import COMPARISONS, CONDITIONALS, Expr
from tenloom.ir.semantics import INDEX_OPERATORS
from tenloom.ir.visit import subexpressions

FOLDS = ("add", "mul", "min", "max", "and", "or")
_LOGIC: dict[str, Callable[[list[bool]], bool]] = {
    "and": all,
    "or": any,
    "not": lambda parts: not parts[0],
    "xor": lambda parts: parts[0] != parts[1],
}


def _avoids(expr: Expr, accumulators: Iterable[Expr]) -> bool:
    return set(subexpressions(expr)).isdisjoint(accumulators)


def separate_folds(updates: Mapping[Expr, Expr]) -> dict[Expr, tuple[str, Expr]] | None:
    """If each accumulator only takes in a term by one of `FOLDS`, return those operators and terms."""
    folds = {}
    for total, value in updates.items():
        terms = [arg for arg in value.args if arg is not total]
        if value.op not in FOLDS or len(terms) != 1 or not _avoids(terms[0], updates):
            return None
        folds[total] = value.op, terms[0]
    return folds


class Selection(NamedTuple):
    """An argmax or argmin: unless a key is NaN, the accumulators keep the terms at the greatest or least key."""

    best: Expr  # The accumulator of the key.
    key: Expr
    is_greatest: bool
    is_last: bool  # Which of equal keys wins.
    rank: Expr | None  # A term that breaks ties. `is_last` holds if that ascends.


def _holds(condition: Expr, numbers: Mapping[Expr, tuple[Expr, int]]) -> bool:
    """Evaluate comparisons within pairs, of which each side has a number. Raise KeyError for anything else."""
    if condition.op not in COMPARISONS:
        return _LOGIC[condition.op]([_holds(arg, numbers) for arg in condition.args])
    (pair, left), (other_pair, right) = (numbers[arg] for arg in condition.args)
    if pair is not other_pair:
        raise KeyError(condition)
    return bool(INDEX_OPERATORS[condition.op](left, right))


def selection_of(updates: Mapping[Expr, Expr]) -> Selection | None:
    """Return an update as a `Selection`, however it is spelled: its conditions are tried on each order."""
    choices: dict[Expr, tuple[Expr, Expr]] = {}  # The term that each accumulator may take, and when it does.
    for total, value in updates.items():
        terms = [arg for arg in value.args[-2:] if arg is not total]
        if value.op not in (*CONDITIONALS, "min", "max") or len(terms) != 1 or not _avoids(terms[0], updates):
            return None
        if value.op in CONDITIONALS:
            choices[total] = terms[0], ~value.args[0] if value.args[1] is total else value.args[0]
        else:
            choices[total] = terms[0], terms[0] > total if value.op == "max" else terms[0] < total
    compared = [total for total in updates if not all(_avoids(takes, [total]) for _, takes in choices.values())]
    if len(compared) not in (1, 2) or all(value.op not in CONDITIONALS for value in updates.values()):
        return None

    def outcomes(order: Mapping[Expr, int]) -> set[bool]:
        """Tell whether the terms are taken, when each is above, at or below its accumulator."""
        numbers = {each: (total, at) for total in order for each, at in ((total, 0), (choices[total][0], order[total]))}
        # Between equal values, a minimum or a maximum agrees with either choice.
        deciding = [total for total in updates if updates[total].op in CONDITIONALS or order[total]]
        return {_holds(choices[total][1], numbers) for total in deciding}

    for best, *ranks in itertools.permutations(compared):
        try:
            below, tied, above = (
                [outcomes({best: side, **dict.fromkeys(ranks, rank)}) for rank in (1, 0, -1)] for side in (-1, 0, 1)
            )
        except KeyError:
            return None
        losing, winning = [{False}] * 3, [{True}] * 3
        is_ordered = (below, above) in ((losing, winning), (winning, losing))
        if is_ordered and all(len(each) == 1 for each in tied) and tied[1] in (tied[0], tied[2]):
            rank = choices[ranks[0]][0] if ranks else None
            return Selection(best, choices[best][0], above == winning, True in tied[0], rank)
    return None
