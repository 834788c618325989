"""Finds work that neighbouring iterations of a parallel loop repeat, such as packing the operand that they share."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tenloom.ir.calls import has_effects
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.stmt import REGISTER_SCOPE, Allocate, Buffer, For, If, Seq, Stmt
from tenloom.ir.visit import buffers_read, buffers_written, children, expressions, statements


class Prologue(NamedTuple):
    """The first statements inside an allocation. They only fill some of its buffers, alike wherever `key` is equal."""

    length: int
    buffers: tuple[Buffer, ...]
    key: Expr


def _outermost_allocations(stmt: Stmt) -> Iterator[Allocate]:
    if isinstance(stmt, Allocate):
        yield stmt
    for child in children(stmt) if isinstance(stmt, If) else ():
        yield from _outermost_allocations(child)


def _key(roots: Collection[Expr], var: Var, inner: Collection[Var]) -> Expr | None:
    """Return the one quotient through which some expressions depend on a variable, or zero if they do not."""
    keys, pending, seen = set[Expr](), list(roots), set[int]()
    while pending:
        part = pending.pop()
        if part is var:
            return None
        if part.op == "floordiv" and part.args[0] is var and not part.reads and part.free.isdisjoint(inner):
            keys.add(part)
        elif var in part.free and id(part) not in seen:
            seen.add(id(part))
            pending += part.args
    return None if len(keys) > 1 else next(iter(keys), ZERO)


def _prologue(loop: For, allocation: Allocate) -> Prologue | None:
    parts = allocation.body.stmts if isinstance(allocation.body, Seq) else ()
    changing, found = buffers_written(loop), None
    for length in range(1, len(parts)):
        first, rest = Seq(parts[:length]), Seq(parts[length:])
        inside = list(statements(first))
        own = {buffer for stmt in inside if isinstance(stmt, Allocate) for buffer in stmt.buffers}
        buffers = tuple(each for each in allocation.buffers if each in buffers_written(first))
        used = [*expressions(first), *(each.shape[0] for each in buffers)]
        key = _key(used, loop.var, {stmt.var for stmt in inside if hasattr(stmt, "var")})
        if key is None or not (buffers_read(first) & changing | buffers_written(first)) <= {*own, *buffers}:
            break
        if buffers and buffers_written(rest).isdisjoint(buffers) and all(x.scope != REGISTER_SCOPE for x in buffers):
            found = Prologue(length, buffers, key) if any(each.reads for each in used) else None
    return found


def repeated_prologues(loop: For) -> dict[Stmt, Prologue]:
    """Return the prologue of each allocation that an iteration of a lowered loop may begin with."""
    found = {each: _prologue(loop, each) for each in _outermost_allocations(loop.body)}
    prologues: dict[Stmt, Prologue] = {each: own for each, own in found.items() if own is not None}
    return {} if prologues and any(map(has_effects, expressions(loop))) else prologues
