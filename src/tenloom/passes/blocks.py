"""Replaces each block by its body, in terms of the loops around it."""

from dataclasses import replace

from tenloom.analysis.accesses import without_blocks
from tenloom.ir.stmt import PrimFunc
from tenloom.target.machine import Machine


def remove_blocks(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    return replace(function, body=without_blocks(function.body))
