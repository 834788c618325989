"""`tvm.tir.schedule.analysis`: questions that leave no mark in a schedule's trace."""

from tenloom.classic import absent
from tenloom.ir.visit import buffers_written
from tenloom.tir.schedule import BlockRV, Schedule

__all__ = ["has_block", "is_output_block"]


def has_block(sch: Schedule, block_name: str) -> bool:
    """Tell whether the function being scheduled has a block of a name."""
    return any(site.stmt.name == block_name for tree in sch._candidates() for site in tree.blocks())


def is_output_block(sch: Schedule, block: BlockRV) -> bool:
    """Tell whether a block writes an argument."""
    written = buffers_written(sch.get(block))
    return any(not written.isdisjoint(tree.function.params) for tree in sch._trees.values())


__getattr__ = absent.attributes(__name__)
