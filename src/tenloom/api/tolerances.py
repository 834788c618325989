"""How far a model's outputs may be from the reference's, by its dtypes and its precision."""

from collections.abc import Iterable
from typing import NamedTuple

from tenloom.base.precision import Precision


class Allowance(NamedTuple):
    """A `tolerance` in relative norm, and the shares by which narrow arithmetic rounds the data and the weights."""

    tolerance: float
    data: float = 0.0
    weights: float = 0.0
    counts_integers: bool = False  # Whether integers are judged by the share of them that differ.

    @property
    def is_narrow(self) -> bool:
        """Whether an element's error goes by the size of its neighbours, and not only by its own."""
        return bool(self.data or self.weights)


USUAL = Allowance(1e-4)
# By the dtype that a model takes or gives, and by the level of its precision.
_OF_DTYPES = {"bfloat16": Allowance(5e-2), "float16": Allowance(1e-2)}
_OF_LEVELS = {"high": Allowance(2e-3, 2.0**-11, 2.0**-11), "medium": Allowance(3e-2, 2.0**-8, 2.0**-8)}
# int4 rounds by more than this, but so much slack would excuse any result. Its tolerance covers the rest.
_OF_WEIGHTS = {"int8": Allowance(5e-2, 0, 2.0**-7), "int4": Allowance(0.3, 0, 2.0**-5)}


def allowance_for(dtypes: Iterable[str], precision: Precision) -> Allowance:
    """Return the coarsest that the dtypes of a model's inputs and outputs, or its precision, call for."""
    levels = precision.level, *(precision.layers or {}).values()
    found = [*map(_OF_DTYPES.get, dtypes), *map(_OF_LEVELS.get, levels), _OF_WEIGHTS.get(precision.weights or "")]
    return Allowance(*map(max, zip(USUAL, *filter(None, found), strict=True)))
