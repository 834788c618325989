"""Gives each reduction of 16-bit floats an accumulator of float32, whatever its schedule.

for k:                          for tile: wide[tile] = float32(C[...])
    for tile:             =>    for k:
        C[...] += ...               for tile: wide[tile] += float32(...)
                                for tile: C[...] = float16(wide[tile])
"""

from dataclasses import replace

from tenloom.analysis.verify import size_variables
from tenloom.ir import ops
from tenloom.ir.accumulation import narrow_accumulators, update_in_float32
from tenloom.ir.expr import ZERO, Expr, Load, Var
from tenloom.ir.stmt import Block, BlockAxis, PrimFunc, Range, Stmt, Store, sequence
from tenloom.ir.visit import exchanged, substitute_in
from tenloom.passes.reduction_nests import ReductionNest, rewrite_nests
from tenloom.target.machine import Machine


def _store(cell: Load, value: Expr) -> Stmt:
    return Store(cell.source, cell.indices, ops.cast(cell.dtype, value))


def _placed_at(block: Block, axes: list[BlockAxis]) -> Stmt:
    """Exchange a block's spatial axes for others."""
    spatial = {axis.var: axis.value for axis in block.axes if not axis.reduces}
    return substitute_in(replace(block, axes=(*axes, *(axis for axis in block.axes if axis.reduces))), spatial)


def _widened(nest: ReductionNest) -> Stmt:
    wide = {cell: nest.temporary(cell, "wide") for cell in nest.cells}
    # `promote_accumulators` wants the block's axes to be the indices of its accumulator.
    axes: dict[Expr, BlockAxis] = {}
    for each in wide.values():
        for index, extent in zip(each.indices, each.source.shape, strict=True):
            axes.setdefault(index, BlockAxis(Var(f"v{len(axes)}"), Range(ZERO, extent), index))
    inside = {cell: Load(each.source, [axes[at].var for at in each.indices]) for cell, each in wide.items()}
    update = update_in_float32(nest.block.body, inside, lambda cell, value: _store(inside[cell], value))
    loop = exchanged(nest.steps[0], nest.block, _placed_at(replace(nest.block, body=update), list(axes.values())))
    fill = nest.over_tile(sequence(_store(wide[cell], nest.cells[cell]) for cell in wide), "widen")
    drain = nest.over_tile(sequence(_store(nest.cells[cell], wide[cell]) for cell in wide), "round")
    return nest.between([each.source for each in wide.values()], fill, loop, drain)


def widen_accumulators(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    return replace(function, body=rewrite_nests(function.body, size_variables(function), narrow_accumulators, _widened))
