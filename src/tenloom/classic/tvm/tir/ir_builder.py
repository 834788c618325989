"""`tvm.tir.ir_builder`."""

from tenloom.classic.spellings import renaming
from tenloom.tir import ir_builder
from tenloom.tir.ir_builder import BufferVar

__all__ = ["BufferVar", "IRBuilder", "create"]


class IRBuilder(ir_builder.IRBuilder):
    """A builder that also takes a loop's kind by its old keyword."""

    for_range = renaming(ir_builder.IRBuilder.for_range, for_type="kind")


def create() -> IRBuilder:
    """Return an empty builder."""
    return IRBuilder()
