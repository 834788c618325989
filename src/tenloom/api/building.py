"""Builds a graph for a target."""

from __future__ import annotations

from typing import Any

from tenloom.relay.expr import Function
from tenloom.runtime.model import Model
from tenloom.search.models import tuned
from tenloom.target.target import resolve


def build_graph(function: Function, target: Any, records: Any) -> Model:
    """Return a function's model, whose kernels take their schedules from the tuning `records` where those have any."""
    target = resolve(target)
    compilation = tuned(function, target.machine, target.model, records)
    if target.machine.is_plain_c:
        from tenloom.micro.model import CModel  # Slow to import, and rarely needed.

        return CModel(function, compilation)
    return Model(compilation.program())
