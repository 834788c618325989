"""Walking and rebuilding expressions and statements."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from tenloom.ir.expr import Expr, Load, Pointer, Var
from tenloom.ir.ops import fold
from tenloom.ir.stmt import (
    Allocate,
    Block,
    Buffer,
    BufferRegion,
    Evaluate,
    For,
    If,
    Let,
    Range,
    Seq,
    Stmt,
    Store,
    View,
    While,
    sequence,
)

_WITH_BODY = (For, Block, If, Allocate, Let, While, View)


def subexpressions(*roots: Expr, reading: bool = False) -> Iterator[Expr]:
    """Yield each distinct node once, parents first and from left to right. With `reading`, only those that read."""
    seen: set[int] = set()
    pending = list(roots[::-1])
    while pending:
        expr = pending.pop()
        if (expr.reads or not reading) and id(expr) not in seen:
            seen.add(id(expr))
            yield expr
            pending += expr.args[::-1]


def loads(*roots: Expr) -> list[Load]:
    """Return the distinct loads in expressions."""
    return [expr for expr in subexpressions(*roots, reading=True) if isinstance(expr, Load)]


def rebuilt(expr: Expr, args: list[Expr]) -> Expr:
    """Return `expr` on new operands, or `expr` itself if they are its own."""
    for new, old in zip(args, expr.args, strict=True):
        if new is not old:
            return fold(expr.with_args(args))
    return expr


def rewrite(root: Expr, rule: Callable[[Expr], Expr], enter: Callable[[Expr], bool] = lambda expr: True) -> Expr:
    """Apply `rule` to each node, operands first, skipping whole subtrees that `enter` rejects."""
    done: dict[int, Expr] = {}

    def visit(expr: Expr) -> Expr:
        result = done.get(id(expr))
        if result is None:
            result = expr
            if enter(expr):
                args = [visit(arg) for arg in expr.args]
                result = rebuilt(expr, args)
                # A node may fold to an operand, as `x + 0` does, and that must not be rewritten twice.
                if result is expr or not any(result is arg for arg in args):
                    result = rule(result)
            done[id(expr)] = result
        return result

    return visit(root)


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Replace variables, all at once."""
    if isinstance(expr, Var):
        return values.get(expr, expr)
    names = values.keys()
    if names.isdisjoint(expr.free):
        return expr
    done: dict[int, Expr] = {}

    def visit(part: Expr) -> Expr:
        if isinstance(part, Var):
            return values.get(part, part)
        if names.isdisjoint(part.free):
            return part
        if id(part) not in done:
            done[id(part)] = rebuilt(part, [visit(arg) for arg in part.args])
        return done[id(part)]

    return visit(expr)


def rewrite_loads(expr: Expr, rule: Callable[[Load], Expr]) -> Expr:
    """Replace each load, inner ones first."""
    if not expr.reads:
        return expr
    return rewrite(expr, lambda part: rule(part) if isinstance(part, Load) else part, lambda part: part.reads)


def unchecked(index: Expr) -> Expr:
    """Return an index without its bounds checks, which change no value. Those of data stay, since they bound it."""
    if not index.reads:
        return index
    return rewrite(index, lambda part: part.args[0] if part.op == "checked" and not part.args[0].reads else part)


def children(stmt: Stmt) -> tuple[Stmt, ...]:
    """Return the statements directly inside `stmt`."""
    if isinstance(stmt, Seq):
        return stmt.stmts
    if not isinstance(stmt, _WITH_BODY):
        return ()
    if isinstance(stmt, If) and stmt.otherwise is not None:
        return stmt.body, stmt.otherwise
    if isinstance(stmt, Block) and stmt.init is not None:
        return stmt.init, stmt.body
    return (stmt.body,)


def statements(root: Stmt) -> Iterator[Stmt]:
    """Yield every statement, parents first and in program order."""
    pending = [root]
    while pending:
        stmt = pending.pop()
        yield stmt
        pending += (stmt.body,) if type(stmt) is For else children(stmt)[::-1]


