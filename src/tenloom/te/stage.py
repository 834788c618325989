"""A stage: the handle through which one operation's loops and placement are chosen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenloom.base.errors import user_line
from tenloom.ir.expr import Expr
from tenloom.te.axis import IterVar
from tenloom.te.plan import Attachment
from tenloom.te.primitive import Refusal, primitive
from tenloom.te.rewrites import operands_of
from tenloom.te.scan import ScanOp
from tenloom.te.stage_loops import LoopPrimitives
from tenloom.te.stage_marks import MarkPrimitives
from tenloom.te.stage_storage import StoragePrimitives
from tenloom.te.tensor import Operation


class GroupOp(Operation):
    """Stands for a group of stages, which may be the body of a scan."""

    def __init__(self, scan: ScanOp | None) -> None:
        super().__init__(f"{scan.name}.body" if scan else "group", (), [])
        self.scan = scan


class Stage(LoopPrimitives, MarkPrimitives, StoragePrimitives):
    """How one operation runs. Get one with `schedule[tensor]`."""

    @property
    def group(self) -> Stage | None:
        """The innermost group that holds this stage."""
        return self._plan.group

    @property
    def num_child_stages(self) -> int:
        """How many stages this group holds, directly or not."""
        return sum(self in stage._groups() for stage in self._schedule.stages)

    @property
    def attach_stage(self) -> Stage | None:
        """The stage that `compute_at` chose."""
        return self._plan.attachment.stage if self._plan.attachment else None

    @property
    def attach_ivar(self) -> IterVar | None:
        """The loop that `compute_at` chose."""
        return self._plan.attachment.axis if self._plan.attachment else None

    @property
    def operands(self) -> list[Expr]:
        """The parts of the expression that `cache_operand` can pack, outermost first."""
        return operands_of(self.op)

    def _groups(self) -> Iterator[Stage]:
        """Yield the groups around this stage, from the inside out."""
        group = self.group
        while group is not None:
            yield group
            group = group.group

    def _placed_at(self) -> Attachment | None:
        """Return where this stage was attached, or else its nearest group was."""
        return next((each._plan.attachment for each in (self, *self._groups()) if each._plan.attachment), None)

    def _needs_storage(self) -> Stage | None:
        """Return an extern or a scan that reads this stage, if there is one."""
        readers = self._schedule._opaque
        return next((each for each in readers if self in map(self._schedule._stage, each.op.input_tensors)), None)

    def _can_be_placed(self) -> None:
        if not isinstance(self.op, GroupOp):
            self._has_storage()
        elif self.op.scan is not None:
            raise Refusal(f"The body of {self.op.scan.name} runs once in each of its steps.", "Place the scan itself.")

    @primitive
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, inside a loop of `parent`, just the region that one iteration of it needs."""
        self._can_be_placed()
        if not isinstance(parent, Stage) or parent._schedule is not self._schedule:
            raise Refusal("The first argument must be a stage of this schedule.", "Write s[tensor].")
        if parent is self or self in parent._groups():
            raise Refusal("A stage cannot be computed inside itself.")
        group = self.group
        if group is not None and group not in parent._groups() and group.op.scan is not parent.origin_op:
            raise Refusal(f"{self.name} is in {group.name}, and {parent.name} is not.", "Attach it inside its group.")
        parent._position(scope)
        self._plan = replace(self._plan, attachment=Attachment(parent, scope, user_line()), inlined=False)

    @primitive
    def compute_inline(self) -> None:
        """Substitute this stage's expression wherever it is read."""
        if self._compute().formula.combiner is not None:
            raise Refusal(f"{self.name} is a reduction, which needs loops of its own.", "Use compute_at.")
        if self.is_output:
            raise Refusal(f"{self.name} is an output, so it has to be stored.")
        if reader := self._needs_storage():
            raise Refusal(f"{reader.name} reads {self.name} from memory, so it has to be stored.")
        self._plan = replace(self._plan, attachment=None, inlined=True)

    @primitive
    def compute_root(self) -> None:
        """Compute this stage on its own, before those that read it: outermost, or wherever its group is."""
        self._can_be_placed()
        self._plan = replace(self._plan, attachment=None, inlined=False)
