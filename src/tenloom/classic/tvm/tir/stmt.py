"""`tvm.tir.stmt`: statements by their classic names and constructors, for passes that users write."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenloom.base.errors import ProgramError, user_line
from tenloom.classic import absent
from tenloom.classic.block_spellings import LOOP_KINDS
from tenloom.classic.tvm.tir.blocks import Block, BlockRealize, BufferRegion, MatchBufferRegion
from tenloom.classic.tvm.tir.expr import node_kind
from tenloom.ir import calls, ops, stmt
from tenloom.ir.expr import Pointer, Var, all_same, node
from tenloom.ir.stmt import Allocate, LoopKind, Stmt

__all__ = [
    "Allocate",
    "AssertStmt",
    "Block",
    "BlockRealize",
    "BufferRegion",
    "BufferStore",
    "Evaluate",
    "For",
    "ForKind",
    "IfThenElse",
    "LetStmt",
    "MatchBufferRegion",
    "Prefetch",
    "SeqStmt",
    "Stmt",
    "While",
    "stmt_list",
    "stmt_seq",
]  # fmt: skip


class ForKind:
    """How a loop's iterations run."""

    SERIAL, PARALLEL, VECTORIZED = LoopKind.SERIAL, LoopKind.PARALLEL, LoopKind.VECTORIZED
    UNROLLED, THREAD_BINDING = LoopKind.UNROLLED, LoopKind.THREAD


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
    kind = LOOP_KINDS[kind] if isinstance(kind, int) and 0 <= kind < len(LOOP_KINDS) else kind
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


def _assertion(condition: Any, message: Any, body: Any = 0) -> Stmt:
    return stmt_seq(calls.assertion(condition, getattr(message, "value", message)), body)


def _prefetch(buffer: stmt.Buffer, bounds: Sequence[stmt.Range]) -> Stmt:
    if len(bounds) != len(buffer.shape) or not bounds:
        raise ProgramError.here(f"a prefetch of {buffer.name} needs a range for each dimension")
    counters = [Var(f"ax{at}") for at in range(len(bounds))]
    made: Stmt = stmt.Evaluate(node("prefetch", "void", Pointer(buffer, counters, "")))
    for var, span in reversed(list(zip(counters, bounds, strict=True))):
        made = _loop(var, span.min, span.extent, ForKind.SERIAL, made)
    return made


def _prefetched(loop: stmt.For) -> tuple[stmt.Buffer, list[stmt.Range]] | None:
    """Return the buffer and the box of a nest of loops that does nothing but prefetch that box."""
    nest = [loop]
    while isinstance(inner := nest[-1].body, stmt.For):
        nest.append(inner)
    place = inner.value.args[0] if isinstance(inner, stmt.Evaluate) and inner.value.op == "prefetch" else None
    if not isinstance(place, Pointer) or not all_same(place.indices, [each.var for each in nest]):
        return None
    return place.source, [stmt.Range(each.min, each.extent) for each in nest]


def _prefetch_part(position: int) -> property:
    def get(loop: stmt.For) -> Any:
        if (found := _prefetched(loop)) is None:
            raise AttributeError("this loop is not a prefetch")
        return found[position]

    return property(get)


for _position, _name in enumerate(("buffer", "bounds")):
    setattr(stmt.For, _name, _prefetch_part(_position))


def _kind(name: str, ours: type, build: Any) -> Any:
    return node_kind(name, lambda _: True, build, ours)


For = _kind("For", stmt.For, _loop)
For.Serial, For.Parallel, For.Vectorized, For.Unrolled = LOOP_KINDS[:4]
IfThenElse = _kind("IfThenElse", stmt.If, _branch)
SeqStmt = _kind("SeqStmt", stmt.Seq, _sequence)
BufferStore = _kind("BufferStore", stmt.Store, lambda buffer, value, indices: buffer.vstore(indices, value))
Evaluate = _kind("Evaluate", stmt.Evaluate, _statement)
LetStmt = _kind("LetStmt", stmt.Let, lambda var, value, body: stmt.Let(var, ops.convert(value), _statement(body)))
While = _kind("While", stmt.While, lambda condition, body: stmt.While(ops.cast("bool", condition), _statement(body)))
AssertStmt = node_kind("AssertStmt", lambda each: each.value.op == "assert", _assertion, stmt.Evaluate)
Prefetch = node_kind("Prefetch", lambda loop: _prefetched(loop) is not None, _prefetch, stmt.For)


__getattr__ = absent.attributes(__name__)
