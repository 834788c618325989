"""The base of the stage primitives: the stage's plan, and checks of arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr, IntImm
from tenloom.te.axis import IterVar
from tenloom.te.extern import ExternOp
from tenloom.te.plan import Fuse, Split, first_plan, root_axes
from tenloom.te.primitive import Refusal
from tenloom.te.scan import ScanOp
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule


def listed(value: Any) -> list[Any]:
    """Return the things given, whether as one or as several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def names(axes: Sequence[IterVar]) -> str:
    """List axes for a message."""
    return ", ".join(axis.name for axis in axes) or "none"


def positive_size(value: Any, role: str) -> Expr:
    """Convert a factor or a distance."""
    size = ops.convert(value) if ops.is_scalar(value) else None
    if size is None or size.dtype not in dtypes.INTEGERS or size.reads:
        raise Refusal(f"The {role} must be an integer or a symbolic size.")
    if isinstance(size, IntImm) and size.value < 1:
        raise Refusal(f"The {role} is {size}.", "It must be at least 1.")
    return ops.as_index(ops.convert_index(size, role))


class StageBase:
    """A stage's state."""

    def __init__(self, op: Operation, schedule: Schedule, is_output: bool = False) -> None:
        self.origin_op, self.is_output = op, is_output
        self._plan = first_plan(op)
        self._schedule = schedule

    @property
    def op(self) -> Any:
        """The operation as it now stands. Caching and `rfactor` replace it."""
        return self._plan.op

    @property
    def name(self) -> str:
        """The operation's name."""
        return self.origin_op.name

    @property
    def scope(self) -> str:
        """The storage scope, or an empty string if none was set."""
        return self._plan.scope

    @property
    def leaf_iter_vars(self) -> list[IterVar]:
        """The loops, outermost first."""
        return list(self._plan.leaves)

    @property
    def relations(self) -> list[Split | Fuse]:
        """The splits and fusions, in the order they were made."""
        return list(self._plan.relations)

    @property
    def all_iter_vars(self) -> list[IterVar]:
        """The root axes, and every axis made from them."""
        made = [(r.outer, r.inner) if isinstance(r, Split) else (r.fused,) for r in self._plan.relations]
        threads = [leaf for leaf in self._plan.leaves if leaf.thread_tag]
        return [*threads, *root_axes(self._plan.op), *(axis for axes in made for axis in axes)]

    def __repr__(self) -> str:
        return f"stage({self.name}: {names(self._plan.leaves)})"

    def _compute(self) -> ComputeOp:
        op = self._plan.op
        if isinstance(op, ComputeOp):
            return op
        if isinstance(op, PlaceholderOp):
            raise Refusal(f"{self.name} is an input, so it has no loops.", "To stage a copy of it, use cache_read.")
        if isinstance(op, ScanOp):
            raise Refusal(f"{self.name} is a scan.", "Apply this to its init or its update.")
        if isinstance(op, ExternOp):
            raise Refusal(f"{self.name} is an extern, whose loops are its own.")
        raise Refusal(f"{self.name} is a group, which can only be placed.", "Use compute_at or compute_root.")

    def _has_loops(self) -> None:
        if not isinstance(self._plan.op, ScanOp):
            self._compute()

    def _has_storage(self) -> None:
        if not isinstance(self._plan.op, ExternOp):
            self._has_loops()

    def _position(self, axis: Any) -> int:
        self._has_loops()
        for position, leaf in enumerate(self._plan.leaves):
            if leaf is axis:
                return position
        loops = f"The loops of {self.name} are now: {names(self._plan.leaves)}."
        if not isinstance(axis, IterVar):
            raise Refusal(f"{axis!r} is not an axis.", loops)
        if any(axis is known for known in self.all_iter_vars):
            raise Refusal(f"{axis.name} has already been split or fused.", loops)
        raise Refusal(f"{axis.name} is an axis of another stage.", loops, "Take axes from s[tensor].op.")
