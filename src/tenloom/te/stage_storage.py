"""The primitives that choose how a stage's result is stored."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tenloom.base.errors import user_line
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm
from tenloom.ir.stmt import checked_scope
from tenloom.te.axis import IterVar
from tenloom.te.layouts import LayoutMap, StorageLayout, regrouped
from tenloom.te.plan import Buffering, Prefetch
from tenloom.te.primitive import Refusal, explained, primitive
from tenloom.te.stage_base import StageBase, listed, names, positive_size
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor

_MOST_STAGES = 8


def _position_in(tensor: Tensor, position: list[Any]) -> tuple[Expr | None, ...]:
    indices = [None if at is None else ops.convert_index(at, f"an index of {tensor.name}") for at in position]
    if len(indices) != tensor.ndim:
        raise Refusal(f"A position in {tensor.name} has {tensor.ndim} indices.")
    return tuple(None if at is None or at.reads else ops.as_index(at) for at in indices)


class StoragePrimitives(StageBase):
    """Scope, layout, buffering and prefetching."""

    @primitive
    def set_scope(self, scope: str) -> None:
        """Choose the kind of memory that holds this stage's result."""
        self._has_storage()
        self._plan = replace(self._plan, scope=checked_scope(scope))

    @primitive
    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """In each iteration of a loop, prefetch what it will read of `tensor` `offset` iterations later.

        `offset` may instead be a position in `tensor`, as a list of expressions of this stage's axes.
        Then what is prefetched is all that this position covers during the current iteration. An index
        that is None, or that depends on data, covers its whole dimension.
        """
        self._compute()
        self._position(var)
        if not isinstance(tensor, Tensor):
            raise Refusal(f"{tensor!r} is not a tensor.")
        self._schedule._stage(tensor)
        if isinstance(offset, list | tuple):
            request = Prefetch(tensor, var, ZERO, _position_in(tensor, list(offset)), user_line())
        else:
            request = Prefetch(tensor, var, positive_size(offset, "offset"), None, user_line())
        self._plan = replace(self._plan, prefetches=(*self._plan.prefetches, request))

    @primitive
    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pad this stage's storage so that `stride % factor == offset` along one of its op's axes."""
        axes = self._compute().axis
        dimension = next((at for at, own in enumerate(axes[:-1]) if own is axis), None)
        if dimension is None:
            raise Refusal(f"The axes of {self.name} whose stride can be padded are: {names(axes[:-1])}.")
        size = positive_size(factor, "factor")
        if not isinstance(size, IntImm) or not isinstance(offset, int | IntImm) or not 0 <= int(offset) < size.value:
            raise Refusal("The factor must be a constant, and the offset from 0 to one less than it.")
        others = [entry for entry in self._plan.alignments if entry[0] != dimension]
        self._plan = replace(self._plan, alignments=(*others, (dimension, size.value, int(offset))))

    def _buffer(self, primitive_name: str, copies: int = 2, ahead: int = 1) -> None:
        self._compute()
        before = self._plan.buffering
        if before is not None and before.primitive != primitive_name:
            raise Refusal(f"{self.name} was given a {before.primitive} at {before.origin}.")
        self._plan = replace(self._plan, buffering=Buffering(primitive_name, user_line(), copies, ahead))

    @primitive
    def double_buffer(self) -> None:
        """Keep two copies, and fill one for the next iteration of the loop that this stage is attached to."""
        self._buffer("double_buffer")

    @primitive
    def pipeline(self, stages: int, ahead: int | None = None) -> None:
        """Like `double_buffer` with so many copies, each filled some iterations `ahead`: by default, all but one.

        On CUDA, vectors that go straight from global to shared memory are copied asynchronously.
        """
        count = positive_size(stages, "number of stages")
        if not isinstance(count, IntImm) or not 2 <= count.value <= _MOST_STAGES:
            raise Refusal(f"A pipeline has from 2 to {_MOST_STAGES} stages.")
        distance = positive_size(count.value - 1 if ahead is None else ahead, "number of iterations ahead")
        if not isinstance(distance, IntImm) or distance.value >= count.value:
            raise Refusal(f"With {count.value} stages, it can be from 1 to {count.value - 1} iterations ahead.")
        self._buffer("pipeline", count.value, distance.value)

    @primitive
    def rolling_buffer(self) -> None:
        """Where successive iterations need overlapping regions, keep the overlap and compute only what is new."""
        self._buffer("rolling_buffer")

    def _layout(self) -> StorageLayout:
        op = self._plan.op
        if not isinstance(op, ComputeOp | PlaceholderOp):
            raise Refusal(f"{self.name} is neither an input nor a compute.")
        return self._plan.layout or StorageLayout.plain(op)

    def transform_layout(self, mapping_function: Callable[..., Any]) -> list[IterVar] | None:
        """Store each element where `mapping_function` sends its indices, which it may split, fuse and permute.

        A compute's loops then follow the new layout, and are returned. For an argument, the array that
        is passed has the new shape. `te.AXIS_SEPARATOR` among the new indices acts as `set_axis_separators`.
        """
        with explained("transform_layout", self, (), {}):
            index_map = LayoutMap.of(mapping_function, len(self._layout().shape))
        return self._transform_layout(index_map)

    @primitive
    def _transform_layout(self, index_map: LayoutMap) -> list[IterVar] | None:
        plan, before = self._plan, self._layout()
        layout, relations, idle = regrouped(before, index_map)
        if not isinstance(plan.op, ComputeOp):
            self._plan = replace(plan, layout=layout)
            return None
        for axis in before.axes:
            if axis in plan.marks or all(axis is not leaf for leaf in plan.leaves):
                raise Refusal(f"{axis.name} has been split, fused or marked.", "Transform the layout first.")
        others = [leaf for leaf in plan.leaves if leaf not in set(before.axes)]
        leaves = (*idle, *layout.axes, *others)
        self._plan = replace(plan, layout=layout, leaves=leaves, relations=(*plan.relations, *relations))
        return list(layout.axes)

    @primitive
    def set_axis_separators(self, axis_separators: Any) -> None:
        """Merge the dimensions between separators, so that the buffer has one dimension for each group.

        A separator is the number of dimensions before it.
        """
        self._plan = replace(self._plan, layout=self._layout().separated(listed(axis_separators)))
