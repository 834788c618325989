"""Loop partitioning: splits a loop where its body switches from one source to another, as a concatenation's does.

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
from tenloom.passes.simplify import Simplifier, in_each_nest
from tenloom.target.machine import Machine


def _switches(expr: Expr) -> bool:
    return expr.op == "if_then_else" and expr.args[1].reads and expr.args[2].reads


def _cuts(loop: Stmt) -> set[int]:
    """Return the ends of a loop's pieces, if it has several."""
    if not isinstance(loop, For) or loop.kind not in (LoopKind.SERIAL, LoopKind.VECTORIZED):
        return set()
    start, extent, found = constant_value(loop.min), constant_value(loop.extent), set[int]()
    if not isinstance(loop.body, Store) or start is None or extent is None:
        return found
    for part in subexpressions(*expressions(loop.body), reading=True):
        form = margin(part.args[0]) if _switches(part) else None
        solved = None if form is None else solve(form, loop.var)
        if solved is not None and isinstance(solved[1], IntImm) and start < solved[1].value < start + extent:
            found |= {start, solved[1].value, start + extent}
    return found


class _Cutter(Simplifier):
    def rebuild_loop(self, loop: For, outside: Analyzer) -> Stmt:
        if not (cuts := _cuts(loop)):
            return super().rebuild_loop(loop, outside)
        if any(buffer.scope == REGISTER_SCOPE for buffer in buffers_read(loop) | buffers_written(loop)):
            return super().rebuild_loop(loop, outside)  # Lanes of a register keep their places.
        ranges = itertools.pairwise(sorted(cuts))
        pieces = [replace(loop, min=index_const(begin), extent=index_const(end - begin)) for begin, end in ranges]
        return sequence(Simplifier().visit(piece, outside) for piece in pieces)


def cut_into_pieces(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    return in_each_nest(function, lambda stmt: bool(_cuts(stmt)), _Cutter().visit)
