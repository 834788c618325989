"""The two ways in which a compiled step keeps the KV caches of its sessions."""

from __future__ import annotations

import abc
import copy
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime import nd
from tenloom.runtime.model import Array, Model, Session

_FEWEST_TOKENS = 256


@dataclass(eq=False)
class Cache:
    """The KV cache, or the recurrent state, of the first `length` tokens of one session."""

    length: int


_Own = TypeVar("_Own", bound=Cache)


class Decoder(abc.ABC, Generic[_Own]):
    """A step takes up to `most_tokens` for each of several caches, or for one unless it `batches`."""

    most_tokens: int
    batches = False

    def __init__(self, model: Model) -> None:
        self.model = model

    @abc.abstractmethod
    def new(self) -> _Own:
        """Return an empty cache."""

    @abc.abstractmethod
    def copy(self, cache: _Own) -> _Own:
        """Return another cache of the same tokens."""

    @abc.abstractmethod
    def shorten(self, cache: _Own, length: int) -> None:
        """Forget the last tokens. A recurrent state cannot, so it forgets them all."""

    @abc.abstractmethod
    def step(self, caches: Sequence[_Own], tokens: Array, kept: int) -> Array:
        """Append a row of tokens to each cache, and return the logits after the last `kept` of each."""

    @property
    @abc.abstractmethod
    def rewinds(self) -> bool:
        """Whether forgetting a few tokens costs nothing."""


@dataclass(eq=False)
class _Slot(Cache):
    number: int
    recurrent: list[Array]  # Never changed, so that copies can share it.


class PooledDecoder(Decoder[_Slot]):
    """All sessions' keys and values lie in pools of the shape (slot, tensor, head, position, channel).

    A step reads them there, and returns the new rows. Those are written only once it has succeeded.
    """

    def __init__(self, model: Model, *, batches: bool) -> None:
        super().__init__(model)
        specs = {spec.name: spec for spec in model.inputs}

        def empty(prefix: str) -> dict[str, Array]:
            own = (spec for spec in model.inputs if spec.name.startswith(prefix))
            shapes = ((spec, [size if isinstance(size, int) else 0 for size in spec.shape]) for spec in own)
            return {spec.name: np.zeros(shape, dtypes.to_numpy(spec.dtype)) for spec, shape in shapes}

        self._pools, self._recurrent = empty("pool"), empty("recurrent")
        self._slots: weakref.WeakValueDictionary[int, _Slot] = weakref.WeakValueDictionary()
        self.most_tokens, self.batches = 1 if specs["tokens"].shape[1] == 1 else 512, batches

    @property
    def rewinds(self) -> bool:
        return not self._recurrent

    def _initial_state(self) -> list[Array]:
        return [np.zeros(each.shape[1:], each.dtype) for each in self._recurrent.values()]

    def new(self) -> _Slot:
        number = min(set(range(len(self._slots) + 1)) - set(self._slots))
        slot = self._slots[number] = _Slot(0, number, self._initial_state())
        return slot

    def _reserve(self, slots: int, positions: int) -> None:
        """Grow the pools by doubling. The system backs only the pages that are written."""
        for name, old in self._pools.items():
            own, count, heads, room, channels = old.shape
            if slots > own or positions > room:
                own = max(slots, 2 * own) if slots > own else own
                room = max(2 * positions, _FEWEST_TOKENS) if positions > room else room
                new = np.asarray(nd.empty((own, count, heads, room, channels), old.dtype))
                for slot in (slot for slot in list(self._slots.values()) if slot.length):
                    new[slot.number, :, :, : slot.length] = old[slot.number, :, :, : slot.length]
                self._pools[name] = new

    def copy(self, cache: _Slot) -> _Slot:
        slot = self.new()
        self._reserve(max(slot.number, cache.number) + 1, cache.length)
        for pool in self._pools.values():
            pool[slot.number, :, :, : cache.length] = pool[cache.number, :, :, : cache.length]
        slot.length, slot.recurrent = cache.length, cache.recurrent
        return slot

    def shorten(self, cache: _Slot, length: int) -> None:
        cache.length, cache.recurrent = length * self.rewinds, self._initial_state()

    def step(self, caches: Sequence[_Slot], tokens: Array, kept: int) -> Array:
        count = tokens.shape[1]
        numbers, starts = np.array([(each.number, each.length) for each in caches], "int32").T.copy()
        self._reserve(int(numbers.max()) + 1, end := int(starts.max()) + count)
        inputs = {"tokens": tokens, "starts": starts, "slots": numbers, "kept": np.arange(count - kept, count)}
        inputs |= {"positions": np.empty(end, "bool"), **self._pools}
        inputs |= {name: np.stack([each.recurrent[at] for each in caches]) for at, name in enumerate(self._recurrent)}
        logits, *results = self.model.run(inputs)
        for row, cache in enumerate(caches):
            for pool, rows in zip(self._pools.values(), results, strict=False):
                pool[cache.number, :, :, cache.length : cache.length + count] = rows[row]
            cache.length, cache.recurrent = cache.length + count, [each[row] for each in results[len(self._pools) :]]
        return np.asarray(logits)


@dataclass(eq=False)
class _Stream(Cache):
    session: Session


class StatefulDecoder(Decoder[_Stream]):
    """The model keeps each cache as the state of a session, as it does an ONNX decoder's past and present."""

    most_tokens = 256  # It computes the logits of them all.

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        names = [spec.name for spec in model.outputs]
        self._logits = names.index("logits") if "logits" in names else 0

    @property
    def rewinds(self) -> bool:
        return bool(self.model._states) and all(spec.axis is not None for spec in self.model._states)

    def new(self) -> _Stream:
        return _Stream(0, self.model.session())

    def copy(self, cache: _Stream) -> _Stream:
        twin = copy.copy(cache)
        twin.session = self.model.session(cache.session.state)
        return twin

    def shorten(self, cache: _Stream, length: int) -> None:
        if length and cache.session._shorten(cache.length, length):
            cache.length = length
        else:
            cache.length, cache.session = 0, self.model.session()

    def step(self, caches: Sequence[_Stream], tokens: Array, kept: int) -> Array:
        (cache,), inputs = caches, dict[str, Any]()
        end = cache.length + tokens.shape[1]
        known = {"attention_mask": np.ones((1, end)), "position_ids": np.arange(cache.length, end)[None]}
        for spec in self.model.inputs:
            inputs[spec.name] = known.get(spec.name, tokens).astype(spec.dtype)
        # Should this be interrupted, nothing tells whether the state has advanced.
        session, cache.length, cache.session = cache.session, 0, self.model.session()
        logits = session.run(inputs)[self._logits]
        cache.length, cache.session = end, session
        return np.asarray(logits[:, -kept:], "float32")
