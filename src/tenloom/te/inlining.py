"""Substitutes inlined stages into the expressions that read them."""

from tenloom.ir.expr import Expr, Load, node
from tenloom.ir.ops import as_index, fold
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.te.formula import Formula
from tenloom.te.schedule import Schedule
from tenloom.te.stage import Stage


class Inliner:
    """Expands expressions so that they read only stages that have storage."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def formula(self, stage: Stage) -> Formula:
        """Return a stage's formula, expanded."""
        formula: Formula = stage.op._checked.formula
        return formula.map(self.expand)

    def expand(self, root: Expr) -> Expr:
        """Return an expression, expanded."""
        expanded: dict[Expr, Expr] = {}

        def expand_load(load: Load) -> Expr:
            if load not in expanded:
                stage = self._schedule[load.source]
                if not stage._plan.inlined:
                    # One name for the tensor, whichever version of its operation was read.
                    return Load(stage.origin_op.output(load.source.value_index), load.indices)
                value = stage.op._checked.formula.values[load.source.value_index]
                positions = {axis.var: as_index(at) for axis, at in zip(stage.op.axis, load.indices, strict=True)}
                inlined = rewrite_loads(substitute(value, positions), expand_load)
                if inlined.is_index and load.dtype == "int32":
                    # Storing would have wrapped an exact index to 32 bits.
                    inlined = fold(node("cast", "int32", inlined))
                expanded[load] = inlined
            return expanded[load]

        return rewrite_loads(root, expand_load)
