"""Turns a schedule into a function of blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import BoundsError, ProgramError, ScheduleError, explain
from tenloom.base.limits import deep_recursion
from tenloom.ir.expr import FALSE, VSCALE, Expr, IntImm, Var
from tenloom.ir.stmt import PROVED_SAFE, Buffer, PrimFunc, Requirement
from tenloom.te.hand_written import check_fit
from tenloom.te.placement import Placement
from tenloom.te.plan import Split
from tenloom.te.rewrites import whole_tiling
from tenloom.te.scan import ScanOp
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.statements import Emitter
from tenloom.te.storage import plan_storage, stored_shape
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor


class _Signature:
    """A function's parameters, and the tensors that they hold."""

    def __init__(self, schedule: Schedule, binds: Any) -> None:
        self.params: list[Buffer | Var] = []
        self.buffers: dict[Tensor, Buffer] = {}
        self.bound: dict[Tensor, Buffer] = {}
        self.visible: set[Stage] = {stage for stage in schedule.stages if stage.is_output}
        self._schedule = schedule
        scans = [op for op in schedule._definitions if isinstance(op, ScanOp)]
        self._states = {state for op in scans for state in op.state_placeholder}
        if not isinstance(binds, Mapping | None):
            raise ProgramError.here(f"binds is {binds!r}", "Give a dict from tensors to buffers.")
        for tensor, buffer in (binds or {}).items():
            self._bind(tensor, buffer)

    def _original(self, tensor: Tensor) -> Tensor:
        stage = self._schedule._stage_of.get(tensor.op)
        if stage is None and not isinstance(tensor.op, PlaceholderOp):
            raise ProgramError.here(
                f"{tensor.name} is an argument, but the schedule does not compute it",
                "Pass its op to te.create_schedule too.",
            )
        return stage.origin_op.output(tensor.value_index) if stage else tensor

    def _plain_buffer(self, tensor: Tensor) -> Buffer:
        return Buffer(tensor.name, stored_shape(tensor, self._schedule._stage_of.get(tensor.op)), tensor.dtype)

    def _bind(self, tensor: Any, buffer: Any) -> None:
        if not isinstance(tensor, Tensor) or not isinstance(buffer, Buffer):
            raise ProgramError.here(f"binds maps {tensor!r} to {buffer!r}", "Map each tensor to a tir.decl_buffer.")
        if buffer in self.bound.values():
            raise ProgramError.here(f"two tensors are bound to {buffer.name}", "Declare a buffer for each.")
        check_fit(buffer, self._plain_buffer(tensor))
        self.bound[self._original(tensor)] = buffer

    def add(self, arg: Any) -> None:
        """Append a parameter: a tensor, a buffer or a variable."""
        if isinstance(arg, Buffer):
            arg = next((tensor for tensor, buffer in self.bound.items() if buffer is arg), arg)
        if not isinstance(arg, Tensor):
            if not isinstance(arg, Var | Buffer) or any(arg is param for param in self.params):
                raise ProgramError.here(
                    f"{arg!r} cannot be an argument", "Pass tensors, buffers and variables, each once."
                )
            self.params.append(arg)
            return
        tensor = self._original(arg)
        if tensor in self.buffers:
            raise ProgramError.here(f"{arg.name} is an argument twice")
        if tensor in self._states or tensor.op in self._schedule._limited:
            raise ProgramError.here(
                f"{arg.name} is an argument, but has values only where the steps of a scan need them",
                "Pass the result of te.scan. If this does not depend on the state, pass it to te.create_schedule too.",
            )
        self.buffers[tensor] = self.bound.get(tensor) or self._plain_buffer(tensor)
        self.params.append(self.buffers[tensor])
        if tensor.op in self._schedule._stage_of:
            self.visible.add(self._schedule[tensor])

    def missing_inputs(self) -> list[Tensor]:
        """Return the inputs that no parameter holds."""
        inputs = [op.output(0) for op in self._schedule._definitions if isinstance(op, PlaceholderOp)]
        return [tensor for tensor in inputs if tensor not in self.buffers and tensor not in self._states]


