"""Replaces each block by its body, in terms of the loops around it."""

from dataclasses import replace

from tenloom.ir.stmt import Block, PrimFunc, Stmt, guarded
from tenloom.ir.visit import map_children, substitute_in
from tenloom.target.machine import Machine


def _without_blocks(stmt: Stmt) -> Stmt:
    if not isinstance(stmt, Block):
        return map_children(stmt, _without_blocks)
    body = substitute_in(_without_blocks(stmt.body), {axis.var: axis.value for axis in stmt.axes})
    return guarded(stmt.predicate, body)


def remove_blocks(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    return replace(function, body=_without_blocks(function.body))
