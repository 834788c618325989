"""What there is to tune in a model, and how much arithmetic a kernel does."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tenloom.auto.choices import Choice, Choices
from tenloom.base.context import PassContext
from tenloom.ir.expr import Load, constant_value
from tenloom.ir.visit import subexpressions
from tenloom.search.tasks import Task
from tenloom.target.target import Target
from tenloom.te.tensor import ComputeOp, Operation, post_order

_FREE = ("cast", "if_then_else", "select")


def at_level(opt_level: int, disabled_pass: Iterable[str] | None = None, **config: Any) -> PassContext:
    """Return the current `PassContext`, at another level."""
    now = PassContext.current()
    disabled = [*now.disabled_pass, *(disabled_pass or ())]
    return PassContext(opt_level, now.required_pass, disabled, config={**now.config, **config})


def model_tasks(mod: Any, params: Mapping[str, Any] | None, target: Target) -> list[Task]:
    """Return a task for each distinct kernel that `relay.build` makes in the current `PassContext`."""
    from tenloom.classic.tvm.relay.build_module import _with_plain_inputs, bind_params_by_name
    from tenloom.relay.functions import main_function
    from tenloom.search.models import tasks_of

    function = _with_plain_inputs(bind_params_by_name(main_function(mod), params))
    return tasks_of(function, target.machine)


def kernel_name(task: Task) -> str:
    """Return the name of a model's kernel, without its type."""
    return task.name.partition(" ")[0]


def default_choices(task: Task) -> Mapping[str, Choice]:
    """Return the decisions that make a task's default program."""
    task.space.program(choices := Choices())
    return choices.made


def count_flop(outputs: Iterable[Operation]) -> int | None:
    """Count the operations on data, a multiply-add as two. There is no count if a size is symbolic."""
    total = 0
    for op in post_order(outputs):
        if isinstance(op, ComputeOp) and "FLOP" in op.attrs:
            total += int(getattr(op.attrs["FLOP"], "value", op.attrs["FLOP"]))
        elif isinstance(op, ComputeOp):
            formula = op.formula
            extents = [constant_value(span.extent) for span in op._ranges().values()]
            if None in extents:
                return None
            parts = [each for each in subexpressions(*formula.values) if each.reads and not each.is_index]
            count = sum(not isinstance(each, Load) and each.op not in _FREE for each in parts)
            total += math.prod(each or 0 for each in extents) * (count + (formula.combiner is not None))
    return total
