"""Hands a model's kernels their tuned schedules, and lists what there is to tune in it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from tenloom.ir.expr import constant_value
from tenloom.model.compiler import Compilation
from tenloom.model.kernels import Kernel, Tuned
from tenloom.relay.expr import Constant, Function
from tenloom.search.automatic import AutomaticSpace
from tenloom.search.library import Records
from tenloom.search.tasks import Task
from tenloom.target.machine import Machine


def space_of(kernel: Kernel, model: str) -> AutomaticSpace:
    """Return a kernel's schedules. `model` is the target's label."""
    own = kernel.definition
    with own.context:
        return AutomaticSpace(own.args, own.machine, model, own.constants)


def tuned(function: Function, machine: Machine, model: str = "unknown", records: Any = None) -> Compilation:
    """Begin to compile a graph with some records, which default to the entered ones."""
    records, compilation = Records._given_or_entered(records), Compilation(function, machine)
    for kernel in compilation.kernels if records is not None else ():
        space = space_of(kernel, model)
        if (record := space.choose(records, kernel.title)) is not None:
            kernel.tuned = Tuned(functools.partial(space.schedule, record), record.trace, record.origin)
    return compilation


def tasks_of(
    function: Function, machine: Machine, model: str = "unknown", sizes: Mapping[Any, Any] | None = None
) -> list[Task]:
    """Return a task for each distinct workload of a graph, with how many times a run calls it."""
    compilation = Compilation(function, machine)
    sources = {value.storage.source for call in compilation.host.calls for value in call.inputs}
    weights = sum(each._array.nbytes for each in sources if isinstance(each, Constant))
    spaces, tasks = [space_of(kernel, model) for kernel in compilation.kernels], dict[str, Task]()
    typical = dict(sizes or {})
    for loop in compilation.host.loops():  # A kernel that takes a loop's counter is timed at the middle trip.
        if loop.counter.name not in typical:
            typical.setdefault(loop.counter, 0 if loop.trips is None else (constant_value(loop.trips) or 0) // 2)
    for number, repeats in zip(compilation.kernel_of, compilation.host.repeats(), strict=True):
        title = compilation.kernels[number].title
        task = Task.automatic(title, spaces[number], sizes=typical, calls=0, weight_bytes=weights)
        tasks.setdefault(spaces[number].workload.key, task).calls += repeats
    return list(tasks.values())
