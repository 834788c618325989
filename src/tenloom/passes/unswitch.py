"""Loop unswitching: moves a condition out of the loops that it does not depend on, such as a test for padding.

for c in range(8):                          if x > 0:
    P[c] = A[x - 1, c] if x > 0 else 0  =>      for c in range(8): P[c] = A[x - 1, c]
                                            else:
                                                for c in range(8): P[c] = 0
"""

from dataclasses import replace

from tenloom.ir.expr import Expr
from tenloom.ir.stmt import For, If, PrimFunc, Stmt, Store
from tenloom.ir.visit import map_children, rewrite, subexpressions
from tenloom.target.machine import Machine


def _decided(store: Store, condition: Expr, side: int) -> Store:
    def rule(part: Expr) -> Expr:
        return part.args[side] if part.op == "if_then_else" and part.args[0] is condition else part

    return replace(store, value=rewrite(store.value, rule))


def _lifted(loop: For) -> Stmt:
    body = loop.body
    if isinstance(body, Store):
        choices = (part.args[0] for part in subexpressions(body.value) if part.op == "if_then_else")
        condition = next((each for each in choices if not each.reads and loop.var not in each.free), None)
        if condition is not None:
            body = If(condition, _decided(body, condition, 1), _decided(body, condition, 2))
    if not isinstance(body, If) or body.otherwise is None or body.condition.reads or loop.var in body.condition.free:
        return loop
    return If(body.condition, replace(loop, body=body.body), replace(loop, body=body.otherwise))


def unswitch_loops(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass. LLVM does this itself, but a C compiler that optimises for size or at -O2 does not."""

    def visit(stmt: Stmt) -> Stmt:
        stmt = map_children(stmt, visit)
        return _lifted(stmt) if isinstance(stmt, For) else stmt

    return replace(function, body=visit(function.body))
