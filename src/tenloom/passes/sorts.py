"""Writes each sort as a heapsort, for the targets that have no vector code for it."""

from dataclasses import replace

from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Load, Var
from tenloom.ir.sorts import Sort, sort_of
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, Let, PrimFunc, Stmt, Store, While, sequence
from tenloom.ir.visit import map_children
from tenloom.target.machine import Machine


def _sift_down(keys: Buffer, start: Expr, end: Expr) -> Stmt:
    """Move a key down the heap of the first `end` keys, until no child is greater."""
    cell, child = Buffer("hole", (ONE,), "int64", "local"), Var("child", "int64")
    hole, moved = ops.as_index(Load(cell, [ZERO])), Var("moved", keys.dtype, holds_data=True)
    left, right = 2 * hole + 1, ops.binary("min", 2 * hole + 2, end - 1)
    swap = [Store(keys, (hole,), Load(keys, [child])), Store(keys, (child,), moved), Store(cell, (ZERO,), child)]
    step = If(Load(keys, [child]) > moved, sequence(swap), Store(cell, (ZERO,), ops.cast("int64", end)))
    greater = ops.conditional("select", Load(keys, [right]) > Load(keys, [left]), right, left)
    descend = While(left < end, Let(child, greater, step))
    return Allocate(
        (cell,), sequence([Store(cell, (ZERO,), ops.cast("int64", start)), Let(moved, Load(keys, [start]), descend)])
    )


def _swap_with_root(keys: Buffer, place: Expr) -> Stmt:
    root = Var("root", keys.dtype, holds_data=True)
    return Let(
        root, Load(keys, [ZERO]), sequence([Store(keys, (ZERO,), Load(keys, [place])), Store(keys, (place,), root)])
    )


def _heapsort(sort: Sort) -> Stmt:
    """Keep the least `last` keys in a heap, and then take them from it, greatest first."""
    keys, (parent, other, taken), last = (
        sort.keys,
        (Var(name, "int64") for name in ("parent", "other", "taken")),
        sort.last,
    )
    build = For(parent, ZERO, last // 2, _sift_down(keys, last // 2 - 1 - parent, last))
    admit = sequence([_swap_with_root(keys, other), _sift_down(keys, ZERO, last)])
    sift = For(other, last, sort.total - last, If(Load(keys, [other]) < Load(keys, [ZERO]), admit))
    end = last - 1 - taken
    drain = For(taken, ZERO, last - sort.first, sequence([_swap_with_root(keys, end), _sift_down(keys, ZERO, end)]))
    return sequence([build, sift, drain])


def expand_sorts(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""

    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Evaluate) and stmt.value.op == "sort":
            return _heapsort(sort_of(stmt.value))
        return map_children(stmt, visit)

    return replace(function, body=visit(function.body))
