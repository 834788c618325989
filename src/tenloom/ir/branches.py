"""What the two branches of a conditional share.

Anything that treats each branch on its own takes 2**n steps for n nested conditionals that share a value, unless it
handles that value once, before the branch.
"""

from tenloom.ir.expr import CONDITIONALS, EFFECTS, Expr
from tenloom.ir.visit import subexpressions

_NONE: frozenset[Expr] = frozenset()


def shared_conditionals(conditional: Expr) -> list[Expr]:
    """Return the conditionals inside one that are evaluated whichever branch it takes, inner ones first."""
    known: dict[Expr, frozenset[Expr]] = {}

    def within(choice: Expr) -> frozenset[Expr]:
        first, second = sorted(choice.args[1:], key=lambda branch: branch.depth)
        return certain(choice.args[0]) | (certain(first) and certain(first) & certain(second))

    def certain(expr: Expr) -> frozenset[Expr]:
        if not expr.args:
            return _NONE
        if expr not in known:
            if expr.op in CONDITIONALS:
                known[expr] = within(expr) | {expr}
            else:
                short_circuits = expr.dtype == "bool" and expr.op in ("and", "or")
                known[expr] = _NONE.union(*map(certain, expr.args[:1] if short_circuits else expr.args))
        return known[expr]

    if not (found := within(conditional)):
        return []
    # Calls keep their order, and are made as often as they are written.
    if any(part.op in EFFECTS and part.op != "checked" for part in subexpressions(conditional, reading=True)):
        return []
    return sorted((part for part in subexpressions(conditional) if part in found), key=lambda part: part.depth)
