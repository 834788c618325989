"""Cuts a loop where its body switches from one source to another, as a concatenation's does.

for i in range(8):                         for i in range(3): C[i] = A[i]
    C[i] = A[i] if i < 3 else B[i - 3]  =>  for i in range(3, 8): C[i] = B[i - 3]
"""

import itertools
from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import margin
from tenloom.ir.expr import Expr, IntImm, constant_value, index_const
from tenloom.ir.stmt import REGISTER_SCOPE, For, LoopKind, PrimFunc, Stmt, Store, sequence
from tenloom.ir.visit import buffers_read, buffers_written, expressions, subexpressions
from tenloom.passes.guards import solve
from tenloom.passes.simplify import Simplifier, entry_analyzer
from tenloom.target.machine import Machine


def _switches(expr: Expr) -> bool:
    return expr.op == "if_then_else" and expr.args[1].reads and expr.args[2].reads


def _cuts(loop: For, start: int, end: int) -> set[int]:
    found = set()
    for part in subexpressions(*expressions(loop.body)):
        form = margin(part.args[0]) if _switches(part) else None
        solved = None if form is None else solve(form, loop.var)
        if solved is not None and isinstance(solved[1], IntImm) and start < solved[1].value < end:
            found.add(solved[1].value)
    return found


class _Cutter(Simplifier):
    def rebuild_loop(self, loop: For, outside: Analyzer) -> Stmt:
        start, extent = constant_value(loop.min), constant_value(loop.extent)
        plain = loop.kind in (LoopKind.SERIAL, LoopKind.VECTORIZED) and isinstance(loop.body, Store)
        if not plain or start is None or extent is None or not (cuts := _cuts(loop, start, start + extent)):
            return super().rebuild_loop(loop, outside)
        if any(buffer.scope == REGISTER_SCOPE for buffer in buffers_read(loop) | buffers_written(loop)):
            return super().rebuild_loop(loop, outside)  # Lanes of a register keep their places.
        ranges = itertools.pairwise([start, *sorted(cuts), start + extent])
        pieces = [replace(loop, min=index_const(begin), extent=index_const(end - begin)) for begin, end in ranges]
        return sequence(Simplifier().visit(piece, outside) for piece in pieces)


def cut_into_pieces(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    if not any(map(_switches, subexpressions(*expressions(function.body)))):
        return function
    return replace(function, body=_Cutter().visit(function.body, entry_analyzer(function)))
