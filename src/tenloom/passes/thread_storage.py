"""Gives each buffer of a GPU kernel its storage scope, and makes a shared one cover all threads' parts."""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.analysis.threads import is_shared, is_thread_loop, is_virtual, is_within_block, launch_extents
from tenloom.analysis.verify import size_variables
from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.arith.spans import Span, sweep
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.stmt import Allocate, Block, Buffer, For, Let, PrimFunc, Range, Stmt
from tenloom.ir.visit import map_children, replace_buffers
from tenloom.target.machine import Machine

# For each variable that differs between the threads of a block: its values, if they are known.
_Varying = Mapping[Var, Span | None]


def _covering(span: Range, whole: Expr, varying: _Varying, sizes: frozenset[Var]) -> Range:
    if varying.keys().isdisjoint(span.min.free):
        return span
    swept = {var: each for var, each in varying.items() if each is not None}
    starts = sweep(Analyzer(), form_of(span.min), swept)
    if starts is not None:
        first, extent = starts.low.to_expr(), (starts.high - starts.low + form_of(span.extent)).to_expr()
        if varying.keys().isdisjoint(first.free) and extent.free <= sizes:
            return Range(first, extent)
    return Range(ZERO, whole)


def place_thread_storage(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    sizes = size_variables(function)

    def place(stmt: Allocate, launch: Mapping[str, Expr], around: list[For], varying: _Varying) -> Stmt:
        windows, scoped = dict(stmt.windows), dict[Buffer, Buffer]()
        for buffer in stmt.buffers:
            shared = is_shared(buffer, launch, around)
            if shared and windows.get(buffer):
                spans = zip(windows[buffer], buffer.shape, strict=True)
                windows[buffer] = tuple(_covering(span, whole, varying, sizes) for span, whole in spans)
            if buffer.scope == "global" and launch:
                scoped[buffer] = replace(buffer, scope="shared" if shared else "local")
        return replace_buffers(replace(stmt, windows=windows), scoped)

    def visit(stmt: Stmt, launch: Mapping[str, Expr], around: list[For], varying: _Varying) -> Stmt:
        named: list[tuple[Var, Expr]] = []
        if is_thread_loop(stmt):
            launch, around = launch if around else launch_extents(stmt), [*around, stmt]
            if is_within_block(stmt.thread) or (is_virtual(stmt.thread) and stmt.thread != "cthread"):
                first = form_of(stmt.min)
                varying = {**varying, stmt.var: Span(first, first + form_of(stmt.extent) - 1)}
        elif isinstance(stmt, Allocate) and around:
            stmt = place(stmt, launch, around, varying)
        elif isinstance(stmt, For | Let):
            named = [(stmt.var, stmt.min if isinstance(stmt, For) else stmt.value)]
        elif isinstance(stmt, Block):
            named = [(axis.var, axis.value) for axis in stmt.axes]
        if varying:
            derived = [var for var, value in named if value.reads or not varying.keys().isdisjoint(value.free)]
            varying = {**varying, **dict.fromkeys(derived)}
        return map_children(stmt, lambda child: visit(child, launch, around, varying))

    return replace(function, body=visit(function.body, {}, [], {}))
