"""Finds, in a nest of unrolled loops, what plain C can do better than an element at a time from a full index."""

from collections.abc import Callable
from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, form_of
from tenloom.ir import ops
from tenloom.ir.expr import Expr, IntImm, Load, Pointer, constant_value
from tenloom.ir.stmt import Buffer, For, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import expressions, loads, map_children, redirect_own_accesses, statements, substitute

WORD_BYTES = 4
_LONGEST_UNROLLED_VECTOR = 16


def is_unrolled(loop: For) -> bool:
    """Tell whether a loop is written out. A short vector loop is, since there are no vectors."""
    short = loop.kind is LoopKind.VECTORIZED and (constant_value(loop.extent) or 0) <= _LONGEST_UNROLLED_VECTOR
    return isinstance(loop.extent, IntImm) and (loop.kind is LoopKind.UNROLLED or short)


def widened_word(loop: For) -> tuple[Pointer, Pointer] | None:
    """If a vector loop stores four neighbouring int8 as int16, return where they go and where they come from."""
    store = loop.body
    if (
        loop.kind is not LoopKind.VECTORIZED
        or constant_value(loop.extent) != WORD_BYTES
        or not isinstance(store, Store)
    ):
        return None
    read = store.value.args[0] if store.value.op == "cast" else None
    if not isinstance(read, Load) or (store.buffer.dtype, read.dtype) != ("int16", "int8"):
        return None
    indices = store.indices[0], read.args[0]
    steps = [None if at.reads else form_of(at).stride(loop.var) for at in indices]
    if not all(step is not None and step.same_as(Linear(1)) for step in steps):
        return None
    to, origin = (substitute(at, {loop.var: loop.min}) for at in indices)
    return Pointer(store.buffer, [to], "w"), Pointer(read.source, [origin], "r")


def corners(tile: For, analyzer: Analyzer, wanted: Callable[[Buffer], bool]) -> dict[Buffer, Expr]:
    """Return, for each buffer whose accesses in a tile are constant distances from one element, that element."""
    inner = [stmt for stmt in statements(tile) if isinstance(stmt, For | Let)]
    if not all(isinstance(stmt, For) and is_unrolled(stmt) and isinstance(stmt.min, IntImm) for stmt in inner):
        return {}
    own = {stmt.var for stmt in inner}
    accesses = [(read.source, read.args[0]) for read in loads(*expressions(tile))]
    accesses += [(stmt.buffer, stmt.indices[0]) for stmt in statements(tile) if isinstance(stmt, Store)]
    found: dict[Buffer, Expr] = {}
    for buffer in filter(wanted, dict.fromkeys(buffer for buffer, _ in accesses)):
        indices = [at for each, at in accesses if each is buffer]
        if any(at.reads for at in indices):
            continue
        forms = list(map(form_of, indices))
        outer = [Linear(0, {atom: times for atom, times in form.terms.items() if atom not in own}) for form in forms]
        corner = outer[0] + min(form.const for form in forms)
        shared = all(each.same_as(outer[0]) for each in outer) and corner.to_expr().free.isdisjoint(own)
        # C may not even form an address outside an array.
        inside = analyzer.proves(corner) and analyzer.proves(form_of(ops.product(buffer.shape)) - corner)
        if corner.terms and shared and inside and any(not at.free.isdisjoint(own) for at in indices):
            found[buffer] = corner.to_expr()
    return found


def from_corners(tile: For, found: dict[Buffer, Expr]) -> tuple[Stmt, dict[Buffer, Buffer]]:
    """Return a tile that counts from some corners, and the buffer that begins at each."""
    views = {buffer: replace(buffer, name=f"{buffer.name}.tile") for buffer in found}

    def moved(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        if buffer not in found:
            return buffer, indices
        return views[buffer], ((form_of(indices[0]) - form_of(found[buffer])).to_expr(),)

    def visit(stmt: Stmt) -> Stmt:
        return map_children(redirect_own_accesses(stmt, moved), visit)

    return visit(tile), views
