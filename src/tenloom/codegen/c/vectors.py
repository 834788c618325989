"""Turns a vector loop into whole-vector moves to and from registers, around plain arithmetic on each lane.

    for j in vectorized(4):             a = local(4); b = local(4); move(a, A[4 * i], 4)
        B[4 * i + j] = A[4 * i + j] * 2  =>  for j in unroll(4): b[j] = a[j] * 2
                                        move(B[4 * i], b, 4)

A GPU has vector loads and stores but no vector arithmetic, so nothing is lost.
"""

from collections.abc import Callable
from dataclasses import replace

from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, Load, Pointer, Var, index_const, node
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, LoopKind, Stmt, Store, sequence
from tenloom.ir.visit import rebuilt, subexpressions, substitute, substitute_in

MOVE = "move_vector"
WIDEST_BYTES = 16

# Whether some lanes of a buffer, from an index on, can move at once.
Movable = Callable[[Buffer, Linear, int], bool]


def _move(to: Load, origin: Load, lanes: int) -> Stmt:
    places = Pointer(to.source, to.args, "w"), Pointer(origin.source, origin.args, "r")
    return Evaluate(node(MOVE, "void", *places, index_const(lanes)))


class _Stager:
    def __init__(self, loop: For, lanes: int, movable: Movable) -> None:
        self._loop, self._lanes, self._movable = loop, lanes, movable
        self._registers: dict[Load, Buffer] = {}

    def _pieces(self, element: Load) -> list[Load]:
        """Return the first element of each vector that covers what the lanes touch, or none if they are scattered."""
        index, var = element.args[0], self._loop.var
        stride = form_of(index).stride(var)
        if index.reads or stride is None or not stride.same_as(Linear(1)):
            return []
        first = form_of(substitute(index, {var: self._loop.min}))
        count = min(self._lanes & -self._lanes, WIDEST_BYTES // dtypes.size_of(element.dtype))
        while count > 1 and not self._movable(element.source, first, count):
            count //= 2
        starts = range(0, self._lanes, count) if count > 1 else ()
        return [Load(element.source, [(first + start).to_expr()]) for start in starts]

    def _moves(self, element: Load, registers: Buffer, *, loading: bool) -> list[Stmt]:
        pieces = self._pieces(element)
        count = self._lanes // len(pieces)
        pairs = [(Load(registers, [index_const(at * count)]), piece) for at, piece in enumerate(pieces)]
        return [_move(*(pair if loading else pair[::-1]), count) for pair in pairs]

    def _register(self, element: Load) -> Buffer:
        return Buffer(f"{element.source.name}.lanes", (index_const(self._lanes),), element.dtype, "local")

    def _from_registers(self, expr: Expr, done: dict[Expr, Expr]) -> Expr:
        """Replace the loads that every lane certainly makes."""
        if not expr.reads or self._loop.var not in expr.free or expr in done:
            return done.get(expr, expr)
        if type(expr) is Load and self._pieces(expr):
            registers = self._registers.setdefault(expr, self._register(expr))
            return Load(registers, [self._loop.var - self._loop.min])
        lazy = expr.op == "if_then_else" or (expr.dtype == "bool" and expr.op in ("and", "or"))
        certain = 1 if lazy else len(expr.args)
        done[expr] = rebuilt(
            expr, [*(self._from_registers(arg, done) for arg in expr.args[:certain]), *expr.args[certain:]]
        )
        return done[expr]

    def staged(self, store: Store) -> Stmt:
        loop, target = self._loop, Load(store.buffer, store.indices)
        outgoing = self._pieces(target)
        if type(store.value) is Load and outgoing and store.value.dtype == target.dtype:
            incoming = self._pieces(store.value)
            if len(incoming) == len(outgoing):
                count = self._lanes // len(outgoing)
                return sequence(_move(to, origin, count) for to, origin in zip(outgoing, incoming, strict=True))
        value = self._from_registers(store.value, {})
        made = list(self._registers.values())
        before = [move for load, held in self._registers.items() for move in self._moves(load, held, loading=True)]
        after: list[Stmt] = []
        if outgoing:
            made.append(self._register(target))
            store, after = Store(made[-1], (loop.var - loop.min,), value), self._moves(target, made[-1], loading=False)
        each_lane = replace(loop, kind=LoopKind.UNROLLED, body=replace(store, value=value))
        return Allocate(tuple(made), sequence([*before, each_lane, *after]))


def _common_choice(value: Expr, var: Var) -> Expr | None:
    """Return a choice in a value that guards loads, and that every lane certainly makes the same way."""
    if value.op == "if_then_else":
        return value if var not in value.args[0].free and var in value.free and value.reads else None
    lazy = value.dtype == "bool" and value.op in ("and", "or")
    shallow = [] if lazy or isinstance(value, Load) or value.depth > 12 else value.args
    return next((found for arg in shallow if (found := _common_choice(arg, var)) is not None), None)


def _exchanged(expr: Expr, old: Expr, new: Expr) -> Expr:
    if expr is old or expr.depth <= old.depth:
        return new if expr is old else expr
    return rebuilt(expr, [_exchanged(arg, old, new) for arg in expr.args])


def with_vector_moves(loop: For, movable: Movable, branches: int = 2) -> Stmt:
    """Return a statement that does what a vector loop does, and has no vector loop."""
    body, plain = loop.body, replace(loop, kind=LoopKind.SERIAL)
    if not isinstance(loop.extent, IntImm):
        if loop.limit is None or loop.extent.reads:
            return plain
        full = with_vector_moves(replace(loop, extent=index_const(loop.limit)), movable, branches)
        return If(loop.extent >= loop.limit, full, plain)
    lanes = loop.extent.value
    if lanes > 4 * WIDEST_BYTES:
        if lanes % WIDEST_BYTES:
            return plain
        group, lane = Var(f"{loop.var.name}.group"), Var(f"{loop.var.name}.lane")
        body = substitute_in(body, {loop.var: loop.min + group * WIDEST_BYTES + lane})
        inner = For(lane, ZERO, index_const(WIDEST_BYTES), body, LoopKind.VECTORIZED)
        return For(group, ZERO, index_const(lanes // WIDEST_BYTES), with_vector_moves(inner, movable, branches))
    if (
        isinstance(body, If)
        and body.otherwise is None
        and loop.var not in body.condition.free
        and not body.condition.reads
    ):
        return If(body.condition, with_vector_moves(replace(loop, body=body.body), movable, branches))
    if not isinstance(body, Store) or lanes < 2 or loop.min.reads:
        return replace(loop, kind=LoopKind.UNROLLED)
    choice = _common_choice(body.value, loop.var) if branches else None
    if choice is not None and not any(part.op == "checked" for part in subexpressions(choice.args[0])):
        values = [_exchanged(body.value, choice, ops.cast(choice.dtype, side)) for side in choice.args[1:]]
        sides = [replace(loop, body=replace(body, value=value)) for value in values]
        return If(choice.args[0], *(with_vector_moves(side, movable, branches - 1) for side in sides))
    return _Stager(loop, lanes, movable).staged(body)
