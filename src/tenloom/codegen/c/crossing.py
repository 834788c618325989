"""Spells an `allreduce` out, as shuffles within a warp and a tree in shared memory beyond it."""

import functools
from collections.abc import Mapping

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import barrier, text_of
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, StringImm, Var, constant_value, index_const, node
from tenloom.ir.stmt import Allocate, Buffer, Evaluate, For, If, Let, Stmt, Store, sequence
from tenloom.ir.visit import map_children

_AXES = ("threadIdx.z", "threadIdx.y", "threadIdx.x")
_WHOLE_WARP = IntImm("uint32", 0xFFFFFFFF)


def _shuffled(value: Expr, distance: int) -> Expr:
    """Return the value of the lane whose number differs from this one's by some bits."""
    dtype = value.dtype
    carrier = dtype if dtypes.BITS[dtype] >= 32 else "float32" if dtype in dtypes.FLOATS else "int32"
    name = StringImm("__shfl_xor_sync")
    return ops.cast(
        dtype, node("call_extern", carrier, name, _WHOLE_WARP, ops.cast(carrier, value), index_const(distance))
    )


class _Crossing:
    def __init__(self, stmt: Let, threads: Mapping[str, For], warp_size: int, most_threads: int) -> None:
        op, self._value, *named = stmt.value.args
        self._stmt, self._op, self._most_threads = stmt, text_of(op), most_threads
        tags = set(map(text_of, named))
        loops = [threads[tag] for tag in _AXES if tag in threads and threads[tag].extent is not ONE]
        across, apart = ([loop for loop in loops if (loop.thread in tags) == side] for side in (True, False))
        self._position, self._count = self._numbered(across)
        self._group, self._groups = self._numbered(apart)
        # Shuffles need the threads of a group to be neighbours, in runs of a power of two that no warp's edge cuts.
        count = (
            constant_value(self._count)
            if all(a is b for a, b in zip(across[::-1], loops[::-1], strict=False))
            else None
        )
        self._run = min(count & -count, warp_size) if count else 1

    @staticmethod
    def _numbered(loops: list[For]) -> tuple[Expr, Expr]:
        extents = [loop.extent for loop in loops]
        return ops.row_major([loop.var for loop in loops], extents) if loops else ZERO, ops.product(extents)

    def _combined(self, a: Expr, b: Expr) -> Expr:
        return ops.binary(self._op, a, b)

    def spelled(self) -> Stmt:
        dtype = self._stmt.var.dtype
        own = Buffer("partial", (ONE,), dtype, "local")
        mine = Load(own, [ZERO])
        steps: list[Stmt] = [Store(own, (ZERO,), ops.cast(dtype, self._value))]
        for power in range(self._run.bit_length() - 1):
            other = Var("other", dtype, holds_data=True)
            steps.append(Let(other, _shuffled(mine, 1 << power), Store(own, (ZERO,), self._combined(mine, other))))
        if constant_value(self._count) != self._run:
            steps.append(self._through_shared_memory(own))
        total = ops.as_index(mine) if self._stmt.var.is_index else mine
        return Allocate((own,), sequence([*steps, Let(self._stmt.var, total, self._stmt.body)]))

    def _through_shared_memory(self, own: Buffer) -> Stmt:
        runs, run, wait = self._count // self._run, self._position // self._run, Evaluate(barrier())
        shared = Buffer("partials", (self._groups * runs,), own.dtype, "shared")

        def cell(at: Expr | int) -> Load:
            return Load(shared, [self._group * runs + at])

        def put(at: Expr, value: Expr) -> Stmt:
            return Store(shared, cell(at).args, value)

        first = put(run, Load(own, [ZERO]))
        steps = [If((self._position % self._run).equal(0), first) if self._run > 1 else first, wait]
        left = constant_value(runs) or self._most_threads
        # The last few are quicker to add in every thread than to wait for.
        few = 8 if isinstance(runs, IntImm) else 1
        while left > few:
            half, at = (left + 1) // 2, self._position
            within = at < (left - half if isinstance(runs, IntImm) else ops.binary("min", left, runs) - half)
            steps += [If(within, put(at, self._combined(cell(at), cell(at + half)))), wait]
            left = half
        total = functools.reduce(self._combined, [cell(at) for at in range(1, left)], cell(0).asobject())
        # The last wait keeps a later round from overwriting what a slow thread has yet to read.
        return Allocate((shared,), sequence([*steps, Store(own, (ZERO,), total), wait]))


def without_allreduces(stmt: Stmt, threads: Mapping[str, For], warp_size: int, most_threads: int) -> Stmt:
    """Rewrite a kernel's body, given the loop of each of its tags."""
    stmt = map_children(stmt, lambda child: without_allreduces(child, threads, warp_size, most_threads))
    if isinstance(stmt, Let) and stmt.value.op == "allreduce":
        return _Crossing(stmt, threads, warp_size, most_threads).spelled()
    return stmt
