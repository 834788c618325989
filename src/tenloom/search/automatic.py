"""The space of the automatic rules, and the schedule that a kernel gets from them or from its record."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.auto.embedded import intrinsics as embedded_intrinsics
from tenloom.auto.gpu import intrinsics
from tenloom.auto.scheduler import schedule_for
from tenloom.base.context import PassContext
from tenloom.base.errors import FormatError, ProgramError, ScheduleError, explain, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import Load
from tenloom.ir.stmt import Allocate, Buffer, Seq, Stmt, sequence
from tenloom.ir.visit import buffers_read, buffers_written
from tenloom.search.library import Records, Use
from tenloom.search.records import Record
from tenloom.search.spaces import Candidate, Operand, Space
from tenloom.search.workloads import Workload, target_key, workload_of
from tenloom.target.machine import Machine
from tenloom.te.affine import AffineRead
from tenloom.te.emit import to_function
from tenloom.te.schedule import Schedule, create_schedule
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor
from tenloom.te.trace import Trace


def outputs_among(args: Sequence[Any]) -> list[Tensor]:
    """Return the computed tensors in a list of arguments."""
    return [arg for arg in args if isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)]


def _without_writes(stmt: Stmt, buffers: set[Buffer]) -> Stmt:
    """Drop the outermost nests that fill some buffers."""
    if isinstance(stmt, Allocate):
        return replace(stmt, body=_without_writes(stmt.body, buffers))
    parts = stmt.stmts if isinstance(stmt, Seq) else (stmt,)
    return sequence(part for part in parts if buffers.isdisjoint(buffers_written(part)))


class AutomaticSpace(Space):
    """The schedules of the computed tensors among `args`. Tables of `constants` are packed while compiling."""

    name = "auto"

    def __init__(
        self, args: Sequence[Any], machine: Machine, model: str = "unknown", constants: Collection[Tensor] = ()
    ) -> None:
        self.args, self.machine, self.model, self.constants = list(args), machine, model, frozenset(constants)
        self.outputs = outputs_among(args)
        if not self.outputs:
            remedy = "List the inputs and the outputs, as in [A, B, C]."
            raise ProgramError(explain("there is nothing to compute", user_line(), remedy))
        self._context = PassContext.current()

    @cached_property
    def workload(self) -> Workload:
        """What this computes."""
        return workload_of(self.outputs, self.constants)

    @property
    def target(self) -> str:
        """The kind of machine, as records name it."""
        return target_key(self.machine, self.model)

    def _by_rules(self, choices: Choices) -> Schedule:
        with self._context:
            return schedule_for(self.outputs, self.machine, self.constants, choices)

    def _by_trace(self, record: Record) -> Schedule:
        trace = Trace.from_json(record.trace)
        rewrites = any(step["do"] == "use_reciprocal" for step in record.trace["steps"])
        if rewrites and not self._context._enables("use_reciprocal", 2):
            raise ScheduleError("it uses the rewrite use_reciprocal, which is turned off")
        scalars = {arg.name: arg for arg in self.args if not isinstance(arg, Tensor)}
        if self.machine.gpu is not None and record.trace["given"]:
            scalars = intrinsics.by_name() | scalars
        if self.machine.is_plain_c and record.trace["given"]:
            scalars = embedded_intrinsics.by_name() | scalars
        given = {name: scalars[name] for name in record.trace["given"] if name in scalars}
        return trace.apply(create_schedule(self.outputs), **given)

    def choose(self, records: Records | None, kernel: str) -> Record | None:
        """Return the record to use, if there is one whose steps can be taken, and note that `kernel` does."""
        if records is None:
            return None
        record = records._best(self.workload, self.target, self.name)
        try:
            if record is not None and record.trace is not None:
                self._by_trace(record)
        except (FormatError, ScheduleError) as error:
            assert record is not None
            warnings.warn(f"{kernel} does not use its record {record.origin}: {error}", stacklevel=2)
            record = None
        records.used.append(Use(kernel, record))
        return record

    def schedule(self, record: Record | None = None) -> Schedule:
        """Return a record's schedule, or the default."""
        return self._by_rules(Choices()) if record is None or record.trace is None else self._by_trace(record)

    def _tables(self, schedule: Schedule) -> dict[Tensor, Operand]:
        """Find the stages that the schedule added only to rearrange a whole constant."""
        tables, defined = {}, set(schedule._definitions)
        for stage in schedule.stages:
            op, plan = stage.op, stage._plan
            placed = plan.inlined or plan.attachment or plan.group or plan.layout or plan.alignments
            if placed or stage.origin_op in defined or not isinstance(op, ComputeOp) or op._formula.combiner:
                continue
            load, *others = op._formula.values
            if isinstance(load, Load) and load.source in self.constants and not others:
                read = AffineRead.of(load, op)
                if read is not None:
                    tables[stage.origin_op.output(0)] = Operand(self.args.index(load.source), read)
        return tables

    @deep_recursion()
    def emit(self, schedule: Schedule) -> Candidate:
        """Return a schedule's function. It takes the tables first, and no constant that only they read."""
        tables = self._tables(schedule)
        function = to_function(schedule, [*tables, *self.args])
        operands = [*tables.values(), *map(Operand, range(len(self.args)))]
        if tables:
            packed = {each for each in function.params[: len(tables)] if isinstance(each, Buffer)}
            function = replace(function, body=_without_writes(function.body, packed))
        read = buffers_read(function.body)
        used = [
            (param, operand)
            for param, operand in zip(function.params, operands, strict=True)
            if param in read or self.args[operand.position] not in self.constants
        ]
        return Candidate(replace(function, params=tuple(param for param, _ in used)), None, [each for _, each in used])

    def program(self, choices: Choices) -> Candidate:
        schedule = self._by_rules(choices)
        return self.emit(schedule)._replace(trace=schedule.trace.as_json())

    def replay(self, record: Record) -> Candidate:
        return self.emit(self.schedule(record))._replace(trace=record.trace)
