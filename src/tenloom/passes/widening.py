"""Gives each reduction of 16-bit floats an accumulator of float32, whatever its schedule.

for k:                          for tile: wide[tile] = float32(C[...])
    for tile:             =>    for k:
        C[...] += ...               for tile: wide[tile] += float32(...)
                                for tile: C[...] = float16(wide[tile])
"""

from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.ir.accumulation import narrow_accumulators, store_to
from tenloom.ir.stmt import PrimFunc, Stmt, sequence
from tenloom.passes.reduction_nests import ReductionNest, rewrite_nests
from tenloom.target.machine import Machine


def _widened(nest: ReductionNest) -> Stmt:
    wide = {cell: nest.temporary(cell, "wide") for cell in nest.cells}
    loop = nest.accumulating_in(wide)
    fill = nest.over_tile(sequence(store_to(wide[cell], nest.cells[cell]) for cell in wide), "widen")
    drain = nest.over_tile(sequence(store_to(nest.cells[cell], wide[cell]) for cell in wide), "round")
    return nest.between([each.source for each in wide.values()], fill, loop, drain)


def widen_accumulators(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    return replace(function, body=rewrite_nests(function.body, size_variables(function), narrow_accumulators, _widened))
