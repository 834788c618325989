"""Turns a vector loop into whole-vector moves to and from registers, around plain arithmetic on each lane.

    for j in vectorized(4):             a = local(4); b = local(4); move(a, A[4 * i], 4)
        B[4 * i + j] = A[4 * i + j] * 2  =>  for j in unroll(4): b[j] = a[j] * 2
                                        move(B[4 * i], b, 4)

A GPU has vector loads and stores but no vector arithmetic, so nothing is lost.
"""

from collections.abc import Callable
from dataclasses import replace

from tenloom.arith.linear import Linear, form_of, margin
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, Load, Pointer, Var, index_const, node
from tenloom.ir.stmt import NOTHING, Allocate, Buffer, Evaluate, For, If, LoopKind, Stmt, Store, sequence
from tenloom.ir.visit import rebuilt, substitute, substitute_in

MOVE = "move_vector"
WIDEST_BYTES = 16
_DEEPEST_CHOICE = 16  # Searching deeper could take exponential time.

# Whether some lanes of a buffer, from an index on, can move at once.
Movable = Callable[[Buffer, Linear, int], bool]


def _move(to: Load, origin: Load, lanes: int) -> Stmt:
    places = Pointer(to.source, to.args, "w"), Pointer(origin.source, origin.args, "r")
    return Evaluate(node(MOVE, "void", *places, index_const(lanes)))


def _is_lazy(expr: Expr) -> bool:
    return expr.op == "if_then_else" or (expr.dtype == "bool" and expr.op in ("and", "or"))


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
        certain = 1 if _is_lazy(expr) else len(expr.args)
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


def _in_every_lane(condition: Expr, loop: For) -> Expr | None:
    """Return the condition under which another holds in all the lanes, if that is simple."""
    parts = []
    for part in ops.conjuncts(condition):
        form = margin(part)
        stride = None if form is None else form.stride(loop.var)
        if part.reads or (loop.var in part.free and (stride is None or stride.terms)):
            return None
        worst = loop.min if stride is None or stride.const > 0 else loop.min + loop.extent - 1
        parts.append(substitute(part, {loop.var: worst}))
    return ops.all_of(parts)


def _guarded_loads(value: Expr, var: Var) -> Expr | None:
    """Return a choice that every lane certainly makes, and beneath which lanes load different elements."""
    if value.op == "if_then_else":
        return value if var in value.args[1].free | value.args[2].free and value.reads else None
    shallow = () if _is_lazy(value) or isinstance(value, Load) or value.depth > _DEEPEST_CHOICE else value.args
    return next((found for arg in shallow if (found := _guarded_loads(arg, var)) is not None), None)


def _exchanged(expr: Expr, old: Expr, new: Expr) -> Expr:
    if expr is old or expr.depth <= old.depth:
        return new if expr is old else expr
    return rebuilt(expr, [_exchanged(arg, old, new) for arg in expr.args])


def with_vector_moves(loop: For, movable: Movable, branches: int = 3) -> Stmt:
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
    lane_by_lane = replace(loop, kind=LoopKind.UNROLLED)
    if lanes < 2 or loop.min.reads:
        return lane_by_lane

    def either(condition: Expr, if_all: Stmt, if_none: Stmt) -> Stmt | None:
        """Give vector code of their own to the cases in which the lanes agree on a condition."""
        everywhere = _in_every_lane(condition, loop) if branches else None
        if everywhere is None:
            return None
        agreed = [with_vector_moves(replace(loop, body=side), movable, branches - 1) for side in (if_all, if_none)]
        if loop.var in condition.free:
            return If(everywhere, agreed[0], lane_by_lane)
        return If(everywhere, agreed[0], None if if_none is NOTHING else agreed[1])

    if isinstance(body, If):
        return either(body.condition, body.body, body.otherwise or NOTHING) or lane_by_lane
    if not isinstance(body, Store):
        return lane_by_lane
    if (choice := _guarded_loads(body.value, loop.var)) is not None:
        values = [_exchanged(body.value, choice, ops.cast(choice.dtype, side)) for side in choice.args[1:]]
        if chosen := either(choice.args[0], *(replace(body, value=value) for value in values)):
            return chosen
    return _Stager(loop, lanes, movable).staged(body)
