"""What `torch.compile` was asked for, and how the backend says what it leaves to PyTorch."""

from __future__ import annotations

import contextvars
import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tenloom.base.errors import ArgumentError, TargetError
from tenloom.base.precision import Precision
from tenloom.dynamo.gpus import target_for
from tenloom.frontend.errors import UnsupportedError
from tenloom.search.library import Records
from tenloom.target.target import resolve

_OPTIONS = ("fallback", "precision", "records", "target", "weights")
# PyTorch's newer setting for CPUs, in the words of the older one.
_LEVELS = {"tf32": "high", "bf16": "medium"}

# What has been named in a warning.
reported: set[str] = set()


def _level_of_torch() -> str:
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # It refuses once the newer settings contradict it.
        return _LEVELS.get(torch.backends.mkldnn.matmul.fp32_precision, "highest")


class Settings:
    """The options. What is compiled later sees the `with` blocks that were entered while the graph was traced."""

    def __init__(self, options: Mapping[str, Any] | None, mode: str | None) -> None:
        options, known = options or {}, f"Its options are {', '.join(_OPTIONS)}."
        if mode is not None:
            raise ArgumentError.here(f"the backend tenloom has no mode {mode!r}", known)
        for name in (name for name in options if name not in _OPTIONS):
            raise ArgumentError.here(f"the backend tenloom has no option {name!r}", known)
        self._falls_back = options.get("fallback", True)
        if not isinstance(self._falls_back, bool):
            raise ArgumentError.here(f"the option fallback is {self._falls_back!r:.80}", "Give True or False.")
        self.target = resolve(options.get("target"))
        self._has_target = options.get("target") is not None
        self.gpu: torch.device | None = None  # Where the graph's tensors are, unless that is the CPU.
        self.records = Records._given_or_entered(options.get("records"))
        self.context = contextvars.copy_context()
        self._level: str | None = options.get("precision")
        self.precision = Precision.checked(self._level, options.get("weights"))._replace(level=self.level())

    def choose_device(self, gpus: Sequence[torch.device]) -> dict[str, str]:
        """Settle the target for a graph with tensors on some GPUs, or on none. Return why it has none, if so."""
        kind, subject = self.target.kind.name, "graphs with tensors on cuda"
        if kind != "llvm" and not (gpus and kind == "cuda"):
            where = "cuda" if gpus else "this CPU"
            remedy = f"Give {'a cuda' if gpus else 'an llvm'} target, or none."
            raise ArgumentError.here(
                f"the backend tenloom runs on {where}, where the tensors are, not on {self.target}", remedy
            )
        if not gpus:
            return {}
        if len(gpus) > 1:
            return {"graphs with tensors on several GPUs": "a graph is compiled for one device"}
        if self._has_target and kind == "llvm":
            return {subject: "the option target names a CPU"}
        if self.precision.weights is not None:
            return {subject: "the option weights is for the CPU"}
        try:
            found = target_for(gpus[0])
        except TargetError as error:
            return {subject: " ".join(str(error).split())}
        self.gpu, self.target = gpus[0], self.target if kind == "cuda" else found
        return {}

    def level(self) -> str:
        """Return the level of precision that a call must have now."""
        return self._level or _level_of_torch()

    def at(self, level: str) -> Settings:
        """Return the settings that compile at another level."""
        other = copy.copy(self)
        other.precision = self.precision._replace(level=level)
        return other

    def fall_back(self, reasons: Mapping[str, str]) -> None:
        """Say that some things will run in PyTorch, given why for each, or refuse if they may not."""
        if reasons and not self._falls_back:
            details = (f"{name}: {why}" for name, why in reasons.items())
            raise UnsupportedError.here("Tenloom cannot compile all of this graph, and fallback is off", *details)
        if fresh := [f"{name} ({why})" for name, why in reasons.items() if name not in reported]:
            reported.update(reasons)
            warnings.warn(f"Tenloom leaves to PyTorch: {'; '.join(fresh)}.", stacklevel=1)
