"""Adapts a GEMM to instructions that multiply 2x2 matrices of words, as Arm's `smmla` and `bfmmla` do.

Lowering uses them in any register tile. They are quickest if its height is even and its weights lie in pairs of steps.
"""

from tenloom.auto.graph import formula_of
from tenloom.auto.matching import Contraction
from tenloom.auto.structure import is_fixed, size_of, uses
from tenloom.target.machine import Machine
from tenloom.te.axis import IterVar
from tenloom.te.narrow.arithmetic import unscaled
from tenloom.te.stage import Stage

# With fewer, joining the words in each tile takes fewer instructions.
_FEWEST_ROWS = 48


def dot_product_of(sums: Stage) -> str:
    """Return the operator of a stage's terms, apart from their scales."""
    return unscaled(formula_of(sums).values[0]).op


def multiplies_matrices(machine: Machine, sums: Stage) -> bool:
    """Tell whether the machine has such an instruction for a stage's terms."""
    return dot_product_of(sums) in machine.matrix_products


def pair_words(machine: Machine, sums: Stage, table: Stage) -> list[IterVar] | None:
    """Lay out a table of steps by columns so that each column's words for two steps adjoin, if that helps.

    Return its new loops, which end with the column and the step within a pair.
    """
    step, reads = sums.op.reduce_axis[-1], formula_of(sums).loads()
    by_steps = all(uses(read, [step]) for read in reads if read.source.op is table.origin_op)
    if not multiplies_matrices(machine, sums) or not by_steps or size_of(step) < 2:
        return None
    return table.transform_layout(lambda *at: [*at[:-2], at[-2] // 2, at[-1], at[-2] % 2])


def repays_pairing(found: Contraction, has_whole_vectors: bool) -> bool:
    """Tell whether it pays to pair the words of an operand that is packed at each run, which slows the packing."""
    is_plain = has_whole_vectors and len(found.columns) == 1 and is_fixed([*found.columns, *found.stage.op.reduce_axis])
    return is_plain and size_of(*found.rows) >= _FEWEST_ROWS


def is_paired(table: Stage) -> bool:
    """Tell whether `pair_words` has laid out a table."""
    return table._plan.layout is not None
