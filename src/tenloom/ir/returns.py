"""Functions that return a number. Before one is lowered or interpreted, each `ret` becomes a store."""

from dataclasses import replace

from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.calls import assertion
from tenloom.ir.expr import FALSE, TRUE, Expr, Load
from tenloom.ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    If,
    LoopKind,
    PrimFunc,
    Seq,
    Stmt,
    Store,
    While,
    sequence,
)
from tenloom.ir.visit import children, map_children, statements


def _returned(stmt: Stmt) -> list[Expr]:
    return [each.value.args[0] for each in statements(stmt) if isinstance(each, Evaluate) and each.value.op == "ret"]


def result_dtype(function: PrimFunc) -> str | None:
    """Return the dtype of what a function returns, if it returns anything."""
    found = sorted({value.dtype for value in _returned(function.body)})
    if len(found) > 1:
        raise ProgramError.here(f"a function returns both {' and '.join(found)}", "Convert them to one dtype.")
    return found[0] if found else None


def storing_result(body: Stmt, result: Buffer) -> Stmt:
    """Return a body that stores its number in a buffer of no dimensions, and then skips whatever is left."""
    flag = Buffer("returned", (), "bool")
    has_returned = Load(flag, ())

    def visit(stmt: Stmt) -> Stmt:
        if not _returned(stmt):
            return stmt
        match stmt:
            case Evaluate():
                return Seq((Store(result, (), ops.cast(result.dtype, stmt.value.args[0])), Store(flag, (), TRUE)))
            case Seq():
                rest: Stmt = NOTHING
                for part in reversed(stmt.stmts):
                    is_skipped = rest is not NOTHING and _returned(part)
                    rest = sequence([visit(part), If(~has_returned, rest) if is_skipped else rest])
                return rest
            case While():
                return While(ops.all_of([~has_returned, stmt.condition]), visit(stmt.body))
            case For(kind=LoopKind.SERIAL | LoopKind.UNROLLED):
                return replace(stmt, body=If(~has_returned, visit(stmt.body)))
            case For() | Block():
                where = (
                    f"the block {stmt.name}" if isinstance(stmt, Block) else f"the {stmt.kind.value} loop {stmt.var}"
                )
                raise ProgramError.here(f"a function cannot return from {where}, which runs in no fixed order")
        return map_children(stmt, visit)

    check = NOTHING if _always_returns(body) else Evaluate(assertion(has_returned, "the function did not return"))
    return Allocate((flag,), sequence([Store(flag, (), FALSE), visit(body), check]))


def _always_returns(stmt: Stmt) -> bool:
    if isinstance(stmt, If):
        return stmt.otherwise is not None and all(map(_always_returns, children(stmt)))
    if isinstance(stmt, Evaluate):
        return stmt.value.op == "ret"
    return not isinstance(stmt, For | While | Block) and any(map(_always_returns, children(stmt)))


def with_result_parameter(function: PrimFunc, name: str) -> PrimFunc:
    """Return a function that puts what it would return in a last parameter."""
    if (dtype := result_dtype(function)) is None:
        return function
    result = Buffer(name, (), dtype)
    return replace(function.with_body(storing_result(function.body, result)), params=(*function.params, result))
