"""A stage: the handle through which one operation's loops and placement are chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import user_line
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm
from tenloom.ir.stmt import LoopKind
from tenloom.te.axis import IterVar
from tenloom.te.plan import Attachment, Fuse, Marks, Plan, Prefetch, Split, root_axes
from tenloom.te.primitive import Refusal, Step, primitive
from tenloom.te.tensor import ComputeOp, Operation, Tensor

_SCOPES = ("global", "shared", "local", "warp")
_KIND_PRAGMAS = {"unroll": LoopKind.UNROLLED, "vectorize": LoopKind.VECTORIZED}
_VALUE_PRAGMAS = ("auto_unroll_max_step", "unroll_explicit")
_LANE_OPERATORS = ("add", "mul", "min", "max", "and", "or")


def check_scope(scope: Any) -> str:
    """Return a storage scope, which must be a known one."""
    if scope not in _SCOPES:
        raise Refusal(f"{scope!r} is not a storage scope.", f"The scopes are: {', '.join(_SCOPES)}.")
    return str(scope)


def _names(axes: Sequence[IterVar]) -> str:
    return ", ".join(axis.name for axis in axes) or "none"


def _positive_size(value: Any, role: str) -> Expr:
    size = ops.convert(value) if ops.is_scalar(value) else None
    if size is None or size.dtype not in dtypes.INTEGERS or size.reads:
        raise Refusal(f"The {role} must be an integer or a symbolic size.")
    if isinstance(size, IntImm) and size.value < 1:
        raise Refusal(f"The {role} is {size}.", "It must be at least 1.")
    return ops.convert_index(size, role)


class Stage:
    """How one operation runs. Get one with `schedule[tensor]`."""

    def __init__(self, op: Operation, steps: list[Step], is_output: bool = False) -> None:
        self.origin_op, self.is_output = op, is_output
        self._plan = Plan(op, root_axes(op))
        self._steps = steps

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
        return [*root_axes(self._plan.op), *(axis for axes in made for axis in axes)]

    def __repr__(self) -> str:
        return f"stage({self.name}: {_names(self._plan.leaves)})"

    def _compute(self) -> ComputeOp:
        if not isinstance(self._plan.op, ComputeOp):
            raise Refusal(f"{self.name} is an input, so it has no loops.", "To stage a copy of it, use cache_read.")
        return self._plan.op

    def _position(self, axis: Any) -> int:
        self._compute()
        for position, leaf in enumerate(self._plan.leaves):
            if leaf is axis:
                return position
        loops = f"The loops of {self.name} are now: {_names(self._plan.leaves)}."
        if not isinstance(axis, IterVar):
            raise Refusal(f"{axis!r} is not an axis.", loops)
        if any(axis is known for known in self.all_iter_vars):
            raise Refusal(f"{axis.name} has already been split or fused.", loops)
        raise Refusal(f"{axis.name} is an axis of another stage.", loops, "Take axes from s[tensor].op.")

    def _replacing(self, plan: Plan, old: Sequence[IterVar], new: Sequence[IterVar], how: Split | Fuse) -> Plan:
        for axis in old:
            if axis in plan.marks:
                raise Refusal(
                    f"{axis.name} was marked at {plan.marks[axis].origin}.", "Reshape loops before marking them."
                )
        start = next((at for at, leaf in enumerate(plan.leaves) if old and leaf is old[0]), 0)
        leaves = (*plan.leaves[:start], *new, *plan.leaves[start + len(old) :])
        return replace(plan, leaves=leaves, relations=(*plan.relations, how))

    def _split(self, plan: Plan, parent: IterVar, factor: Any, nparts: Any) -> tuple[Plan, IterVar, IterVar]:
        self._position(parent)
        if (factor is None) == (nparts is None):
            raise Refusal("Give either factor or nparts.")
        factor = None if factor is None else _positive_size(factor, "factor")
        nparts = None if nparts is None else _positive_size(nparts, "number of parts")
        outer, inner = (IterVar(f"{parent.name}.{side}", None, reduces=parent.reduces) for side in ("outer", "inner"))
        return (
            self._replacing(plan, [parent], [outer, inner], Split(parent, outer, inner, factor, nparts)),
            outer,
            inner,
        )

    @primitive
    def split(self, parent: IterVar, factor: Any = None, nparts: Any = None) -> tuple[IterVar, IterVar]:
        """Split a loop into (outer, inner), fixing the inner extent or the outer. It need not divide."""
        self._plan, outer, inner = self._split(self._plan, parent, factor, nparts)
        return outer, inner

    @primitive
    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split two loops and order them as (x_outer, y_outer, x_inner, y_inner)."""
        if x_parent is y_parent:
            raise Refusal("A tile needs two different loops.")
        plan, x_outer, x_inner = self._split(self._plan, x_parent, x_factor, None)
        plan, y_outer, y_inner = self._split(plan, y_parent, y_factor, None)
        order = x_outer, y_outer, x_inner, y_inner
        self._plan = _reordered(plan, order)
        return order

    @primitive
    def fuse(self, *args: IterVar) -> IterVar:
        """Merge neighbouring loops into one. With no loops, add an outermost loop that runs once."""
        self._compute()
        positions = [self._position(axis) for axis in args]
        if len(args) == 1:
            return args[0]
        if len(args) == 2:
            positions.sort()
        if positions != list(range(min(positions, default=0), max(positions, default=-1) + 1)):
            loops = f"The order is now: {_names(self._plan.leaves)}."
            raise Refusal("Only neighbouring loops can be fused, each once.", loops, "Reorder them first.")
        parts = tuple(self._plan.leaves[position] for position in positions)
        if len({part.reduces for part in parts}) > 1:
            raise Refusal("A spatial loop cannot be fused with a reduction loop.", "Use rfactor to make both spatial.")
        name = ".".join([*(part.name for part in parts), "fused"]) if parts else "singleton"
        fused = IterVar(name, None, reduces=any(part.reduces for part in parts))
        self._plan = self._replacing(self._plan, parts, [fused], Fuse(parts, fused))
        return fused

    @primitive
    def reorder(self, *args: IterVar) -> None:
        """Permute the given loops among the positions that they hold."""
        if len({self._position(axis) for axis in args}) < len(args):
            raise Refusal("A loop is named twice.")
        self._plan = _reordered(self._plan, args)

    def _mark(self, axis: IterVar, kind: LoopKind) -> None:
        self._position(axis)
        if axis.reduces and kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED):
            spatial = _names([leaf for leaf in self._plan.leaves if not leaf.reduces])
            raise Refusal(
                f"Every iteration of {axis.name} accumulates into the same element of {self.name}, so they would race.",
                f"Loops that can be {kind.value} here: {spatial}. To spread the reduction, rfactor {axis.name} first.",
            )
        marks = replace(self._plan.marks.get(axis, Marks()), kind=kind, origin=user_line())
        self._plan = replace(self._plan, marks={**self._plan.marks, axis: marks})

    @primitive
    def parallel(self, var: IterVar) -> None:
        """Share a loop's iterations among threads."""
        self._mark(var, LoopKind.PARALLEL)

    @primitive
    def vectorize(self, var: IterVar) -> None:
        """Run a loop's iterations in vector lanes. It may have any extent."""
        self._mark(var, LoopKind.VECTORIZED)

    @primitive
    def unroll(self, var: IterVar) -> None:
        """Repeat a loop's body in the code. Its extent must have a constant bound."""
        self._mark(var, LoopKind.UNROLLED)

    @primitive
    def reduce_in_lanes(self, var: IterVar) -> None:
        """Evaluate the innermost reduction loop in vector lanes, and combine the lanes pairwise."""
        self._position(var)
        combiner = self._compute()._formula.combiner
        if not var.reduces or combiner is None:
            raise Refusal(f"{var.name} is a spatial loop.", "Use vectorize.")
        if combiner.operator not in _LANE_OPERATORS:
            raise Refusal(f"Lanes can be combined with one of: {', '.join(_LANE_OPERATORS)}.", "Use unroll.")
        self._mark(var, LoopKind.LANE_REDUCED)

    @primitive
    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotate a loop: `unroll`, `vectorize`, `auto_unroll_max_step` or `unroll_explicit`."""
        self._position(var)
        if pragma_type in _KIND_PRAGMAS:
            self._mark(var, _KIND_PRAGMAS[pragma_type])
            return
        if pragma_type not in _VALUE_PRAGMAS:
            raise Refusal(f"The pragmas are: {', '.join([*_KIND_PRAGMAS, *_VALUE_PRAGMAS])}.")
        value = ops.convert(pragma_value) if ops.is_scalar(pragma_value) else None
        if not isinstance(value, IntImm):
            raise Refusal(f"{pragma_type} needs a constant integer value.")
        marks = self._plan.marks.get(var, Marks(origin=user_line()))
        marks = replace(marks, pragmas={**marks.pragmas, pragma_type: value.value})
        self._plan = replace(self._plan, marks={**self._plan.marks, var: marks})

    @primitive
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, inside a loop of `parent`, just the region that one iteration of it needs."""
        self._compute()
        if not isinstance(parent, Stage) or parent._steps is not self._steps:
            raise Refusal("The first argument must be a stage of this schedule.", "Write s[tensor].")
        if parent is self:
            raise Refusal("A stage cannot be computed inside itself.")
        parent._position(scope)
        self._plan = replace(self._plan, attachment=Attachment(parent, scope, user_line()), inlined=False)

    @primitive
    def compute_inline(self) -> None:
        """Substitute this stage's expression wherever it is read."""
        if self._compute()._formula.combiner is not None:
            raise Refusal(f"{self.name} is a reduction, which needs loops of its own.", "Use compute_at.")
        if self.is_output:
            raise Refusal(f"{self.name} is an output, so it has to be stored.")
        self._plan = replace(self._plan, attachment=None, inlined=True)

    @primitive
    def compute_root(self) -> None:
        """Compute this stage on its own, before those that read it."""
        self._compute()
        self._plan = replace(self._plan, attachment=None, inlined=False)

    @primitive
    def set_scope(self, scope: str) -> None:
        """Choose the kind of memory that holds this stage's result."""
        self._compute()
        self._plan = replace(self._plan, scope=check_scope(scope))

    @primitive
    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """In each iteration of a loop, prefetch what it will read of `tensor` `offset` iterations later.

        `offset` may instead be a position in `tensor`, as a list of expressions of this stage's axes.
        Then what is prefetched is all that this position covers during the current iteration.
        """
        self._position(var)
        if not isinstance(tensor, Tensor):
            raise Refusal(f"{tensor!r} is not a tensor.")
        if isinstance(offset, list | tuple):
            request = Prefetch(tensor, var, ZERO, tensor(*offset).args, user_line())
        else:
            request = Prefetch(tensor, var, _positive_size(offset, "offset"), None, user_line())
        self._plan = replace(self._plan, prefetches=(*self._plan.prefetches, request))

    @primitive
    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pad this stage's storage so that `stride % factor == offset` along one of its op's axes."""
        axes = self._compute().axis
        dimension = next((at for at, own in enumerate(axes[:-1]) if own is axis), None)
        if dimension is None:
            raise Refusal(f"The axes of {self.name} whose stride can be padded are: {_names(axes[:-1])}.")
        size = _positive_size(factor, "factor")
        if not isinstance(size, IntImm) or not isinstance(offset, int | IntImm) or not 0 <= int(offset) < size.value:
            raise Refusal("The factor must be a constant, and the offset from 0 to one less than it.")
        others = [entry for entry in self._plan.alignments if entry[0] != dimension]
        self._plan = replace(self._plan, alignments=(*others, (dimension, size.value, int(offset))))


def _reordered(plan: Plan, order: Sequence[IterVar]) -> Plan:
    moved, following = set(order), iter(order)
    return replace(plan, leaves=tuple(next(following) if leaf in moved else leaf for leaf in plan.leaves))
