"""A language model, and the sessions that share its weights."""

from __future__ import annotations

import itertools
import numbers
import operator
import os
import threading
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import ArgumentError, FormatError
from tenloom.language import generation
from tenloom.language.decoders import Cache, Decoder, PooledDecoder, StatefulDecoder
from tenloom.language.text import Tokenizer
from tenloom.runtime.model import Array, Model
from tenloom.runtime.program import save_builds

FORMAT_VERSION = 1
# Where a saved model's notes say that it is a language model.
NOTE = "language_model"


class Description(NamedTuple):
    """What is saved with a decoder beside its compiled step. `ends` are its end-of-sequence (EOS) tokens."""

    is_pooled: bool
    vocabulary: int
    context: int | None
    ends: Sequence[int]
    tokenizer: Mapping[str, Any] | None
    batches: bool = False


class LanguageModel:
    """A compiled decoder, from `language_model` or `load`. It is thread-safe: steps run one at a time."""

    def __init__(self, model: Model, description: Description) -> None:
        self._description, self._lock = description, threading.RLock()
        self._decoder: Decoder[Any] = (
            PooledDecoder(model, batches=description.batches) if description.is_pooled else StatefulDecoder(model)
        )
        self._tokenizer = None if description.tokenizer is None else Tokenizer(**description.tokenizer)

    @staticmethod
    def _of_saved(model: Model, path: Any) -> LanguageModel:
        if NOTE not in model._notes:
            raise FormatError(f"{path} is a saved model, but not a language model. Open it with tenloom.load.")
        version, stored = model._notes[NOTE]
        if version > FORMAT_VERSION:
            raise FormatError(f"{path} is a language model of a later release. Upgrade Tenloom.")
        return LanguageModel(model, Description(**stored))

    @property
    def model(self) -> Model:
        """The compiled `Model` that runs one step of prefill or decoding."""
        return self._decoder.model

    @property
    def context(self) -> int | None:
        """The context length: the most tokens that a session can hold, or None for no limit."""
        return self._description.context

    @property
    def vocabulary(self) -> int:
        """The size of the vocabulary."""
        return self._description.vocabulary

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, which converts between text and token ids."""
        if self._tokenizer is None:
            raise ArgumentError.here("this model has no tokenizer", "Give it tokenizer=, or work with token ids.")
        return self._tokenizer

    def __repr__(self) -> str:
        context = f", a context of {self.context}" if self.context else ""
        weights = f", {self.model.weights} weights" if self.model.weights else ""
        return f"<LanguageModel of {self.vocabulary} tokens{context}, {self.model.precision} precision{weights}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with the tokenizer, that `tenloom.load` and `tenloom.language_model` read."""
        note = {NOTE: [FORMAT_VERSION, self._description._asdict()]}
        save_builds([replace(each, notes={**each.notes, **note}) for each in self.model._builds()], Path(path))

    def session(self) -> LanguageSession:
        """Return an empty session, with a KV cache of its own."""
        with self._lock:
            return LanguageSession(self, [], self._decoder.new())

    def _checked(self, tokens: Any, held: int) -> list[int]:
        try:
            array = np.atleast_1d(np.asarray(list(tokens) if isinstance(tokens, Iterator) else tokens))
        except ValueError:  # Lists of different lengths.
            array = np.array([None])
        array = array[0] if array.ndim == 2 and len(array) == 1 else array
        if not array.size:
            raise ArgumentError.here("there are no tokens", "Give at least one.")
        if array.ndim != 1 or array.dtype.kind not in "iu":
            remedy = "Give a list of integers, such as tokenizer.encode gives."
            raise ArgumentError.here(f"the tokens are {tokens!r:.80}", remedy)
        for token in array[(array < 0) | (array >= self.vocabulary)][:1]:
            raise ArgumentError.here(f"the token {token} is out of range: they are from 0 to {self.vocabulary - 1}")
        if self.context is not None and held + len(array) > self.context:
            what = f"{held} tokens and {len(array)} more are past the model's context of {self.context}"
            raise ArgumentError.here(what, "Rewind the session, or start another.")
        return list(array.tolist())

    def feed(self, sessions: Sequence[LanguageSession], tokens: Sequence[Any], *, every: bool = False) -> list[Array]:
        """Append a list of tokens to each of several sessions, as one batch. Return the logits of each."""
        if not isinstance(sessions, Sequence) or not isinstance(tokens, Sized):
            raise ArgumentError.here("a batch takes a list of sessions, and a list of tokens for each")
        if len(sessions) != len(tokens) or len(set(map(id, sessions))) < len(sessions):
            raise ArgumentError.here("a batch takes different sessions, and as many lists of tokens")
        if not all(isinstance(each, LanguageSession) and each._owner is self for each in sessions):
            raise ArgumentError.here("a batch takes only sessions of this model")
        with self._lock:
            added = [self._checked(own, len(each)) for each, own in zip(sessions, tokens, strict=True)]
            for each in sessions:
                each._forget_from(len(each))
            pending = {
                each._cache: each._tokens[each._cache.length :] + x for each, x in zip(sessions, added, strict=True)
            }
            results = self._run(pending, [len(own) if every else 1 for own in added])
            for each, own in zip(sessions, added, strict=True):
                each._tokens += own
        return results if every else [each[0] for each in results]

    def _run(self, pending: dict[Cache, list[int]], wanted: Sequence[int]) -> list[Array]:
        """Return the last `wanted` logits of each. Steps take equally many tokens of all that have any left."""
        decoder, found = self._decoder, {cache: list[Array]() for cache in pending}
        counts = dict(zip(pending, wanted, strict=True))
        while active := [cache for cache, left in pending.items() if left][: None if decoder.batches else 1]:
            count = min(max(1, decoder.most_tokens // len(active)), *(len(pending[cache]) for cache in active))
            kept = [max(0, min(count, counts[cache] - len(pending[cache]) + count)) for cache in active]
            logits = decoder.step(active, np.array([pending[cache][:count] for cache in active]), max(1, *kept))
            for cache, rows, own in zip(active, logits, kept, strict=True):
                found[cache] += [rows[-own:]] if own else []
                del pending[cache][:count]
        return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in found.values()]

    def generate_tokens(
        self,
        tokens: Any,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        session: LanguageSession | None = None,
        speculate: bool = True,
    ) -> Iterator[int]:
        """Yield the token ids that follow a prompt, up to an end-of-sequence token or `max_tokens`.

        Without `max_tokens`, a full context also ends it. With `max_tokens`, running out of context is an error.

        Decoding is greedy unless `temperature`, `top_k` or `top_p` is given. A `session` is rewound to the prefix that
        it shares with the prompt, whose KV cache is reused, and ends up holding the prompt and the result. `speculate`
        turns on speculative decoding by prompt lookup, which never changes the tokens.
        """
        prompt, sampler = self._checked(tokens, 0), generation.Sampler(temperature, top_k, top_p, seed)
        if max_tokens is not None and not (isinstance(max_tokens, numbers.Integral) and max_tokens >= 0):
            raise ArgumentError.here(f"max_tokens is {max_tokens!r:.80}", "Give a whole number, or None.")
        if session is not None and not (isinstance(session, LanguageSession) and session._owner is self):
            raise ArgumentError.here("session is not a session of this model")
        limits = generation.Limits(max_tokens, self.context, frozenset(self._description.ends))
        own = self.session() if session is None else session
        return generation.continued(own, prompt, sampler, limits, speculates=speculate and self._decoder.rewinds)

    def generate(
        self, prompt: Any, max_tokens: int | None = None, *, stop: Any = (), chat: bool | None = None, **options: Any
    ) -> Iterator[str]:
        """Yield the text that follows a prompt, in pieces, up to any of the strings in `stop`.

        The prompt is a string, a list of messages or a list of tokens. If the model has a chat template, a string is
        the user's message, unless `chat` is False. The `options` are those of `generate_tokens`.
        """
        tokenizer, stops = self.tokenizer, generation.checked_stops(stop)
        tokens = self._checked(tokenizer.prompt(prompt, chat), 0)
        return generation.until(tokenizer.stream(tokens, self.generate_tokens(tokens, max_tokens, **options)), stops)


class LanguageSession:
    """A sequence of tokens with its KV cache. A call that fails leaves it unchanged."""

    def __init__(self, owner: LanguageModel, tokens: list[int], cache: Cache) -> None:
        # The cache may lag behind the tokens, or hold more after a failure. The next step sees to both.
        self._owner, self._tokens, self._cache = owner, tokens, cache

    @property
    def tokens(self) -> list[int]:
        """A copy of the tokens so far."""
        return list(self._tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def feed(self, tokens: Any, *, every: bool = False) -> Array:
        """Append tokens, and return the logits after the last. With `every`, return a row for each token."""
        return self._owner.feed([self], [tokens], every=every)[0]

    def _forget_from(self, length: int) -> None:
        if self._cache.length > length:
            self._owner._decoder.shorten(self._cache, length)
        del self._tokens[length:]

    def rewind(self, length: int) -> None:
        """Keep the first `length` tokens. A negative length counts from the end."""
        with self._owner._lock:
            if not isinstance(length, numbers.Integral) or not -len(self) <= length <= len(self):
                raise ArgumentError.here(f"a session of {len(self)} tokens cannot be rewound to {length!r:.80}")
            self._forget_from(int(length) + len(self) * (length < 0))

    def fork(self) -> LanguageSession:
        """Return an independent copy of the session, with the same tokens and a copy of the cache."""
        with self._owner._lock:
            return LanguageSession(self._owner, self.tokens, self._owner._decoder.copy(self._cache))

    def _become(self, tokens: Sequence[int]) -> None:
        """Hold other tokens, and keep the cache of those that begin both."""
        with self._owner._lock:
            self._forget_from(sum(itertools.takewhile(bool, map(operator.eq, self._tokens, tokens))))
            self._tokens[:] = tokens
