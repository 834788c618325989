"""What a GPU inlines. A stage that is stored costs a launch and a trip through memory, so it is nearly everything."""

from tenloom.auto.graph import DEEPEST_CHAIN, Graph, formula_of, is_contraction_operand, is_window_read
from tenloom.auto.structure import cost_of
from tenloom.te.stage import Stage
from tenloom.te.tensor import ComputeOp, Tensor

# Arithmetic that hides behind a read of device memory, and the readers that may each repeat it.
_HIDDEN_COST, _FEW_READERS = 24, 3
# What a window repeats for each tap, or a contraction for each block of its other operand.
_CHEAP = 4


def is_reduction(tensor: Tensor) -> bool:
    """Tell whether a tensor is the result of a reduction."""
    return isinstance(tensor.op, ComputeOp) and bool(tensor.op.reduce_axis)


class GpuGraph(Graph):
    """A schedule on which inlining has been decided for a GPU."""

    def _should_inline(self, stage: Stage) -> bool:
        formula, reads = formula_of(stage), self.uses[stage]
        if formula.combiner is not None or any(use.depth > DEEPEST_CHAIN for use in reads):
            return False
        cost = cost_of(*formula.values)
        if cost == 0:
            return True
        if any(is_window_read(use) or is_contraction_operand(use) for use in reads):
            # The epilogue of a reduction is free where it is, and so is a softmax's quotient.
            finishes = any(is_reduction(load.source) for load in formula.loads())
            return len(reads) == 1 and cost <= _CHEAP and not finishes
        return len(reads) == 1 or (cost <= _HIDDEN_COST and len(reads) <= _FEW_READERS)
