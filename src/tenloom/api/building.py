"""Builds a graph for a target, or for several CPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.base.errors import TargetError
from tenloom.model.compiler import fleet_of
from tenloom.relay.expr import Function
from tenloom.runtime import fleet
from tenloom.runtime.model import Model
from tenloom.search.models import tuned
from tenloom.target.target import Target, resolve


def targets_of(target: Any) -> list[Target]:
    """Return the one target that an argument names, or the distinct CPUs of a list."""
    if not isinstance(target, list | tuple):
        return [resolve(target)]
    targets = [Target(each) for each in target]
    if not targets:
        raise TargetError.here("the list of targets is empty", 'Give targets such as "llvm -mcpu=haswell".')
    for each in targets if len(targets) > 1 else ():
        if each.kind.name != "llvm":
            raise TargetError.here(f"a list of targets takes only CPUs, not {each.kind.name}", "Compile for it apart.")
    return list({each.machine: each for each in targets}.values()) if len(targets) > 1 else targets


def best_target(targets: Sequence[Target]) -> Target:
    """Return the one of some targets whose build would run here."""
    return targets[fleet.best_of([(each.machine, each.machine.cpu) for each in targets]) if len(targets) > 1 else 0]


def build_graph(function: Function, target: Any, records: Any) -> Model:
    """Return a function's model, whose kernels take their schedules from the tuning `records` where those have any."""
    target, *others = targets = targets_of(target)
    if others:
        return Model(*fleet.chosen(fleet_of(tuned(function, each.machine, each.model, records) for each in targets)))
    compilation = tuned(function, target.machine, target.model, records)
    if target.machine.is_plain_c:
        from tenloom.micro.model import CModel  # Slow to import, and rarely needed.

        return CModel(function, compilation)
    return Model(compilation.program())
