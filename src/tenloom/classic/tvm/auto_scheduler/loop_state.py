"""A state: the steps that make a schedule, and the classic primitives that add to them."""

from __future__ import annotations

import json
import types
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from tenloom.classic.tuning.logs import refuse, require_among
from tenloom.classic.tvm.auto_scheduler.steps import ANNOTATIONS, NATIVE, Replay
from tenloom.ir.expr import ZERO, index_const
from tenloom.search.records import Record
from tenloom.te import IterVar, Tensor
from tenloom.te.tensor import Operation

if TYPE_CHECKING:
    from tenloom.classic.tvm.auto_scheduler.compute_dag import ComputeDAG

__all__ = ["Iterator", "Stage", "State", "StateObject"]


@dataclass(frozen=True, eq=False)
class Iterator:
    """A loop. Its `range` is that in the whole stage, until `infer_bound_from_state` narrows it."""

    name: str
    range: Any
    annotation: int
    _loop: IterVar

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Iterator) and other._loop is self._loop

    def __hash__(self) -> int:
        return id(self._loop)


class Stage(NamedTuple):
    """An operation, and its loops from the outside in."""

    op: Operation
    iters: list[Iterator]
    compute_at: int  # 0 at the root, 1 inlined, 2 in a loop of another stage.


class State:
    """Steps for a `ComputeDAG`. One that was read from a log has no DAG until `infer_bound_from_state`."""

    ANNOTATION_TRANS_TABLE: ClassVar[dict[str, int]] = {name: number for number, name in enumerate(ANNOTATIONS)}

    def __init__(self, steps: Sequence[Any] | State = (), dag: ComputeDAG | None = None) -> None:
        self.transform_steps: list[Any] = list(steps.transform_steps if isinstance(steps, State) else steps)
        self.compute_dag = dag

    @staticmethod
    def _of(record: Record, dag: ComputeDAG | None) -> State:
        return State([[NATIVE, json.loads(json.dumps(record.to_json()))]], dag)

    @property
    def _record(self) -> Record | None:
        """The record that holds the schedule, if Tenloom's search made it."""
        match self.transform_steps:
            case [[kind, stored]] if kind == NATIVE:
                return Record.from_json(stored)
        return None

    @property
    def state_object(self) -> State:
        """This state."""
        return self

    @cached_property
    def _replay(self) -> Replay:
        if self.compute_dag is None:
            raise refuse("this state has steps but no DAG", "Pass it through ComputeDAG.infer_bound_from_state.")
        replay = Replay(self.compute_dag._outputs)
        if self.compute_dag._start is not None:
            replay.schedule = self.compute_dag._start._copy()
        if self._record is not None:
            replay.schedule = self.compute_dag.apply_steps_from_state(self)[0]
        for step in self.transform_steps if self._record is None else ():
            replay.take(step)
        return replay

    def _iterator(self, loop: IterVar) -> Iterator:
        extent = self._replay.bounds.get(loop, self._replay.extent(loop))
        span = None if extent is None else types.SimpleNamespace(min=ZERO, extent=index_const(extent))
        return Iterator(loop.name, span, self._replay.annotations.get(loop, 0), loop)

    @property
    def stages(self) -> list[Stage]:
        """The stages, placeholders included."""
        replay = self._replay
        return [
            Stage(each.origin_op, list(map(self._iterator, each.leaf_iter_vars)), replay.placement(each))
            for each in replay.stages
        ]

    @property
    def stage_ops(self) -> list[Operation]:
        """The operation of each stage."""
        return [each.origin_op for each in self._replay.stages]

    def _number(self, stage: Any) -> int:
        return stage if isinstance(stage, int) else self._replay.stages.index(self._replay.schedule[stage])

    def __getitem__(self, stage: Any) -> Stage:
        return self.stages[self._number(stage)]

    def _position(self, stage: Any, iterator: Iterator) -> int:
        if iterator not in (loops := self[stage].iters):
            raise refuse(f"{getattr(iterator, 'name', iterator)} is not a loop of {self[stage].op.name}")
        return loops.index(iterator)

    def _take(self, kind: str, stage: Any, *fields: Any) -> Any:
        if self._record is not None:
            raise refuse("a tuned state takes no more steps", "Change the schedule from apply_steps_from_state.")
        made = self._replay.take(step := [kind, self._number(stage), *fields])
        self.transform_steps.append(step)
        if isinstance(made, list):
            return list(map(self._iterator, made))
        return made.op if isinstance(made, Tensor) else None if made is None else self._iterator(made)

    def _on(self, kind: str, stage: Any, iterator: Iterator, *fields: Any) -> Any:
        return self._take(kind, stage, self._position(stage, iterator), *fields)

    def bind(self, stage: Any, iterator: Iterator, thread_name: str) -> Any:
        """Bind a loop to a thread axis, and return it."""
        require_among("thread_name", thread_name, ANNOTATIONS)
        return self._on("AN", stage, iterator, ANNOTATIONS.index(thread_name))

    def parallel(self, stage: Any, iterator: Iterator) -> Any:
        """Share a loop among threads, and return it."""
        return self.bind(stage, iterator, "parallel")

    def vectorize(self, stage: Any, iterator: Iterator) -> Any:
        """Run a loop in vector lanes, and return it."""
        return self.bind(stage, iterator, "vectorize")

    def unroll(self, stage: Any, iterator: Iterator, max_unroll: int | None = None) -> Any:
        """Unroll a loop unless it is longer than `max_unroll`, and return it."""
        too_long = max_unroll is not None and iterator.range and 0 <= max_unroll < iterator.range.extent.value
        return iterator if too_long else self.bind(stage, iterator, "unroll")

    def pragma(self, stage: Any, iterator: Iterator, pragma_type: str) -> None:
        """Ask for `auto_unroll_max_step$N` within a loop."""
        self._on("PR", stage, iterator, pragma_type)

    def fuse(self, stage: Any, iters: Sequence[Iterator]) -> Any:
        """Merge neighbouring loops, and return the result."""
        return self._take("FU", stage, [self._position(stage, each) for each in iters])

    def reorder(self, stage: Any, order: Sequence[Iterator]) -> None:
        """Put the loops in an order."""
        self._take("RE", stage, [self._position(stage, each) for each in order])

    def split(self, stage: Any, iterator: Iterator, lengths: Sequence[int], inner_to_outer: bool = True) -> Any:
        """Split a loop, given the lengths of all its parts but the outermost, or else but the innermost."""
        extent = iterator.range.extent.value if iterator.range else 0
        return self._on("SP", stage, iterator, extent, list(map(int, lengths)), int(inner_to_outer))

    def follow_split(self, stage: Any, iterator: Iterator, src_step_id: int, n_split: int) -> Any:
        """Split a loop `n_split` times, by the lengths of an earlier step."""
        return self._on("FSP", stage, iterator, src_step_id, n_split)

    def follow_fused_split(
        self, stage: Any, iterator: Iterator, src_step_ids: Sequence[int], level: int, factor_or_nparts: bool
    ) -> Any:
        """Split a loop once, by the product of some earlier steps' lengths at a level."""
        return self._on("FFSP", stage, iterator, list(src_step_ids), level, int(factor_or_nparts))

    def storage_align(self, stage: Any, iterator: Iterator, factor: int, offset: int) -> None:
        """Pad a stage's storage along an axis."""
        self._on("SA", stage, iterator, factor, offset)

    def compute_at(self, stage: Any, target_stage: Any, target_iter: Iterator) -> None:
        """Compute a stage inside a loop of another."""
        self._take("CA", stage, self._number(target_stage), self._position(target_stage, target_iter))

    def compute_inline(self, stage: Any) -> None:
        """Substitute a stage into its readers."""
        self._take("CI", stage)

    def compute_root(self, stage: Any) -> None:
        """Compute a stage on its own."""
        self._take("CR", stage)

    def cache_read(self, stage: Any, scope_name: str, reader_stages: Sequence[Any]) -> Any:
        """Add a copy of a stage for some readers, and return its operation."""
        return self._take("CHR", stage, scope_name, list(map(self._number, reader_stages)))

    def cache_write(self, stage: Any, scope_name: str) -> Any:
        """Move a stage's computation to a new one, and return its operation."""
        return self._take("CHW", stage, scope_name)

    def rfactor(self, stage: Any, iterator: Iterator, factor_iter_id: int) -> Any:
        """Make a reduction loop a dimension of a new stage, and return its operation."""
        return self._on("RF", stage, iterator, factor_iter_id)

    def copy(self) -> State:
        """Return a state that goes on independently. The loops so far are good in both."""
        other = State(self, self.compute_dag)
        if "_replay" in vars(self):
            other._replay = self._replay.copy()
        return other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self.transform_steps == other.transform_steps

    def __str__(self) -> str:
        return str(self.transform_steps if self.compute_dag is None else self._replay.finished())


StateObject = State
