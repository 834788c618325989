"""What is inlined when memory is scarce."""

from tenloom.auto.graph import DEEPEST_CHAIN, Graph, formula_of
from tenloom.auto.structure import cost_of
from tenloom.ir.expr import Load
from tenloom.te.stage import Stage

# A stage this cheap is recomputed for each read, by up to this many readers.
_CHEAP, _FEW_READERS = 3, 3


def only_pads(stage: Stage) -> bool:
    """Tell whether a stage reads one element where its position allows, and is a constant elsewhere."""
    value = formula_of(stage).values[0]
    if value.op != "if_then_else":
        return False
    inside, element, filler = value.args
    return isinstance(element, Load) and not inside.reads and not filler.reads


class EmbeddedGraph(Graph):
    """Padding is never a copy of a whole tensor: a rule copies only the part that it is about to read."""

    is_lean = False  # Whether rules give up speed to need less scratch.

    def _should_inline(self, stage: Stage) -> bool:
        formula, reads = formula_of(stage), self.uses[stage]
        if formula.combiner is not None or any(use.depth > DEEPEST_CHAIN for use in reads):
            return False
        cost = cost_of(*formula.values)
        if cost == 0 or (len(reads) == 1 and (only_pads(stage) or cost <= _CHEAP)):
            return True
        return self.is_read_once(stage) or (len(reads) <= _FEW_READERS and cost <= _CHEAP)
