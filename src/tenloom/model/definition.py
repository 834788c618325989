"""A kernel's definition on one machine, and how a schedule of it becomes a function whose weights are packed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.base.context import PassContext
from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import Load
from tenloom.ir.stmt import BY_RULES, Allocate, Buffer, PrimFunc, Seq, Stmt, sequence
from tenloom.ir.visit import buffers_read, buffers_written
from tenloom.target.machine import Machine
from tenloom.te.affine import AffineRead
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor


class KernelOperand(NamedTuple):
    """What a kernel takes: one of its definition's arguments, as it is or packed beforehand."""

    position: int
    packing: AffineRead | None = None


def outputs_among(args: Sequence[Any]) -> list[Tensor]:
    """Return the computed tensors in a list of arguments."""
    return [arg for arg in args if isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)]


def _without_writes(stmt: Stmt, buffers: set[Buffer]) -> Stmt:
    """Drop the outermost nests that fill some buffers."""
    if isinstance(stmt, Allocate):
        return replace(stmt, body=_without_writes(stmt.body, buffers))
    parts = stmt.stmts if isinstance(stmt, Seq) else (stmt,)
    return sequence(part for part in parts if buffers.isdisjoint(buffers_written(part)))


class KernelDefinition:
    """The computed tensors among `args`. Tables of `constants` are packed while compiling."""

    def __init__(self, args: Sequence[Any], machine: Machine, constants: Collection[Tensor] = ()) -> None:
        self.args, self.machine, self.constants = list(args), machine, frozenset(constants)
        self.outputs = outputs_among(args)
        if not self.outputs:
            remedy = "List the inputs and the outputs, as in [A, B, C]."
            raise ProgramError(explain("there is nothing to compute", user_line(), remedy))
        self.context = PassContext.current()

    def by_rules(self, choices: Choices) -> Schedule:
        """Return the automatic schedule."""
        with self.context:
            return schedule_for(self.outputs, self.machine, self.constants, choices)

    def tables(self, schedule: Schedule) -> dict[Tensor, KernelOperand]:
        """Find the stages that the schedule added only to rearrange a whole constant."""
        tables, defined = {}, set(schedule._definitions)
        for stage in schedule.stages:
            op, plan = stage.op, stage._plan
            placed = plan.inlined or plan.attachment or plan.group or plan.alignments
            if placed or stage.origin_op in defined or not isinstance(op, ComputeOp) or op.formula.combiner:
                continue
            load, *others = op.formula.values
            if isinstance(load, Load) and load.source in self.constants and not others:
                read = AffineRead.of(load, op)
                read = read.laid_out(plan.layout) if read and plan.layout else read
                if read is not None:
                    tables[stage.origin_op.output(0)] = KernelOperand(self.args.index(load.source), read)
        return tables

    @deep_recursion()
    def packed_function(self, schedule: Schedule) -> tuple[PrimFunc, list[KernelOperand]]:
        """Return a schedule's function and its operands: the tables first, and no constant that only they read."""
        tables = self.tables(schedule)
        function = to_function(schedule, [*tables, *self.args]).with_attr(BY_RULES, True)
        operands = [*tables.values(), *map(KernelOperand, range(len(self.args)))]
        if tables:
            packed = {each for each in function.params[: len(tables)] if isinstance(each, Buffer)}
            function = replace(function, body=_without_writes(function.body, packed))
        read = buffers_read(function.body)
        used = [
            (param, operand)
            for param, operand in zip(function.params, operands, strict=True)
            if param in read or self.args[operand.position] not in self.constants
        ]
        return replace(function, params=tuple(param for param, _ in used)), [each for _, each in used]
