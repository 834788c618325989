"""Sampling, and speculative decoding by prompt lookup."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenloom.base.errors import ArgumentError, ProgramError
from tenloom.runtime.model import Array

if TYPE_CHECKING:
    from tenloom.language.model import LanguageSession

# So many of the latest tokens must have occurred before. With fewer, most drafts are wrong.
_MATCHED = 3
_SHORTEST_DRAFT, _LONGEST_DRAFT = 2, 11


def _need(name: str, value: Any, kind: type, low: float, high: float, remedy: str) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high):  # type: ignore[operator]
        raise ArgumentError.here(f"{name} is {value!r:.80}", remedy)


class Sampler:
    """Draws exactly one random number for each token, so that speculation changes no choice."""

    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        _need("temperature", temperature, numbers.Real, 0, 1e30, "Give a number that is not negative.")
        _need("top_k", top_k, numbers.Integral, 1, math.inf, "Give a whole number of at least 1.")
        _need("top_p", top_p, numbers.Real, 1e-300, 1, "Give a number above 0 and up to 1.")
        _need("seed", seed, numbers.Integral, 0, math.inf, "Give a whole number that is not negative.")
        self._temperature = float((top_k, top_p) != (None, None)) if temperature is None else temperature
        self._top_k, self._top_p, self._random = top_k, top_p, np.random.default_rng(seed)

    def choose(self, logits: Array) -> int:
        """Return a token."""
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise ProgramError.here(
                f"the model gives a logit of {logits[best]}", 'If it overflows, try cache="float32".'
            )
        if not self._temperature:
            return best
        tokens = np.arange(len(logits))
        if self._top_k is not None and self._top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits[tokens].astype("float64") - logits[best]) / self._temperature)
        if self._top_p is not None:
            order = np.argsort(-weights)
            order = order[: np.searchsorted(weights[order].cumsum(), self._top_p * weights.sum()) + 1]
            tokens, weights = tokens[order], weights[order]
        totals = weights.cumsum()
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1], "right")])


class _PromptLookup:
    """Drafts what followed the latest tokens when they last occurred. Drafts lengthen while they are accepted."""

    def __init__(self, history: list[int]) -> None:
        self._history, self._indexed, self._length = history, _MATCHED, _SHORTEST_DRAFT
        self._following: dict[tuple[int, ...], int] = {}

    def draft(self, most: float) -> list[int]:
        history = self._history
        self._following |= {tuple(history[at - _MATCHED : at]): at for at in range(self._indexed, len(history))}
        self._indexed = max(self._indexed, len(history))
        start = self._following.get(tuple(history[-_MATCHED:]), len(history))
        return list(itertools.islice(itertools.cycle(history[start:]), int(max(0, min(most, self._length)))))

    def learn(self, drafted: int, accepted: int) -> None:
        if drafted:
            self._length = min(2 * self._length + 1, _LONGEST_DRAFT) if accepted == drafted else _SHORTEST_DRAFT


class Limits(NamedTuple):
    """What ends generation. `ends` are the end-of-sequence tokens."""

    max_tokens: int | None
    context: int | None
    ends: frozenset[int]


def continued(
    session: LanguageSession, prompt: list[int], sampler: Sampler, limits: Limits, *, speculates: bool
) -> Generator[int, None, None]:
    """Yield the tokens after a prompt. An end-of-sequence token joins the session, and is not yielded."""
    history, context = list(prompt), limits.context or math.inf
    lookup, last = _PromptLookup(history), context if limits.max_tokens is None else len(prompt) + limits.max_tokens
    try:
        session._become(history[:-1])
        while len(history) < last:
            session._owner._checked(history[-1:], len(history))  # The next token needs room too.
            draft = lookup.draft(min(last, context) - len(history) - 1) if speculates else []
            accepted = 0
            for logits in session.feed([history[-1], *draft], every=True):
                history.append(token := sampler.choose(logits))
                if token in limits.ends:
                    return
                yield token
                if draft[accepted : accepted + 1] != [token]:
                    break
                accepted += 1
            lookup.learn(len(draft), accepted)
            session.rewind(len(history) - 1)
    finally:
        session._become(history)


def checked_stops(stop: Any) -> list[str]:
    """Return the argument `stop` as a list."""
    stops = [stop] if isinstance(stop, str) else [] if stop is None else stop
    if not isinstance(stops, list | tuple) or not all(isinstance(each, str) and each for each in stops):
        raise ArgumentError.here(f"stop is {stop!r:.80}", "Give a string or a list of them, none empty.")
    return list(stops)


def until(pieces: Generator[str, None, None], stops: Sequence[str]) -> Iterator[str]:
    """Yield text up to the first of some strings. What may be the start of one is held back."""
    held = ""
    with contextlib.closing(pieces):
        for piece in pieces:
            held += piece
            if found := [at for at in map(held.find, stops) if at >= 0]:
                held = held[: min(found)]
                break
            sure = next(
                at for at in range(len(held) + 1) if at == len(held) or any(x.startswith(held[at:]) for x in stops)
            )
            if sure:
                yield held[:sure]
                held = held[sure:]
    if held:
        yield held
