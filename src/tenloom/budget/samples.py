"""The arguments `max_error=` and `samples=`, and what each sample is used for."""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base.errors import ArgumentError, BoundsError, ShapeError
from tenloom.runtime.model import Array, Model

_GIVE = "Give a list of real inputs, each a dictionary of arrays by name, as `run` takes."
_FEWEST = 2
# Of the samples, one in so many is held out, and as many choose among builds.
_SHARE = 4


class Budget(NamedTuple):
    """What the caller gave."""

    max_error: float
    samples: Sequence[Any]

    @staticmethod
    def checked(max_error: Any, samples: Any, **others: Any) -> Budget | None:
        """Return the budget that some arguments state, if any. The `others` are those that it would override."""
        if max_error is None:
            if samples is not None:
                raise ArgumentError.here("samples= is given without max_error=", "Give both, or neither.")
            return None
        if isinstance(max_error, bool) or not isinstance(max_error, numbers.Real) or not 0 < float(max_error) < 1:
            raise ArgumentError.here(f"max_error is {max_error!r:.80}", "Give a relative error between 0 and 1.")
        for name in (name for name, value in others.items() if value is not None):
            raise ArgumentError.here(f"max_error= chooses each layer's arithmetic, so {name}= cannot", "Leave one out.")
        if samples is None:
            raise ArgumentError.here("max_error= needs samples=", _GIVE)
        if isinstance(samples, Mapping | str | bytes) or hasattr(samples, "shape") or not isinstance(samples, Iterable):
            raise ArgumentError.here(f"samples is a {type(samples).__name__}", _GIVE)
        _require_enough(len(listed := list(samples)), "")
        return Budget(float(max_error), listed)


def _require_enough(count: int, kind: str) -> None:
    if count < _FEWEST:
        what = f"max_error= needs at least {_FEWEST} {kind}samples, and has {count}"
        raise ArgumentError.here(what, "Some calibrate, and the others verify. Give 16 or more if you can.")


def _numbered(error: Exception, position: int) -> Exception:
    error.args = (f"samples[{position}]: {error}",)
    return error


def _inputs(model: Model, sample: Any) -> dict[str, Array]:
    names = [spec.name for spec in model.inputs]
    if not isinstance(sample, Mapping):
        given = list(sample) if isinstance(sample, list | tuple) else [sample]
        if len(given) != len(names):
            raise model._refuse(f"it has {len(given)} values for {len(names)} inputs")
        sample = dict(zip(names, given, strict=True))
    return dict(zip(names, model._arrays(sample), strict=True))


def _digest(inputs: Mapping[str, Array]) -> tuple[Any, ...]:
    return tuple((array.shape, hashlib.sha256(array.tobytes()).digest()) for array in inputs.values())


class Samples:
    """Inputs of a model, in three sets: `calibration` sets scales, `validation` compares builds, `held_out` verifies.

    Those of a model with state are the steps of one stream, which is always run from its start.
    """

    def __init__(self, model: Model, given: Sequence[Any]) -> None:
        self.inputs: list[dict[str, Array]] = []
        for position, sample in enumerate(given):
            try:
                self.inputs.append(_inputs(model, sample))
            except ArgumentError as error:
                raise _numbered(error, position) from None
        self._is_stream, order = bool(model.states), list(range(len(given)))
        if not self._is_stream:
            # A repeated sample would verify what it calibrated. Shuffling mixes samples that come sorted by kind.
            order = sorted({_digest(self.inputs[at]): at for at in reversed(order)}.values())
            order = np.random.default_rng(0).permutation(order).tolist()
        _require_enough(len(order), "different ")
        share = max(1, len(order) // _SHARE)
        known, self.held_out = order[:-share], sorted(order[-share:])
        self.calibration, self.validation = sorted(known[:-share] or known), sorted(known[-share:])

    def run(self, model: Model, which: Sequence[int], **further: Any) -> Iterator[list[Array]]:
        """Yield a model's outputs for some of the samples, in order, with any further inputs."""
        session = model.session()
        for position in range(max(which) + 1) if self._is_stream else which:
            try:
                outputs = session.run(self.inputs[position] | further)
            except (ArgumentError, BoundsError, ShapeError) as error:
                raise _numbered(error, position) from None
            if position in which:
                yield outputs

    @property
    def typical(self) -> dict[str, Array]:
        """The sample of middling size, which builds are timed on."""
        ranked = sorted(self.inputs, key=lambda inputs: sum(array.size for array in inputs.values()))
        return self.inputs[0] if self._is_stream else ranked[len(ranked) // 2]
