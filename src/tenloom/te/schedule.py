"""A schedule: the stages of a program, and the primitives that add stages."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base.context import PassContext
from tenloom.base.errors import ScheduleError
from tenloom.base.limits import deep_recursion
from tenloom.base.notebook import repr_as_html
from tenloom.ir.expr import Expr, Load
from tenloom.ir.stmt import checked_scope
from tenloom.ir.visit import loads, rewrite_loads, substitute
from tenloom.te import groups, history, rewrites
from tenloom.te.attention.gpu_kernel import GpuBlocking, GpuWriter
from tenloom.te.attention.int16 import Int16Writer
from tenloom.te.attention.kernel import KEY_BLOCK, Blocking, Writer, blocked
from tenloom.te.attention.matching import Attention, match_attention
from tenloom.te.axis import IterVar
from tenloom.te.dot_products import with_dot_products
from tenloom.te.extern import ExternOp
from tenloom.te.inlining import Inliner
from tenloom.te.outline import outline
from tenloom.te.plan import Plan, root_axes
from tenloom.te.primitive import AppliedPrimitive, Refusal, primitive
from tenloom.te.scan import ScanOp, limited_to_steps
from tenloom.te.scatters import as_scatter
from tenloom.te.stage import Stage
from tenloom.te.stage_base import listed
from tenloom.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, post_order
from tenloom.te.trace import Trace


class Schedule:
    """How a program runs. It is only a plan: nothing is built until it is lowered."""

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs = list(outputs)
        self.groups: list[Stage] = []
        self._steps: list[AppliedPrimitive] = []
        # Each time that a stage's operation is replaced: how many steps came before, and the new one.
        self._redefinitions: list[tuple[int, Operation, Operation]] = []
        self._definitions = post_order(outputs)
        self._limited = limited_to_steps(self._definitions, self.outputs)
        wanted = set(outputs)
        self.stages = [Stage(op, self, op in wanted) for op in self._definitions]
        # Every version of an operation leads to its stage.
        self._stage_of = {stage.origin_op: stage for stage in self.stages}
        self._opaque = [stage for stage in self.stages if isinstance(stage.op, ExternOp | ScanOp)]
        for op, limited in self._limited.items():
            stage = self._stage_of[limited] = self._stage_of[op]
            stage._plan = replace(stage._plan, op=limited)
        for stage in self._opaque:
            if isinstance(stage.op, ScanOp):
                groups.gather(self, {self._stage_of[op] for op in stage.op._body}, scan=stage.op)
        # For an automatic schedule: how many steps the rules took, and what has them schedule other outputs.
        self._rules: tuple[int, Callable[[Sequence[Tensor]], Schedule]] | None = None
        # Empty unless a record is kept.
        self._record: list[history.Entry] = []
        if PassContext.current()._option("te.keep_schedule_record"):
            self._record.append(history.Entry("vanilla", history.State.of(self)))

    @property
    def keep_schedule_record(self) -> bool:
        """Whether the option `te.keep_schedule_record` was on when this schedule was created."""
        return bool(self._record)

    @property
    def primitive_record(self) -> list[str]:
        """The name of each recorded primitive, after `vanilla` for the start."""
        return [entry.name for entry in self._record]

    @property
    def schedule_record(self) -> Sequence[Schedule]:
        """An independent copy of the schedule as it stood at each entry of `primitive_record`."""
        return history.Snapshots(self)

    @property
    def tensors(self) -> list[Tensor]:
        """The program's tensors, each after those that it reads. Caches are not among them."""
        return [tensor for op in self._definitions for tensor in op._outputs]

    @property
    def trace(self) -> Trace:
        """The steps so far, to print, to store or to apply to another copy of the program."""
        return Trace._of(self)

    @property
    def stage_map(self) -> dict[Operation, Stage]:
        """The stage of each operation."""
        return {stage.origin_op: stage for stage in self.stages}

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        try:
            return self._stage(key)
        except Refusal as refusal:
            raise ScheduleError.here(refusal.args[0], *refusal.args[1:]) from None

    @deep_recursion()
    def __repr__(self) -> str:
        return "\n".join([f"# schedule({', '.join(stage.name for stage in self.stages)})", *outline(self)])

    _repr_html_ = repr_as_html

    def _took(self, step: AppliedPrimitive, before: Plan | None) -> None:
        self._steps.append(step)
        if self._record:
            self._record += history.entries(self, step, before)

    def _stage(self, key: Any) -> Stage:
        if isinstance(key, Stage) and key._schedule is self:
            return key
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation):
            raise Refusal(f"{key!r} is not a tensor or an operation.")
        if op not in self._stage_of:
            raise Refusal(f"{op.name} is not part of this schedule.", "Pass its op to te.create_schedule too.")
        return self._stage_of[op]

    def _storing(self, args: Sequence[Tensor]) -> Schedule:
        """Return a schedule that stores these whole. The rules plan again if they meant one to be a temporary."""
        if self._rules is None or self._rules[0] != len(self._steps):
            return self
        stages = [self._stage_of[each.op] for each in args if each.op in self._stage_of]
        inner = [each for each in stages if not each.is_output and not isinstance(each.op, PlaceholderOp)]
        is_temporary = any(each._plan.inlined or each._placed_at() or each not in self.stages for each in inner)
        if not is_temporary or not set(self._definitions).issuperset(each.origin_op for each in inner):
            return self
        return self._rules[1]([op.output(0) for op in (*(each.origin_op for each in inner), *self.outputs)])

    def _stand_in(self, rewritten: Tensor, original: Tensor) -> None:
        """Let a tensor of the program that this one was rewritten from name a stage, and be an argument."""
        self._stage_of[original.op] = self._stage(rewritten)

    def _standing_in(self, arg: Any) -> Any:
        """Return this program's own tensor for an argument."""
        stage = self._stage_of.get(arg.op) if isinstance(arg, Tensor) else None
        return arg if stage is None else stage.origin_op.output(arg.value_index)

    def _is_version_of(self, source: Tensor, tensor: Tensor) -> bool:
        return source.value_index == tensor.value_index and self._stage(source) is self._stage(tensor)

    def _add_stage(self, op: ComputeOp, position: int, group: Stage | None, scope: str = "") -> Any:
        stage = self._stage_of[op] = Stage(op, self)
        stage._plan = replace(stage._plan, scope=scope, group=group)
        self.stages.insert(position, stage)
        return op._results()

    def _redefine(self, stage: Stage, op: Operation, *, keep_loops: bool) -> None:
        stage._plan = replace(stage._plan, op=op)
        if not keep_loops:
            stage._plan = replace(stage._plan, leaves=root_axes(op), relations=(), marks={}, prefetches=())
        self._stage_of[op] = stage
        self._redefinitions.append((len(self._steps), stage.origin_op, op))

    def _copy(self, state: history.State | None = None) -> Schedule:
        """Return an independent schedule in the same state, or in an earlier one."""
        state, other = state or history.State.of(self), copy.copy(self)
        plans = {**state.stages, **state.groups}
        # By operation, since a state may be older than the copy that this schedule is.
        twins = {stage.origin_op: copy.copy(stage) for stage in plans}
        for twin, plan in zip(twins.values(), plans.values(), strict=True):
            at, group = plan.attachment, plan.group
            at = at and replace(at, stage=twins[at.stage.origin_op])
            twin._schedule, twin._plan = other, replace(plan, attachment=at, group=group and twins[group.origin_op])
        other.stages, other.groups, other._opaque = (
            [twins[stage.origin_op] for stage in stages if stage.origin_op in twins]
            for stages in (state.stages, state.groups, self._opaque)
        )
        other._stage_of = {op: twins[each.origin_op] for op, each in self._stage_of.items() if each.origin_op in twins}
        other._steps = [*self._steps[: state.taken], *state.partial]
        other._redefinitions = [change for change in self._redefinitions if change[0] < state.taken]
        other.outputs, other._record = list(self.outputs), list(self._record)
        return other

    def __copy__(self) -> Schedule:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        trace = self.trace
        return replayed, (self.outputs, trace.as_json(), dict(trace._given))

    def __deepcopy__(self, memo: object) -> Schedule:
        return self._copy()

    def _save(self) -> tuple[dict[str, Any], dict[Stage, Plan]]:
        members = {name: copy.copy(value) for name, value in vars(self).items()}
        return members, {stage: stage._plan for stage in (*self.stages, *self.groups)}

    def _restore(self, saved: tuple[dict[str, Any], dict[Stage, Plan]]) -> None:
        """Go back to a saved state. Handles of the stages that existed then stay good."""
        vars(self).update(saved[0])
        for stage, plan in saved[1].items():
            stage._plan = plan

    def normalize(self) -> Schedule:
        """Return a copy in which each stage's `op` has the inlined stages substituted into it."""
        other = self._copy()
        other.expand_inlined()
        return other

    @primitive
    def expand_inlined(self) -> None:
        """Substitute the inlined stages into their readers now, so that later steps see what those read."""
        inliner = Inliner(self)
        for stage in self.stages:
            if not stage._plan.inlined and any(self[each]._plan.inlined for each in stage.op.input_tensors):
                self._redefine(stage, stage.op._with_formula(inliner.formula(stage)), keep_loops=True)

    @primitive
    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> Stage:
        """Return a stage that stands for all those on the way from `inputs` to `outputs`, to place them together."""
        last, first = ({self._stage(each) for each in listed(ends)} for ends in (outputs, inputs))
        return groups.gather(self, groups.between(self, first, last, include_first=bool(include_inputs)))

    @primitive
    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """Add a stage that copies `tensor` into `scope`, and make `readers` read the copy."""
        if not isinstance(tensor, Tensor):
            raise Refusal(f"{tensor!r} is not a tensor.")
        source = self._stage(tensor)
        stages = list(dict.fromkeys(map(self._stage, listed(readers))))
        if not stages:
            raise Refusal("No reader is given.")
        for stage in stages:
            op = stage.op if isinstance(stage.op, ExternOp) else stage._compute()
            if not any(self._is_version_of(each, tensor) for each in op.input_tensors):
                reads = ", ".join(each.name for each in stage.op.input_tensors) or "nothing"
                raise Refusal(f"{stage.name} does not read {tensor.name}.", f"It reads: {reads}.")
        stem, taken = tensor.name, {stage.name for stage in self.stages}
        while f"{stem}.{checked_scope(scope)}" in taken:
            stem += ".d"
        cache = rewrites.copy_of(source.op.output(tensor.value_index), f"{stem}.{scope}")

        def redirect(load: Load) -> Expr:
            return Load(cache.output(0), load.indices) if self._is_version_of(load.source, tensor) else load

        for stage in stages:
            if isinstance(stage.op, ExternOp):
                inputs = [cache.output(0) if self._is_version_of(each, tensor) else each for each in stage.op.inputs]
                self._redefine(stage, stage.op._with_inputs(inputs), keep_loops=True)
            else:
                formula = stage.op._checked.formula.map(lambda expr: rewrite_loads(expr, redirect))
                self._redefine(stage, stage.op._with_formula(formula), keep_loops=True)
        self._add_stage(cache, self.stages.index(source) + 1, groups.of_copies(self, source), scope)
        return cache.output(0)

    @primitive
    def cache_write(self, tensor: Any, scope: str) -> Any:
        """Move a stage's computation to a new stage in `scope`, leaving a copy in its place.

        The new tensor has one dimension for each of the stage's spatial loops, in their order. The
        stage's own loops start afresh.
        """
        stages = set(map(self._stage, listed(tensor)))
        if len(stages) != 1:
            raise Refusal("The tensors must be the outputs of one operation.")
        stage = stages.pop()
        cache, rest = rewrites.tiled_cache(stage._compute(), stage._plan, f"{stage.name}.{checked_scope(scope)}")
        self._redefine(stage, rest, keep_loops=False)
        result = self._add_stage(cache, self.stages.index(stage), stage.group, scope)
        self._stage_of[cache]._plan = replace(self._stage_of[cache]._plan, padded=stage._plan.padded)
        return list(cache._outputs) if isinstance(tensor, list | tuple) else result

    @primitive
    def cache_operand(
        self, reader: Any, operand: Any, axes: Sequence[IterVar], scope: str = "global", dtype: str | None = None
    ) -> Tensor:
        """Pack part of `reader`'s expression into a buffer over `axes`, and make `reader` read that buffer.

        This packs data in the order that a loop nest wants it. `operand` is a tensor that `reader`
        reads at one position, or one of `s[reader].operands`. `axes` are axes of `s[reader].op`.
        An integer operand is stored as `dtype`, which must hold every value that it can have.
        """
        stage = self._stage(reader)
        op, axes = stage._compute(), listed(axes)
        known = set(root_axes(op))
        if not all(isinstance(axis, IterVar) and axis in known for axis in axes) or len(set(axes)) < len(axes):
            names = ", ".join(axis.name for axis in root_axes(op))
            raise Refusal(f"The axes must be among those of {stage.name}, each once: {names}.")
        parts = stage.operands
        if isinstance(operand, Tensor):
            parts = [part for part in parts if isinstance(part, Load) and self._is_version_of(part.source, operand)]
        else:
            parts = [part for part in parts if part is operand]
        if len(parts) != 1:
            raise Refusal(
                f"{stage.name} evaluates this operand unconditionally in {len(parts)} different ways.",
                "Exactly one is needed. Pass one element, such as A[i, k], or use cache_read.",
            )
        name = f"{loads(parts[0])[0].source.name}.packed"
        table, changed = rewrites.packed_operand(op, parts[0], axes, name, dtype)
        group = groups.of_table(self, stage, map(self._stage, table.input_tensors))
        self._add_stage(table, self.stages.index(stage), group, checked_scope(scope))
        self._redefine(stage, changed, keep_loops=True)
        return table.output(0)

    @primitive
    def cache_accumulators(self, tensor: Tensor) -> Tensor:
        """Move a reduction of 16-bit floats to a new stage of its float32 accumulators, which the stage then rounds.

        The result is the same, but the operands' conversions can now be cached.
        """
        stage = self._stage(tensor)
        wide, rounding = rewrites.widened(stage._compute())
        self._redefine(stage, rounding, keep_loops=False)
        result: Tensor = self._add_stage(wide, self.stages.index(stage), stage.group)
        return result

    @primitive
    def pad_tiles(self, tensor: Tensor, axis: IterVar) -> None:
        """Compute whole tiles along an axis of a tiled cache, even where they overhang the original tensor.

        That trades a little wasted work for loops with no tails. Nothing that matters reads the extra
        elements: they are zeros or, in a reduction, repeats of other work.
        """
        stage = self._stage(tensor)
        op = stage._compute()
        if not any(axis is own and own.var in op.formula.domain.free for own in op.axis):
            raise Refusal(
                f"No tile of {stage.name} overhangs along that axis.", "Split unevenly, then use cache_write."
            )

        def is_safe(load: Load, analyzer: Analyzer) -> bool:
            source = self._stage(load.source).op
            inside = [(at >= 0) & (at < extent) for at, extent in zip(load.indices, load.source.shape, strict=True)]
            if isinstance(source, ComputeOp):
                positions = {own.var: at for own, at in zip(source.axis, load.indices, strict=True)}
                inside.append(substitute(source.formula.domain, positions))
            return all(map(analyzer.holds, inside))

        self._redefine(stage, rewrites.padded(op, axis, is_safe), keep_loops=True)
        stage._plan = replace(stage._plan, padded=True)

    @primitive
    def use_reciprocal(self, tensor: Tensor) -> None:
        """Rewrite a stage's float32 quotient as a product with the divisor's reciprocal.

        This changes the arithmetic: a result may be 2 units in the last place from the true quotient,
        not half of one. Infinities, NaNs and signed zeros are as for division.
        """
        stage = self._stage(tensor)
        self._redefine(stage, rewrites.with_reciprocal(stage._compute()), keep_loops=True)

    def _attention(self, tensor: Tensor) -> Attention:
        inliner = Inliner(self, lambda stage: isinstance(stage.op, ComputeOp) and stage.op.formula.combiner is None)
        return match_attention(self._stage(tensor)._compute(), inliner.expand)

    @primitive
    def use_online_softmax(self, tensor: Tensor, lanes: int, rows: int, vectors: int, tiles: int) -> None:
        """Compute the only output, which must be attention, a block of keys at a time. Its scores are never stored.

        A register tile has `rows` queries by `vectors` of `lanes` floats, and a task has `tiles` of those.
        This changes the arithmetic: sums are rescaled as the maximum grows, and are divided last.
        """
        blocking = Blocking(lanes, rows, vectors, tiles)
        if not all(isinstance(size, int) and 1 <= size <= KEY_BLOCK for size in blocking) or KEY_BLOCK % (
            lanes * vectors
        ):
            raise Refusal(f"Sizes must be from 1 to {KEY_BLOCK}, which a tile's width must divide.")
        self._fuse_attention(tensor, blocking, lambda found: Int16Writer if found.is_loose else Writer)

    @primitive
    def use_gpu_online_softmax(self, tensor: Tensor, groups: int, lanes: int, rows: int, columns: int) -> None:
        """As `use_online_softmax`, in one GPU kernel whose blocks have `groups` of `lanes` threads.

        A group has `rows` queries, and each of its threads has `columns` keys at a time.
        """
        blocking = GpuBlocking(groups, lanes, rows, columns)
        if not all(isinstance(size, int) and 1 <= size <= KEY_BLOCK for size in blocking) or blocking.keys % 4:
            raise Refusal(f"Sizes must be from 1 to {KEY_BLOCK}, and lanes times columns a multiple of 4.")
        self._fuse_attention(tensor, blocking, lambda found: GpuWriter)

    def _fuse_attention(self, tensor: Tensor, blocking: Any, writer_for: Callable[[Attention], Any]) -> None:
        stage = self._stage(tensor)
        if self._steps or self.outputs != [stage.origin_op]:
            raise Refusal("This must be the first step of a schedule that has no other output.")
        found = self._attention(tensor)
        self._redefine(stage, blocked(stage._compute(), found, blocking, writer_for(found)), keep_loops=False)
        self.stages = [each for each in self.stages if each is stage or isinstance(each.op, PlaceholderOp)]
        self._opaque = [stage]

    @primitive
    def use_dot_products(self, tensor: Tensor, axis: IterVar, first: str, second: str) -> list[Tensor]:
        """Make an int32 sum of int8 or int16 products use dot-product instructions along `axis`.

        Its two factors are taken as the dtypes `first` and `second`. Return the stages that are added: the
        factors' words, and any sums that make up for offsets and changes of sign. The result is the same.
        """
        stage = self._stage(tensor)
        op = stage._compute()
        if stage.group is not None:
            raise Refusal(f"{stage.name} is in a group or a scan.", "Take this step before making a group.")
        added, formula = with_dot_products(op, axis, (first, second), derived=True)
        self._redefine(stage, op._with_formula(formula), keep_loops=False)
        return [self._add_stage(each, self.stages.index(stage), None) for each in added]

    @primitive
    def use_scatter(self, tensor: Tensor) -> list[Tensor]:
        """Send each term of a reduction straight to the one element that takes it, as a histogram's are.

        A term must count only where some data equals an axis, or lies between two edges that depend on the axis.
        Return the stages that are added. The last is an extern, which the stage is left copying.
        """
        stage = self._stage(tensor)
        op = stage._compute()
        if stage.group is not None:
            raise Refusal(f"{stage.name} is in a group or a scan.", "Take this step before making a group.")
        added, formula = as_scatter(op, Inliner(self).formula(stage))
        self._redefine(stage, op._with_formula(formula), keep_loops=False)
        for each in added:
            self._stage_of[each] = Stage(each, self)
            self.stages.insert(self.stages.index(stage), self._stage_of[each])
        self._opaque = [*self._opaque, self._stage_of[added[-1]]]
        return [each.output(0) for each in added]

    @primitive
    def rfactor(
        self, tensor: Tensor, axis: IterVar, factor_axis: int = 0, *, keep_axes: bool = False, widen: bool = True
    ) -> Any:
        """Make a reduction loop a dimension, at `factor_axis`, of a new tensor of partial results.

        The stage is left reducing over that dimension, and its loops start afresh. The new tensor reduces over the
        other loops in their order or, with `keep_axes`, first over the unsplit axes themselves.
        Partial results of a 16-bit float are float32, unless `widen` is false.
        """
        stage = self._stage(tensor)
        op = stage._compute()
        stage._position(axis)
        if not axis.reduces:
            raise Refusal(f"{axis.name} is a spatial loop.", "Only a reduction loop can be factored.")
        rank = len(op.shape) + 1
        if not isinstance(factor_axis, int) or not -rank <= factor_axis < rank:
            raise Refusal(f"factor_axis must be from {-rank} to {rank - 1}.")
        partials, total = rewrites.factored(op, stage._plan, axis, factor_axis % rank, bool(keep_axes), bool(widen))
        self._redefine(stage, total, keep_loops=False)
        return self._add_stage(partials, self.stages.index(stage), stage.group)


def replayed(outputs: list[Operation], steps: Any, given: Any) -> Schedule:
    """Return a new schedule that has taken the steps of a stored trace."""
    return Trace.from_json(steps).apply(create_schedule(outputs), **given)


def create_schedule(ops: Any) -> Schedule:
    """Start a schedule of plain loops for one operation or several, and all that they read."""
    outputs = [each.op if isinstance(each, Tensor) else each for each in listed(ops)]
    for op in outputs:
        if not isinstance(op, Operation):
            raise ScheduleError.here(f"create_schedule got {op!r}", "Pass an operation, such as C.op.")
    return Schedule(list(dict.fromkeys(outputs)))
