"""Turns a schedule into a function of blocks."""

from collections.abc import Sequence
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base.errors import BoundsError, ProgramError, explain, user_line
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, Var
from tenloom.ir.stmt import (
    PROVED_SAFE,
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    For,
    Let,
    PrimFunc,
    Range,
    Requirement,
    Stmt,
    Store,
    guarded,
    sequence,
)
from tenloom.ir.visit import rewrite_loads
from tenloom.te.nests import Level, Loop, Nest
from tenloom.te.placement import Placement
from tenloom.te.plan import Marks, Split
from tenloom.te.prefetch import prefetches
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor


def _refuse(what: str, *details: str) -> ProgramError:
    return ProgramError(explain(what, user_line(), *details))


class _Emitter:
    def __init__(self, schedule: Schedule, placement: Placement, arguments: dict[Tensor, Buffer]) -> None:
        self._buffers = dict(arguments)
        self._schedule, self._placement = schedule, placement
        self._arguments = set(arguments.values())
        self._attached: dict[Level, list[Nest]] = {}
        for stage in schedule.stages:
            if stage in placement.nests:
                nest = placement.nests[stage]
                self._attached.setdefault(nest.level, []).append(nest)
                for tensor in stage.origin_op._outputs:
                    own = Buffer(
                        tensor.name, tensor.shape, tensor.dtype, stage.scope or "global", stage._plan.alignments
                    )
                    if self._buffers.setdefault(tensor, own) is not own and (own.alignments or own.scope != "global"):
                        raise _refuse(
                            f"{tensor.name} is an argument, so its storage cannot be chosen", "Use cache_write."
                        )

    def _outputs(self, nest: Nest) -> list[Buffer]:
        return [self._buffers[tensor] for tensor in nest.stage.origin_op._outputs]

    def _on_buffers(self, expr: Expr) -> Expr:
        return rewrite_loads(expr, lambda load: Load(self._buffers[load.source], load.indices))

    def level(self, level: Level, *rest: Stmt) -> Stmt:
        """Return the stages attached at a level, followed by `rest`."""
        nests = self._attached.get(level, [])
        body = sequence([*[self._nest(nest) for nest in nests], *rest])
        windows = {
            buffer: nest.window for nest in nests for buffer in self._outputs(nest) if buffer not in self._arguments
        }
        return Allocate(tuple(windows), body, windows) if windows else body

    def _loop(self, loop: Loop, body: Stmt) -> Stmt:
        marks = loop.nest.stage._plan.marks.get(loop.leaf, Marks())
        if loop.extent is ONE and not marks.pragmas:
            return body
        return For(loop.var, ZERO, self._on_buffers(loop.extent), body, marks.kind, None, marks.pragmas, marks.origin)

    def _nest(self, nest: Nest) -> Stmt:
        op, formula = nest.stage.op, nest.formula.map(self._on_buffers)
        analyzer = (nest.loops[-1] if nest.loops else nest.level).analyzer
        spatial_guards, reducing_guards = nest.guards()
        # The initialisation runs even if the reduction is empty, so it cannot assume otherwise.
        outside = nest.level.analyzer
        for loop in nest.loops:
            outside = outside if loop.leaf.reduces else outside.within(loop.var, ZERO, loop.extent)
        spatial = self._on_buffers(outside.simplify(ops.all_of(spatial_guards)))
        axes = tuple(
            BlockAxis(axis.var, Range(ZERO, extent), outside.simplify(nest.axes[axis.var]))
            for axis, extent in zip(op.axis, op.shape, strict=True)
        )
        cell = tuple(axis.var for axis in axes)
        buffers = self._outputs(nest)

        init: Stmt | None = None
        if formula.combiner is None:
            body: Stmt = Block(op.name, axes, _stores(buffers, cell, formula.values), spatial)
        else:
            init = Block(
                f"{op.name}_init",
                axes,
                _stores(buffers, cell, formula.init or formula.combiner.identity_element),
                spatial,
            )
            axes += tuple(
                BlockAxis(axis.var, span, self._on_buffers(analyzer.simplify(nest.axes[axis.var])), reduces=True)
                for axis, span in formula.spans.items()
            )
            totals = formula.combiner.combine([Load(buffer, cell) for buffer in buffers], formula.values)
            update = guarded(formula.where, _simultaneous_stores(buffers, cell, totals))
            reducing = self._on_buffers(analyzer.simplify(ops.all_of(reducing_guards)))
            body = Block(op.name, axes, update, ops.all_of([spatial, reducing]))

        hints = prefetches(self._schedule, self._placement, nest, self._buffers)
        first_reduction = next((loop for loop in nest.loops if loop.leaf.reduces), None)
        if init is not None and first_reduction is None:
            body, init = sequence([init, body]), None
        for loop in reversed(nest.loops):
            body = self._loop(loop, sequence([*hints.get(loop, ()), self.level(loop, body)]))
            if loop.extent.reads:
                # The extent may be read only for elements that exist.
                known = [
                    part
                    for part in ops.conjuncts(spatial)
                    if not part.free & (nest.loops[-1].variables - loop.outer.variables)
                ]
                body = guarded(ops.all_of(known), body)
            if init is not None and not loop.leaf.reduces:
                init = self._loop(loop, init)
            if init is not None and loop is first_reduction:
                body, init = sequence([init, body]), None
        return body