def _requirements(schedule: Schedule) -> list[Requirement]:
    requirements: list[Requirement] = []
    for op in schedule._definitions:
        if isinstance(op, ComputeOp):
            checked = schedule._limited.get(op, op)._checked
            for fault in checked.faults:
                raise BoundsError(fault)
            requirements += checked.requirements
        elif isinstance(op, ScanOp):
            requirements.append(Requirement(op._span.extent >= 0, f"{op.name} has fewer rows than its init"))
        if not isinstance(op, PlaceholderOp):
            sizes = [extent for tensor in op._outputs for extent in tensor.shape if not isinstance(extent, IntImm)]
            requirements += [Requirement(size >= 0, f"the size {size} of {op.name} is negative") for size in sizes]
    for stage in schedule.stages:
        for split in stage.relations:
            if isinstance(split, Split):
                sizes = [size for size in (split.factor, split.nparts) if size is not None and size.free]
                requirements += [
                    Requirement(size >= 1, f"{split.parent.name} is split by {size}, which must be positive")
                    for size in sizes
                ]
        requirements += _even_splits(stage)
    return requirements


def _even_splits(stage: Stage) -> list[Requirement]:
    """Return what makes the splits that were promised to divide do so. A part of a stage keeps its guards."""
    promised = [each for each in stage.relations if isinstance(each, Split) and each.divides]
    if not promised or not isinstance(stage.op, ComputeOp) or stage._placed_at() is not None:
        return []
    extents, axes, found = whole_tiling(stage.op, stage._plan).extents, {each.var for each in stage.all_iter_vars}, []
    for split in promised:
        whole, part = extents[split.parent], split.nparts if split.factor is None else split.factor
        divides = (whole % part).equal(0)
        message = f"{split.parent.name} of {stage.name} is split without predication, so {part} must divide {whole}"
        if divides is FALSE:
            raise ScheduleError(explain(message, stage.origin_op.line))
        found += [Requirement(divides, message)] * (not divides.reads and axes.isdisjoint(divides.free))
    return found


def _check_axes_are_own(schedule: Schedule, sizes: frozenset[Var]) -> None:
    for op in schedule._definitions:
        if isinstance(op, ComputeOp):
            used = frozenset().union(*(expr.free for expr in (*op.formula.expressions(), *op.shape)))
            for var in used - sizes - {axis.var for axis in (*op.axis, *op.reduce_axis)}:
                raise ProgramError(
                    explain(
                        f"{op.name} uses {var.name}, which is not one of its axes and has no value",
                        op.line,
                        "Reduce over a reduction axis. Put a size in an argument's shape, or make it an argument.",
                    )
                )


@deep_recursion()
def to_function(
    schedule: Schedule, args: Sequence[Any], *, binds: Mapping[Tensor, Buffer] | None = None, add_inputs: bool = False
) -> PrimFunc:
    """Return the block IR of a schedule, taking the given tensors, buffers and variables in order.

    With `add_inputs`, inputs and sizes that `args` leaves out are appended rather than refused.
    """
    schedule = schedule._storing([arg for arg in args if isinstance(arg, Tensor)])
    signature = _Signature(schedule, binds)
    for arg in args:
        signature.add(arg)
    for tensor in signature.missing_inputs():
        if not add_inputs:
            raise ProgramError.here(f"the input {tensor.name} is missing from the arguments", "Add it to the list.")
        signature.add(tensor)
    params = signature.params
    shapes = [extent for param in params if isinstance(param, Buffer) for extent in param.shape]
    sizes = VSCALE.free.union(*(part.free for part in (*shapes, *params) if isinstance(part, Expr)))
    if add_inputs:
        unbound = {var for tensor in schedule.tensors for extent in tensor.shape for var in extent.free} - sizes
        params += sorted(unbound, key=lambda var: var.serial)
        sizes |= unbound
    _check_axes_are_own(schedule, sizes)

    analyzer, requirements = Analyzer().with_sizes(shapes), []
    for requirement in _requirements(schedule):
        condition = analyzer.simplify(requirement.condition)
        if not analyzer.holds(condition):
            requirements.append(Requirement(condition, requirement.message))
            analyzer = analyzer.assuming(condition)
    placement = Placement(schedule, signature.visible, analyzer)
    storage = plan_storage(schedule, placement, signature.buffers, signature.bound)
    body = Emitter(schedule, placement, storage).level(placement.root)
    return PrimFunc(tuple(params), body, tuple(requirements), {PROVED_SAFE: True})
