"""A computation, and the schedules that states make of it."""

import enum
import json
from collections.abc import Sequence
from typing import Any

from tenloom.classic.tuning.kernels import count_flop
from tenloom.classic.tuning.logs import refuse, require_among
from tenloom.classic.tvm.auto_scheduler.layout_rewrite import rewritten
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.classic.tvm.auto_scheduler.workload_registry import workload_key_to_tensors
from tenloom.model.definition import outputs_among
from tenloom.search.workloads import workload_of
from tenloom.target.target import Target
from tenloom.te import Schedule, Tensor, create_schedule
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, post_order
from tenloom.te.trace import Trace

__all__ = ["ComputeDAG", "LayoutRewriteOption"]


class LayoutRewriteOption(enum.IntEnum):
    """Who rearranges the inputs that a compute lists as `layout_free_placeholders`."""

    NO_REWRITE = 0
    INSERT_TRANSFORM_STAGE = 1
    REWRITE_FOR_PRE_TRANSFORMED = 2

    @staticmethod
    def get_target_default(target: Any, in_relay_integration: bool = False) -> "LayoutRewriteOption":
        """Return a task's option for a target."""
        return LayoutRewriteOption((Target(target).kind.name == "llvm") * (1 + in_relay_integration))


def _line(op: Operation) -> str:
    if not isinstance(op, ComputeOp):
        return f"{op.name} = PLACEHOLDER {list(op.shape)}" if isinstance(op, PlaceholderOp) else repr(op)
    combiner = op.formula.combiner
    sign = (
        "" if combiner is None else {"add": "+", "mul": "*"}.get(combiner.operator or "", combiner.operator or "reduce")
    )
    return f"{op.name}({', '.join(axis.name for axis in op.axis)}) {sign}= {', '.join(map(str, op.formula.values))}"


class ComputeDAG:
    """Made from all of a computation's inputs and outputs, from a workload's key, or from a schedule."""

    def __init__(self, compute_or_sche: str | Sequence[Tensor] | Schedule) -> None:
        given: Any = workload_key_to_tensors(compute_or_sche) if isinstance(compute_or_sche, str) else compute_or_sche
        self._start = given._copy() if isinstance(given, Schedule) else None  # What its states begin from.
        if isinstance(given, Schedule):
            given = [each for each in given.tensors if isinstance(each.op, PlaceholderOp) or each.op in given.outputs]
        if not isinstance(given, Sequence) or not all(isinstance(each, Tensor) for each in given):
            raise refuse(f"{given!r:.80} is not a list of tensors")
        self.tensors, self._outputs = list(given), outputs_among(given)
        if not self._outputs:
            raise refuse("there is nothing to compute", "List the inputs and the outputs, as in [A, B, C].")
        self.ops = post_order(each.op for each in self._outputs)

    @property
    def flop_ct(self) -> float:
        """The arithmetic of the definition, or -1 if a size is symbolic."""
        count = count_flop(self.ops)
        return float(-1 if count is None else count)

    def get_init_state(self) -> State:
        """Return the state with no steps, whose schedule is plain loops."""
        return State((), self)

    init_state = property(get_init_state)

    def infer_bound_from_state(self, state: State) -> State:
        """Return a state's steps, taken on this computation, with the range of each loop where it stands."""
        bounded = state.copy() if state.compute_dag is self else State(state, self)
        bounded._replay.infer_bounds()
        return bounded

    def apply_steps_from_state(self, state: State, layout_rewrite: int = 0) -> tuple[Schedule, list[Tensor]]:
        """Return a state's schedule and arguments. Those that Tenloom tuned do their own packing."""
        require_among("layout_rewrite", layout_rewrite, map(int, LayoutRewriteOption))
        if (record := state._record) is not None:
            if record.trace is None:
                raise refuse("this state holds no schedule", f"Its trial ended as {record.outcome}: {record.message}")
            return Trace.from_json(record.trace).apply(create_schedule(self._outputs)), list(self.tensors)
        replay = State(state, self)._replay
        if layout_rewrite == LayoutRewriteOption.NO_REWRITE or self._start is not None:
            return replay.finished(), list(self.tensors)
        return rewritten(self.tensors, replay, layout_rewrite == LayoutRewriteOption.REWRITE_FOR_PRE_TRANSFORMED)

    def print_python_code_from_state(self, state: State) -> str:
        """Return the source of a function `apply_steps(s)` that makes a state's schedule."""
        return self.apply_steps_from_state(state)[0].trace.as_python()

    def workload_key(self) -> str:
        """Return a key made of a digest of the computation, and the shapes of its tensors."""
        return self._key(workload_of(self._outputs).key)

    def _key(self, digest: str) -> str:
        return json.dumps([digest, *(list(each.shape) for each in self.tensors)], default=_size)

    def __str__(self) -> str:
        return "".join(_line(op) + "\n" for op in self.ops)


def _size(extent: Any) -> Any:
    return getattr(extent, "value", str(extent))
