"""The space of the automatic rules, and the schedule that a kernel gets from them or from its record."""

import warnings
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.auto.embedded import intrinsics as embedded_intrinsics
from tenloom.auto.gpu import intrinsics
from tenloom.base.errors import FormatError, ScheduleError
from tenloom.model.definition import KernelDefinition
from tenloom.search.library import Records, Use
from tenloom.search.records import Record
from tenloom.search.spaces import Candidate, Space
from tenloom.search.workloads import Workload, target_key, workload_of
from tenloom.target.machine import Machine
from tenloom.te.schedule import Schedule, create_schedule
from tenloom.te.tensor import Tensor
from tenloom.te.trace import Trace


class AutomaticSpace(KernelDefinition, Space):
    """The schedules of the computed tensors among `args`. Tables of `constants` are packed while compiling."""

    name = "auto"

    def __init__(
        self, args: Sequence[Any], machine: Machine, model: str = "unknown", constants: Collection[Tensor] = ()
    ) -> None:
        super().__init__(args, machine, constants)
        self.model = model

    @cached_property
    def workload(self) -> Workload:
        """What this computes."""
        return workload_of(self.outputs, self.constants)

    @property
    def target(self) -> str:
        """The kind of machine, as records name it."""
        return target_key(self.machine, self.model)

    def _by_trace(self, record: Record) -> Schedule:
        trace = Trace.from_json(record.trace)
        steps = {step["do"].replace("use_gpu_", "use_") for step in record.trace["steps"]}
        for name in {"use_online_softmax", "use_reciprocal"} & steps:
            if not self.context._enables(name, 2):
                raise ScheduleError(f"it uses the rewrite {name}, which is turned off")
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
        return self.by_rules(Choices()) if record is None or record.trace is None else self._by_trace(record)

    def emit(self, schedule: Schedule) -> Candidate:
        """Return a schedule's program."""
        function, operands = self.packed_function(schedule)
        return Candidate(function, None, operands)

    def program(self, choices: Choices) -> Candidate:
        schedule = self.by_rules(choices)
        return self.emit(schedule)._replace(trace=schedule.trace.as_json())

    def replay(self, record: Record) -> Candidate:
        return self.emit(self.schedule(record))._replace(trace=record.trace)
