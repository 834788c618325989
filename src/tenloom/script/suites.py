"""Collects what a suite of script says, and closes it into a statement, a block or a function."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.ir.expr import TRUE, Expr, Var
from tenloom.ir.stmt import ROOT_ATTRS, Allocate, Block, BlockAxis, Buffer, BufferRegion, Range, Stmt, View, sequence
from tenloom.ir.visit import buffers_read, buffers_written, expressions, statements, substitute
from tenloom.script.alignments import with_alignments
from tenloom.script.source import refusal

Wrapper = Callable[[Stmt], Stmt]


@dataclass
class Suite:
    """The statements of one indented suite so far."""

    kind: str  # "function", "block" or "plain".
    repeats: bool = False  # Whether it may run any number of times, or not at all.
    # Statements, and functions that wrap all that follows them.
    items: list[Stmt | Wrapper] = field(default_factory=list)
    # What the suite defines as it goes, which what belongs to the whole suite therefore cannot use.
    variables: set[Var] = field(default_factory=set)
    buffers: set[Buffer] = field(default_factory=set)
    hoisted: dict[Buffer, tuple[Range, ...] | None] = field(default_factory=dict)
    views: dict[Buffer, BufferRegion] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # What has been assigned to plain names.
    threads: list[Var] = field(default_factory=list)
    axes: list[BlockAxis] = field(default_factory=list)
    said: dict[str, Any] = field(default_factory=dict)  # By the name of the form that said it.

    def allocate(self, buffer: Buffer, window: tuple[Range, ...] | None, hoists: bool) -> None:
        """Give the rest of the suite a buffer, or all of it if that can be done."""
        self.buffers.add(buffer)
        sizes = [*buffer.shape, *buffer.strides, buffer.elem_offset, *_ends(window or ())]
        if hoists and self.kind != "plain" and not self._is_local(*sizes):
            self.hoisted[buffer] = window
        else:
            self.items.append(lambda body: _allocation({buffer: window}, body))

    def view(self, buffer: Buffer, region: BufferRegion) -> None:
        """Give the rest of the suite a view."""
        self.views[buffer] = region
        self.items.append(lambda body: View(buffer, region, body))

    def _is_local(self, *exprs: Expr) -> bool:
        if any(not self.variables.isdisjoint(expr.free) for expr in exprs):
            return True
        return any(expr.reads for expr in exprs)

    def outside_axes(self, expr: Expr, role: str) -> Expr:
        """Return an expression in terms of what is defined around the block."""
        self._check_outer(role, expr)
        return substitute(expr, {axis.var: axis.value for axis in self.axes})

    def _check_outer(self, role: str, *exprs: Expr) -> None:
        for var in sorted({var for expr in exprs for var in expr.free} & self.variables, key=lambda var: var.serial):
            remedy = f"Define {var.name} with T.meta_var, or outside the block."
            raise refusal(f"{role} cannot use {var.name}, which the body of the block computes", remedy)

    def outer_regions(self, regions: tuple[BufferRegion, ...]) -> tuple[BufferRegion, ...]:
        """Return declared regions as seen from outside, where the block's own buffers do not exist."""
        found = []
        for region in regions:
            while region.buffer in self.views:
                region = self.views[region.buffer]
            self._check_outer("a region", *_ends(region.region))
            found += [region] * (region.buffer not in self.buffers)
        return tuple(found)

    def standing_alone(self, init: Stmt) -> Stmt:
        """Return an init with its own copy of each view that it needs, since it runs apart from the body."""
        for buffer, region in reversed(self.views.items()):
            if buffer in _buffers_used(init):
                init = View(buffer, region, init)
        self._check_outer("T.init", *expressions(init))
        for buffer in _buffers_used(init) & self.buffers:
            remedy = f"Allocate {buffer.name} outside the block."
            raise refusal(f"T.init cannot use {buffer.name}, which each instance of the block allocates anew", remedy)
        return init

    def close(self) -> Stmt:
        """Return the suite's statements as one."""
        following: list[Stmt] = []
        for item in reversed(self.items):
            if isinstance(item, Stmt):
                following.append(item)
            else:
                following = [item(sequence(following[::-1]))]
        return _allocation(self.hoisted, sequence(following[::-1]))

    def block(self, name: str) -> Block:
        """Return the block that the suite describes."""
        said, predicate = self.said, self.said.get("where", TRUE)
        regions = said.get("reads"), said.get("writes")
        return Block(
            name, tuple(self.axes), self.close(), predicate, said.get("init"), *regions, said.get("block_attr", {})
        )

    def without_root(self) -> tuple[Stmt, dict[str, Any]]:
        """Return a function's body and attributes. The root block is implicit, so a written one is taken apart."""
        attrs = self.said.get("func_attr", {})
        match self.items:
            case [Block(name="root" | "", axes=(), init=None) as root] if root.predicate is TRUE:
                body = with_alignments(_allocation(self.hoisted, root.body))
                return body, attrs | ({ROOT_ATTRS: root.attrs} if root.attrs else {})
        return with_alignments(self.close()), attrs


def _ends(spans: tuple[Range, ...]) -> list[Expr]:
    return [end for span in spans for end in (span.min, span.extent)]


def _buffers_used(stmt: Stmt) -> set[Buffer]:
    viewed = {each.source.buffer for each in statements(stmt) if isinstance(each, View)}
    return buffers_read(stmt) | buffers_written(stmt) | viewed


def _allocation(windows: dict[Buffer, tuple[Range, ...] | None], body: Stmt) -> Stmt:
    if not windows:
        return body
    made = Allocate(tuple(windows), body, {buffer: window for buffer, window in windows.items() if window is not None})
    if not isinstance(body, Allocate):
        return made
    return replace(body, buffers=made.buffers + body.buffers, windows={**made.windows, **body.windows})
