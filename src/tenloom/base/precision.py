"""What a caller allows in the place of float32 arithmetic and of the weights as they are stored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tenloom.base.errors import ArgumentError

LEVELS = ("highest", "high", "medium")
WEIGHTS = ("float32", "int8", "int4")


class Precision(NamedTuple):
    """`layers` gives some of a model's layers, by name, a level of their own. An error budget chooses those."""

    level: str = "highest"
    weights: str | None = None
    layers: Mapping[str, str] | None = None

    @staticmethod
    def checked(level: Any = None, weights: Any = None) -> "Precision":
        """Return the precision that the arguments `precision=` and `weights=` name."""
        for name, value, known in (("precision", level, LEVELS), ("weights", weights, WEIGHTS)):
            if value is not None and not (isinstance(value, str) and value in known):
                raise ArgumentError.here(f"{name} is {value!r:.80}", f"Give one of: {', '.join(map(repr, known))}.")
        return Precision(level or "highest", weights)

    def of_layer(self, name: str) -> str:
        """Return a layer's level."""
        return (self.layers or {}).get(name, self.level)

    def as_notes(self) -> dict[str, Any]:
        """Return what a saved model stores of it, which for the default is nothing."""
        stored = {"level": self.level, "weights": self.weights, "layers": dict(self.layers or {}) or None}
        return {} if self == FULL_PRECISION else {"precision": stored}

    @staticmethod
    def from_notes(notes: Mapping[str, Any]) -> "Precision":
        """Read what `as_notes` gave."""
        stored = notes.get("precision", {})
        return Precision(stored.get("level", "highest"), stored.get("weights"), stored.get("layers"))


FULL_PRECISION = Precision()
