"""The state behind a model's random operators: a counter of runs, which keys a stream for each operator."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenloom import relay
from tenloom.frontend.folding import InnerVar
from tenloom.frontend.sizes import Sizes

# One starts at zero, for streams that have a seed. The other starts at random.
_RUNS, _ENTROPY = "random.runs", "random.entropy"


class Randomness:
    """`counters` are further inputs of the model, each of which is state."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._streams = sizes, 0
        # Made now, so that they are older than any branch or loop that reads them.
        self._spare = {name: InnerVar(name, relay.TensorType((1, 1), "uint64")) for name in (_RUNS, _ENTROPY)}
        self.counters: dict[str, relay.Var] = {}

    def stream(self, own_seed: float | None) -> tuple[relay.Var, tuple[Any, ...]]:
        """Return the counter and the key of an operator's numbers, which differ on each trip of the loops around it."""
        seed = self._sizes.options.seed
        name = _ENTROPY if seed is None and own_seed is None else _RUNS
        counter = self.counters.setdefault(name, self._spare[name])
        self._streams += 1
        # Operators with one seed of their own give the same numbers, as in other runtimes.
        own = (0, self._streams) if own_seed is None else (1, int(np.float32(own_seed).view(np.uint32)))
        return counter, (seed or 0, *own, *self._sizes.counters)

    @property
    def next_counters(self) -> dict[str, relay.Expr]:
        """The further outputs."""
        return {f"{name}.next": counter + relay.const(1, "uint64") for name, counter in self.counters.items()}

    @property
    def attrs(self) -> dict[str, Any]:
        """What the function must say of them."""
        pairs = dict(zip(self.counters, self.next_counters, strict=True))
        state: dict[str, Any] = {"state": pairs, "hidden_state": tuple(pairs)} if pairs else {}
        return state | ({"entropy": _ENTROPY} if _ENTROPY in self.counters else {})
