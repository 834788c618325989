"""Moves guards out of loops, and into their bounds where a guard only cuts a loop short."""

from dataclasses import replace

from tenloom.analysis.threads import is_thread_loop
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of, inequality, margin
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var, constant_value
from tenloom.ir.stmt import Allocate, Evaluate, For, If, LoopKind, PrimFunc, Seq, Stmt, guarded, sequence
from tenloom.ir.visit import map_children, substitute
from tenloom.passes.simplify import Simplifier, in_each_nest
from tenloom.target.machine import Machine


def solve(form: Linear, var: Var) -> tuple[bool, Expr] | None:
    """Rewrite `form >= 0` as `var >= bound` (True) or as `var < bound` (False)."""
    atoms = [atom for atom in form.terms if var in atom.free]
    if len(atoms) != 1:
        return None
    atom = atoms[0]
    coefficient, rest = form.terms[atom], form.without(atom).to_expr()
    from_below = coefficient > 0
    bound = -(rest // coefficient) if from_below else rest // -coefficient + 1
    if atom is var:
        return from_below, bound
    divisor = constant_value(atom.args[1]) if atom.op == "floordiv" else None
    if divisor is None or divisor <= 0:
        return None
    beyond = form_of(atom.args[0]) - form_of(bound) * divisor
    return solve(beyond if from_below else -beyond - 1, var)


def _wrapped(guards: list[Expr], stmt: Stmt) -> Stmt:
    return guarded(ops.all_of(guards), stmt)


def _only_prefetches(stmt: Stmt) -> bool:
    while isinstance(stmt, For):
        stmt = stmt.body
    return isinstance(stmt, Evaluate) and stmt.value.op == "prefetch"


def _lift(stmt: Stmt) -> tuple[list[Expr], Stmt]:
    """Split a statement into conditions on indices alone, and what runs if they all hold."""
    if isinstance(stmt, If) and stmt.otherwise is None:
        parts = list(ops.conjuncts(stmt.condition))
        inner, body = _lift(stmt.body)
        guards = dict.fromkeys([*(part for part in parts if not part.reads), *inner])
        return list(guards), _wrapped([part for part in parts if part.reads], body)
    if isinstance(stmt, Allocate):
        inner, body = _lift(stmt.body)
        return inner, replace(stmt, body=body)
    if isinstance(stmt, Seq) and stmt.stmts:
        lifted = [_lift(part) for part in stmt.stmts]
        # A prefetch can be skipped along with the work beside it.
        needed = [guards for guards, body in lifted if not _only_prefetches(body)] or [[]]
        common = set.intersection(*map(set, needed))
        rest = [_wrapped([guard for guard in guards if guard not in common], body) for guards, body in lifted]
        return [guard for guard in needed[0] if guard in common], sequence(rest)
    if isinstance(stmt, For):
        # Threads keep their guards, so that they stay in step.
        return ([], stmt) if stmt.kind is LoopKind.THREAD else _lift_from_loop(stmt)
    return [], map_children(stmt, lambda child: _wrapped(*_lift(child)))


def _lift_from_loop(loop: For) -> tuple[list[Expr], Stmt]:
    guards, body = _lift(loop.body)
    if not guards:
        return [], loop.spanning(loop.min, loop.extent, body)
    outer, kept = [], []
    start, end = loop.min, loop.min + loop.extent
    for guard in guards:
        if loop.var not in guard.free:
            outer.append(guard)
            continue
        form = margin(guard)
        solved = None if form is None or end.reads else solve(form, loop.var)
        if form is None or solved is None:
            kept.append(guard)
            continue
        from_below, bound = solved
        # If the guard fails even at the loop's most favourable end, nothing runs.
        favourable = loop.min + loop.extent - 1 if from_below else loop.min
        weakest = form_of(substitute(form.to_expr(), {loop.var: favourable}))
        if weakest.terms:
            outer.append(inequality(weakest.reduced()))
        if not from_below:
            end = ops.binary("min", end, bound)
        elif loop.kind in (LoopKind.SERIAL, LoopKind.PARALLEL):
            start = ops.binary("max", start, bound)
        else:
            kept.append(guard)  # Lanes and unrolled copies keep their fixed positions.
    limit = constant_value(loop.extent) or loop.limit
    changed = replace(loop, min=start, extent=end - start, limit=limit, body=_wrapped(kept, body))
    return list(dict.fromkeys(outer)), changed


def tighten_loops(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def tightened(nest: Stmt, analyzer: Analyzer) -> Stmt:
        return Simplifier().visit(_wrapped(*_lift(nest)), analyzer)

    # The passes for threads leave indices to simplify.
    return in_each_nest(function, lambda stmt: isinstance(stmt, If) or is_thread_loop(stmt), tightened)
