"""What compiling with `max_error=` chose and measured. A saved model keeps it."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tenloom.base.text import counted

NOTE = "error_report"


@dataclass(frozen=True)
class LayerChoice:
    """A layer's arithmetic, the error that it alone is estimated to cause, and its speed over float32's, if timed."""

    name: str
    arithmetic: str
    error: float
    gain: float | None


@dataclass(frozen=True)
class ErrorReport:
    """`errors` has each output's worst error on the `held_out` samples, which are among the `samples`.

    The times are None for a target that does not run where it is compiled. For a microcontroller, `in_float32` names
    every operator that still computes in floats, apart from the conversions to and from int8.
    """

    max_error: float
    errors: dict[str, float]
    samples: int
    held_out: tuple[int, ...]
    seconds: float | None
    float32_seconds: float | None
    layers: tuple[LayerChoice, ...]
    in_float32: tuple[str, ...] = ()

    @property
    def error(self) -> float:
        """The worst error of any output on any sample that was held out."""
        return max(self.errors.values(), default=0.0)

    @property
    def gain(self) -> float | None:
        """How many times as fast as float32 the model is."""
        return self.float32_seconds / self.seconds if self.seconds and self.float32_seconds else None

    @property
    def summary(self) -> str:
        """The choices, the error and the gain, without the lists of layers."""
        counts = collections.Counter(each.arithmetic for each in self.layers)
        listed = ", ".join(f"{count} in {name}" for name, count in counts.most_common())
        lines = [
            f"Layers: {listed or 'no product or convolution of float32'}.",
            f"Error: {self.error:.1e} on {len(self.held_out)} held-out of {self.samples} samples, "
            f"within {self.max_error:g}.",
        ]
        if self.seconds and self.float32_seconds:
            times = f"{self.seconds * 1e3:.3g} ms, against {self.float32_seconds * 1e3:.3g} ms in float32"
            lines.append(f"Gain: {self.gain:.2f} times ({times}).")
        else:
            lines.append("Gain: not measured, since the target is not this machine.")
        if self.in_float32:
            lines.append(f"Still in float32: {counted(len(self.in_float32), 'place')}.")
        return "\n".join(lines)

    def __str__(self) -> str:
        rows = [("Layer", "Arithmetic", "Error", "Gain")]
        rows += [
            (x.name, x.arithmetic, f"{x.error:.1e}" if x.error else "", f"{x.gain:.2f}" if x.gain else "")
            for x in self.layers
        ]
        width = max(len(row[0]) for row in rows)
        table = [f"{name:{width}}  {kind:10}  {error:>7}  {gain:>5}".rstrip() for name, kind, error, gain in rows]
        return "\n".join([*(table if self.layers else ()), self.summary, *(f"  {each}" for each in self.in_float32)])

    def as_notes(self) -> dict[str, Any]:
        """Return what a model stores of it, which is JSON."""
        return {NOTE: asdict(self)}

    @staticmethod
    def from_notes(notes: Mapping[str, Any]) -> ErrorReport | None:
        """Read what `as_notes` gave, if it is there."""
        if not (stored := notes.get(NOTE)):
            return None
        lists = {name: tuple(stored[name]) for name in ("held_out", "in_float32")}
        return ErrorReport(**{**stored, **lists, "layers": tuple(LayerChoice(**each) for each in stored["layers"])})
