"""From a model's file to a compiled model."""

from collections.abc import Mapping
from typing import Any

from tenloom import relay
from tenloom.frontend.sources import to_function
from tenloom.runtime.model import Model, load

__all__ = ["compile", "load"]


def compile(
    model: Any,
    shapes: Mapping[str, Any] | None = None,
    target: Any = "llvm",
    *,
    values: Mapping[str, Any] | None = None,
) -> Model:
    """Compile a model."""
    return relay.build(to_function(model, shapes, values), target)
