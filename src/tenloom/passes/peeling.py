"""Peels a loop's last iteration if only that one can take a branch, as where an intrinsic's tile is cut off."""

from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.ir.expr import ONE, constant_value, index_const
from tenloom.ir.stmt import For, If, LoopKind, PrimFunc, Stmt, sequence
from tenloom.ir.visit import statements
from tenloom.passes.simplify import Simplifier, entry_analyzer
from tenloom.target.machine import Machine


def _branches(stmt: Stmt) -> int:
    return sum(isinstance(each, If) and each.otherwise is not None for each in statements(stmt))


class _Peeler(Simplifier):
    def rebuild_loop(self, loop: For, outside: Analyzer) -> Stmt:
        extent, plain = constant_value(loop.extent), loop.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
        if extent and plain and not loop.min.reads and (before := _branches(loop)):
            main = Simplifier().visit(replace(loop, extent=index_const(extent - 1)), outside)
            if _branches(main) < before:
                last = replace(loop, min=loop.min + (extent - 1), extent=ONE)
                return sequence([self.visit(main, outside), self.visit(last, outside)])
        return super().rebuild_loop(loop, outside)


def peel_last_iterations(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    if not _branches(function.body):
        return function
    return replace(function, body=_Peeler().visit(function.body, entry_analyzer(function)))