def map_children(stmt: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """Rebuild `stmt` with `change` applied to the statements directly inside it."""
    if isinstance(stmt, Seq):
        return sequence([change(part) for part in stmt.stmts])
    if not isinstance(stmt, _WITH_BODY):
        return stmt
    if isinstance(stmt, If) and stmt.otherwise is not None:
        return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
    if isinstance(stmt, Block) and stmt.init is not None:
        return replace(stmt, init=change(stmt.init), body=change(stmt.body))
    body = change(stmt.body)
    if body is stmt.body:
        return stmt
    return stmt.spanning(stmt.min, stmt.extent, body) if isinstance(stmt, For) else replace(stmt, body=body)


def exchanged(stmt: Stmt, old: Stmt, new: Stmt) -> Stmt:
    """Put one statement in the place of another."""
    return new if stmt is old else map_children(stmt, lambda child: exchanged(child, old, new))


def own_expressions(stmt: Stmt) -> Iterable[Expr]:
    """Return the expressions that `stmt` itself evaluates, not those of statements inside it."""
    match stmt:
        case Store():
            return (*stmt.indices, stmt.value)
        case For():
            return stmt.min, stmt.extent
        case If() | While():
            return (stmt.condition,)
        case View():
            return _ends(stmt.source.region)
        case Let() | Evaluate():
            return (stmt.value,)
        case Block():
            return (*(axis.value for axis in stmt.axes), stmt.predicate)
        case Allocate():
            shapes = [extent for buffer in stmt.buffers for extent in buffer.shape]
            return (*shapes, *_ends([span for window in stmt.windows.values() for span in window]))
    return ()


def _ends(spans: Iterable[Range]) -> list[Expr]:
    return [end for span in spans for end in (span.min, span.extent)]


def _map_spans(spans: Iterable[Range], change: Callable[[Expr], Expr]) -> tuple[Range, ...]:
    return tuple(Range(change(span.min), change(span.extent)) for span in spans)


def expressions(root: Stmt) -> list[Expr]:
    """Return the expressions of every statement in `root`."""
    return [expr for stmt in statements(root) for expr in own_expressions(stmt)]


def map_own_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """Rebuild `stmt` with `change` applied to the expressions that it evaluates itself."""
    match stmt:
        case Store():
            return Store(stmt.buffer, tuple(change(index) for index in stmt.indices), change(stmt.value))
        case For():
            return stmt.spanning(change(stmt.min), change(stmt.extent), stmt.body)
        case If() | While():
            return replace(stmt, condition=change(stmt.condition))
        case View():
            return replace(stmt, source=replace(stmt.source, region=_map_spans(stmt.source.region, change)))
        case Let() | Evaluate():
            return replace(stmt, value=change(stmt.value))
        case Block():
            axes = tuple(replace(axis, value=change(axis.value)) for axis in stmt.axes)
            return replace(stmt, axes=axes, predicate=change(stmt.predicate))
        case Allocate():
            windows = {buffer: _map_spans(window, change) for buffer, window in stmt.windows.items()}
            return replace(stmt, windows=windows)
    return stmt


def map_layout(buffer: Buffer, change: Callable[[Expr], Expr]) -> Buffer:
    """Return a buffer with `change` applied to its sizes, strides and offset: the same one if none changes."""
    if all(change(part) is part for part in (*buffer.shape, *buffer.strides, buffer.elem_offset)):
        return buffer
    shape, strides = tuple(map(change, buffer.shape)), tuple(map(change, buffer.strides))
    return replace(buffer, shape=shape, strides=strides, elem_offset=change(buffer.elem_offset))


def substitute_in(stmt: Stmt, values: Mapping[Var, Expr]) -> Stmt:
    """Replace variables throughout a statement."""

    def change(expr: Expr) -> Expr:
        return substitute(expr, values)

    def regions(declared: tuple[BufferRegion, ...] | None) -> tuple[BufferRegion, ...] | None:
        return declared and tuple(replace(each, region=_map_spans(each.region, change)) for each in declared)

    if isinstance(stmt, Allocate | View):
        made = stmt.buffers if isinstance(stmt, Allocate) else (stmt.buffer,)
        stmt = replace_buffers(stmt, {old: new for old in made if (new := map_layout(old, change)) is not old})
    stmt = map_own_expressions(stmt, change)
    if isinstance(stmt, Block):
        axes = tuple(replace(axis, domain=_map_spans([axis.domain], change)[0]) for axis in stmt.axes)
        stmt = replace(stmt, axes=axes, reads=regions(stmt.reads), writes=regions(stmt.writes))
    return map_children(stmt, lambda child: substitute_in(child, values))


Access = tuple[Buffer, tuple[Expr, ...]]


def redirect_own_accesses(stmt: Stmt, change: Callable[[Buffer, tuple[Expr, ...]], Access]) -> Stmt:
    """Send each load and store of `stmt` itself to the buffer and position that `change` gives."""

    def redirect(load: Load) -> Expr:
        return load.moved(*change(load.source, load.indices))

    stmt = map_own_expressions(stmt, lambda expr: rewrite_loads(expr, redirect))
    return Store(*change(stmt.buffer, stmt.indices), stmt.value) if isinstance(stmt, Store) else stmt


def replace_buffers(stmt: Stmt, new: Mapping[Buffer, Buffer]) -> Stmt:
    """Put other buffers in the place of some, wherever a statement makes, declares or uses them."""

    def moved(part: BufferRegion) -> BufferRegion:
        return replace(part, buffer=new.get(part.buffer, part.buffer))

    if not new:
        return stmt
    stmt = redirect_own_accesses(stmt, lambda buffer, indices: (new.get(buffer, buffer), indices))
    match stmt:
        case Allocate():
            windows = {new.get(buffer, buffer): window for buffer, window in stmt.windows.items()}
            stmt = Allocate(tuple(new.get(buffer, buffer) for buffer in stmt.buffers), stmt.body, windows)
        case View():
            stmt = View(new.get(stmt.buffer, stmt.buffer), moved(stmt.source), stmt.body)
        case Block():
            reads, writes = (regions and tuple(map(moved, regions)) for regions in (stmt.reads, stmt.writes))
            stmt = replace(stmt, reads=reads, writes=writes)
    return map_children(stmt, lambda child: replace_buffers(child, new))


def _with_viewed(buffers: set[Buffer], root: Stmt) -> set[Buffer]:
    for stmt in reversed([stmt for stmt in statements(root) if isinstance(stmt, View)]):
        if stmt.buffer in buffers:
            buffers.add(stmt.source.buffer)
    return buffers


def buffers_written(root: Stmt) -> set[Buffer]:
    """Return the buffers that `root` writes, directly or through a view."""
    stored = {stmt.buffer for stmt in statements(root) if isinstance(stmt, Store)}
    passed = {each.source for each in loads(*expressions(root)) if isinstance(each, Pointer) and "w" in each.access}
    return _with_viewed(stored | passed, root)


def buffers_read(root: Stmt) -> set[Buffer]:
    """Return the buffers that `root` reads or takes an address in, directly or through a view."""
    return _with_viewed({load.source for load in loads(*expressions(root))}, root)
