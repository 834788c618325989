"""`tvm.tir.stmt`: statements by their classic names and constructors, for passes that users write."""

from collections.abc import Iterable, Mapping
from typing import Any

from tenloom.base.errors import ProgramError, user_line
from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.ir import ops, stmt
from tenloom.ir.expr import Var
from tenloom.ir.stmt import Allocate, Block, BufferRegion, LoopKind, Stmt

__all__ = [
    "Allocate", "Block", "BufferRegion", "BufferStore", "Evaluate", "For", "ForKind", "IfThenElse", "LetStmt",
    "SeqStmt", "Stmt", "While", "stmt_list", "stmt_seq",
]  # fmt: skip


class ForKind:
    """How a loop's iterations run."""

    SERIAL, PARALLEL, VECTORIZED = LoopKind.SERIAL, LoopKind.PARALLEL, LoopKind.VECTORIZED
    UNROLLED, THREAD_BINDING = LoopKind.UNROLLED, LoopKind.THREAD


_NUMBERED = (ForKind.SERIAL, ForKind.PARALLEL, ForKind.VECTORIZED, ForKind.UNROLLED, ForKind.THREAD_BINDING)


def _statement(given: Any) -> Stmt:
    return given if isinstance(given, Stmt) else stmt.Evaluate(ops.convert(given))


def _loop(
    loop_var: Var,
    min: Any,
    extent: Any,
    kind: Any,
    body: Any,
    thread_binding: Any = None,
    annotations: Mapping[str, Any] | None = None,
) -> stmt.For:
    if isinstance(thread_binding, Stmt):  # Before v0.8, a device came between the kind and the body.
        body, thread_binding = thread_binding, None
    kind = _NUMBERED[kind] if isinstance(kind, int) and 0 <= kind < len(_NUMBERED) else kind
    if not isinstance(loop_var, Var) or not isinstance(kind, LoopKind):
        raise ProgramError.here("a loop is For(variable, start, extent, tir.ForKind.SERIAL, body)")
    start, count = (ops.as_index(ops.convert_index(each, "a loop's bound")) for each in (min, extent))
    tag = getattr(thread_binding, "thread_tag", "")
    return stmt.For(loop_var, start, count, _statement(body), kind, None, dict(annotations or {}), user_line(), tag)


def _branch(condition: Any, then_case: Any, else_case: Any = None) -> stmt.If:
    otherwise = None if else_case is None else _statement(else_case)
    return stmt.If(ops.cast("bool", condition), _statement(then_case), otherwise)


def stmt_seq(*args: Any) -> Stmt:
    """Join statements into one."""
    return stmt.sequence(map(_statement, args))


def stmt_list(statement: Stmt) -> list[Stmt]:
    """Return the statements of a sequence, or any other statement alone."""
    flat = stmt.sequence([statement])
    return list(flat.stmts) if isinstance(flat, stmt.Seq) else [flat]


def _sequence(seq: Iterable[Any]) -> Stmt:
    return stmt_seq(*seq)


def _kind(name: str, ours: type, build: Any) -> Any:
    return node_kind(name, lambda _: True, build, ours)


For = _kind("For", stmt.For, _loop)
For.Serial, For.Parallel, For.Vectorized, For.Unrolled = _NUMBERED[:4]
IfThenElse = _kind("IfThenElse", stmt.If, _branch)
SeqStmt = _kind("SeqStmt", stmt.Seq, _sequence)
BufferStore = _kind("BufferStore", stmt.Store, lambda buffer, value, indices: buffer.vstore(indices, value))
Evaluate = _kind("Evaluate", stmt.Evaluate, _statement)
LetStmt = _kind("LetStmt", stmt.Let, lambda var, value, body: stmt.Let(var, ops.convert(value), _statement(body)))
While = _kind("While", stmt.While, lambda condition, body: stmt.While(ops.cast("bool", condition), _statement(body)))
