"""Substitutes inlined stages into the expressions that read them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from tenloom.arith.analyzer import Analyzer
from tenloom.ir.expr import ZERO, Expr, Load, Var, node
from tenloom.ir.ops import as_index, cast, conditional, const, fold
from tenloom.ir.visit import rewrite_loads, subexpressions, substitute
from tenloom.te.formula import Formula
from tenloom.te.rewrites import unconditional_parts
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp

if TYPE_CHECKING:
    from tenloom.te.schedule import Schedule


class Inliner:
    """Expands expressions so that they read only stages that have storage."""

    def __init__(
        self, schedule: Schedule, is_inlined: Callable[[Stage], bool] = lambda stage: stage._plan.inlined
    ) -> None:
        self._schedule, self._is_inlined = schedule, is_inlined

    def formula(self, stage: Stage) -> Formula:
        """Return a stage's formula, expanded."""
        formula: Formula = stage.op._checked.formula
        formula = formula.map(self.expand)
        if not any(_divides_by_a_size(index) for load in formula.loads() for index in load.indices):
            return formula
        # Reshapes that undo each other cancel only where the axes are known to be in range, which loops may not show.
        inside = Analyzer()
        for axis, extent in zip(stage.op.axis, stage.op.shape, strict=True):
            inside = inside.within(axis.var, ZERO, extent)

        def simplified(load: Load) -> Expr:
            return load.with_args([inside.simplify(at) if _divides_by_a_size(at) else at for at in load.indices])

        return formula.map(lambda expr: rewrite_loads(expr, simplified))

    def expand(self, root: Expr) -> Expr:
        """Return an expression, expanded."""
        expanded: dict[Expr, Expr] = {}

        def expand_load(load: Load) -> Expr:
            if load not in expanded:
                stage = self._schedule[load.source]
                if not self._is_inlined(stage):
                    # One name for the tensor, whichever version of its operation was read.
                    return Load(stage.origin_op.output(load.source.value_index), load.indices)
                value = stage.op._checked.formula.values[load.source.value_index]
                positions = {axis.var: as_index(at) for axis, at in zip(stage.op.axis, load.indices, strict=True)}
                inlined = rewrite_loads(substitute(value, positions), expand_load)
                if inlined.is_index and load.dtype == "int32":
                    # Storing would have wrapped an exact index to 32 bits.
                    inlined = fold(node("cast", "int32", inlined))
                expanded[load] = _still_checked(inlined, value, positions)
            return expanded[load]

        return rewrite_loads(root, expand_load)


def _divides_by_a_size(index: Expr) -> bool:
    parts = subexpressions(index) if index.is_index and not index.reads else ()
    return any(part.op in ("floordiv", "floormod") and part.args[1].free for part in parts)


def _still_checked(inlined: Expr, formula: Expr, positions: Mapping[Var, Expr]) -> Expr:
    """Keep the check of each position from data that the formula does not itself read at."""
    for var, at in positions.items():
        always = (part for part in unconditional_parts([formula]) if isinstance(part, Load))
        if at.reads and not any(index is var for load in always for index in load.indices):
            for check in (part for part in unconditional_parts([at]) if part.op == "checked"):
                # This always holds, but the simplifier does not reason about floats.
                inlined = conditional("if_then_else", cast("float32", check) >= 0, inlined, const(0, inlined.dtype))
    return inlined


def _inline_where(schedule: Schedule, wanted: Callable[[ComputeOp], bool]) -> None:
    hosts = {stage.attach_stage for stage in (*schedule.stages, *schedule.groups)}
    for stage in schedule.stages:
        op, plan = stage.op, stage._plan
        chosen = plan.relations or plan.marks or plan.attachment or plan.inlined or plan.layout or plan.buffering
        if chosen or stage in hosts or stage.is_output or stage._needs_storage() is not None:
            continue
        if isinstance(op, ComputeOp) and op.formula.combiner is None and wanted(op):
            stage.compute_inline()


def _is_elementwise(op: ComputeOp) -> bool:
    own = [id(axis.var) for axis in op.axis]
    return all(list(map(id, load.indices)) == own for load in op.formula.loads())


def inline_injective(sch: Schedule) -> None:
    """Inline every stage that is not a reduction or an output, and that has not been scheduled."""
    _inline_where(sch, lambda op: True)


def inline_elementwise(sch: Schedule) -> None:
    """Like `inline_injective`, but only for stages that read each input at their own position."""
    _inline_where(sch, _is_elementwise)
