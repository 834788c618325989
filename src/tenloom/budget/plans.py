"""Orders the mixed-precision plans, which give each layer an arithmetic, from the fastest to all float32."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tenloom.runtime.model import Array

FLOAT32, INT8 = "float32", "int8"
# Timings are no finer than this, so narrower arithmetic must gain more.
LEAST_GAIN = 1.03


class Option(NamedTuple):
    """A layer's time in one arithmetic, and the squared error that this adds to each output."""

    arithmetic: str
    time: float
    variances: Array


class Plan(NamedTuple):
    """An option for each layer. Roundings are independent, so their squared errors add up."""

    options: Mapping[str, Option]

    @property
    def variances(self) -> Array:
        """The estimated squared error of each output."""
        return np.atleast_1d(sum((each.variances for each in self.options.values()), np.zeros(())))

    @property
    def error(self) -> float:
        """The estimated error of the worst output."""
        return float(np.sqrt(self.variances.max()))

    def named(self, arithmetic: str) -> list[str]:
        """Return the layers that have one arithmetic."""
        return [name for name, each in self.options.items() if each.arithmetic == arithmetic]


def worthwhile(options: Sequence[Option]) -> list[Option]:
    """Return those of a layer's options, given from the widest, that are faster than all before them."""
    kept = [options[0]]
    for each in options[1:]:
        kept += [each] if each.time * LEAST_GAIN < kept[-1].time else []
    return kept


def plans_for(options: Mapping[str, Sequence[Option]]) -> list[Plan]:
    """Return plans that end in float32. Each widens the one layer that removes most error for the time that it adds."""
    left = {name: worthwhile(each) for name, each in options.items()}
    plans = [Plan({name: each[-1] for name, each in left.items()})]
    while steps := [(name, at) for name, each in left.items() for at in range(len(each) - 1)]:
        worst = int(plans[-1].variances.argmax())

        def merit(step: tuple[str, int], output: int = worst) -> float:
            new, old = left[step[0]][step[1]], left[step[0]][-1]
            return float(old.variances[output] - new.variances[output]) / (new.time - old.time)

        name, at = max(steps, key=merit)
        del left[name][at + 1 :]
        plans.append(Plan({**plans[-1].options, name: left[name][-1]}))
    return plans