def _stores(buffers: Sequence[Buffer], cell: tuple[Expr, ...], values: Sequence[Expr]) -> Stmt:
    return sequence(Store(buffer, cell, value) for buffer, value in zip(buffers, values, strict=True))


def _simultaneous_stores(buffers: Sequence[Buffer], cell: tuple[Expr, ...], values: Sequence[Expr]) -> Stmt:
    if len(buffers) == 1:
        return _stores(buffers, cell, values)
    names = [Var(f"next_{buffer.name}", buffer.dtype, holds_data=True) for buffer in buffers]
    body = _stores(buffers, cell, names)
    for name, value in reversed(list(zip(names, values, strict=True))):
        body = Let(name, value, body)
    return body


def _requirements(schedule: Schedule) -> list[Requirement]:
    requirements: list[Requirement] = []
    for op in schedule._definitions:
        if isinstance(op, ComputeOp):
            for fault in op._checked.faults:
                raise BoundsError(fault)
            requirements += op._checked.requirements
            sizes = [extent for extent in op.shape if not isinstance(extent, IntImm)]
            requirements += [Requirement(size >= 0, f"the size {size} of {op.name} is negative") for size in sizes]
    for stage in schedule.stages:
        for split in stage.relations:
            if isinstance(split, Split):
                sizes = [size for size in (split.factor, split.nparts) if size is not None and size.free]
                requirements += [
                    Requirement(size >= 1, f"{split.parent.name} is split by {size}, which must be positive")
                    for size in sizes
                ]
    return requirements


def _check_axes_are_own(schedule: Schedule, sizes: frozenset[Var]) -> None:
    for op in schedule._definitions:
        if isinstance(op, ComputeOp):
            used = frozenset().union(*(expr.free for expr in (*op._formula.expressions(), *op.shape)))
            for var in used - sizes - {axis.var for axis in (*op.axis, *op.reduce_axis)}:
                raise ProgramError(
                    explain(
                        f"{op.name} uses {var.name}, which is not one of its axes and has no value",
                        op.line,
                        "Reduce over a reduction axis. Put a size in an argument's shape, or make it an argument.",
                    )
                )


@deep_recursion()
def to_function(schedule: Schedule, args: Sequence[Any], *, add_inputs: bool = False) -> PrimFunc:
    """Return the block IR of a schedule, taking the given tensors and variables in order.

    With `add_inputs`, inputs and sizes that `args` leaves out are appended rather than refused.
    """
    params: list[Buffer | Var] = []
    buffers: dict[Tensor, Buffer] = {}
    visible: set[Stage] = {stage for stage in schedule.stages if stage.is_output}

    def add(arg: Any) -> None:
        if isinstance(arg, Tensor):
            stage = schedule._stage_of.get(arg.op)
            if stage is None and not isinstance(arg.op, PlaceholderOp):
                raise _refuse(
                    f"{arg.name} is an argument, but the schedule does not compute it",
                    "Pass its op to te.create_schedule too.",
                )
            tensor = stage.origin_op.output(arg.value_index) if stage else arg
            if tensor in buffers:
                raise _refuse(f"{arg.name} is an argument twice")
            arg = buffers[tensor] = Buffer(arg.name, arg.shape, arg.dtype)
            visible.update([stage] if stage else [])
        elif not isinstance(arg, Var) or any(arg is param for param in params):
            raise _refuse(f"{arg!r} cannot be an argument", "Pass tensors and variables, each once.")
        params.append(arg)

    for arg in args:
        add(arg)
    for op in schedule._definitions:
        if isinstance(op, PlaceholderOp) and op.output(0) not in buffers:
            if not add_inputs:
                raise _refuse(f"the input {op.name} is missing from the arguments", "Add it to the list.")
            add(op.output(0))
    shapes = [extent for buffer in buffers.values() for extent in buffer.shape]
    sizes = frozenset().union(*(part.free for part in (*shapes, *params) if isinstance(part, Expr)))
    if add_inputs:
        unbound = {var for op in schedule._definitions for extent in op.shape for var in extent.free} - sizes
        params += sorted(unbound, key=lambda var: var.serial)
        sizes |= unbound
    _check_axes_are_own(schedule, sizes)

    analyzer, requirements = Analyzer().with_sizes(shapes), []
    for requirement in _requirements(schedule):
        condition = analyzer.simplify(requirement.condition)
        if not analyzer.holds(condition):
            requirements.append(Requirement(condition, requirement.message))
            analyzer = analyzer.assuming(condition)
    placement = Placement(schedule, visible, analyzer)
    body = _Emitter(schedule, placement, buffers).level(placement.root)
    return PrimFunc(tuple(params), body, tuple(requirements), {PROVED_SAFE: True})
