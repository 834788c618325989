"""Makes a register tile take two steps at a time, where one instruction multiplies 2x2 matrices of words.

for k in range(n):                        for k in range(n // 2):
    acc[...] += dot(A[k], B[k])     =>        acc[...] += dot(A[2k], B[2k]) + dot(A[2k + 1], B[2k + 1])
                                          if n is odd, its last step
"""

from dataclasses import replace

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import form_of
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Load, Var, constant_value
from tenloom.ir.register_tiles import TileUpdate, only_prefetches, tile_update
from tenloom.ir.stmt import For, LoopKind, PrimFunc, Seq, Stmt, Store, guarded, sequence
from tenloom.ir.visit import exchanged, substitute, substitute_in
from tenloom.passes.simplify import Simplifier, in_each_nest
from tenloom.target.machine import Machine

# For the operands of the instructions.
_SPARE_REGISTERS = 4


def _is_worthwhile(update: TileUpdate, machine: Machine) -> bool:
    """A single row wastes half of each product, so it gains only if its columns' words lie in pairs already."""
    ((_, word),), blocks = update.words, -(-update.height // 2) * -(-update.width // 2)
    word = word.args[0] if word.op == "reinterpret" else word
    in_pairs = isinstance(word, Load) and form_of(word.args[0]).terms.get(update.columns.var) == 2
    return blocks <= machine.vector_registers - _SPARE_REGISTERS and (update.height > 1 or in_pairs)


def _parts(loop: For) -> tuple[Stmt, ...]:
    return loop.body.stmts if isinstance(loop.body, Seq) else (loop.body,)


def _update_in(loop: Stmt, machine: Machine) -> TileUpdate | None:
    """Return what a loop over steps updates, if its steps can be paired."""
    if not isinstance(loop, For) or loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED) or not _parts(loop):
        return None
    *hints, last = _parts(loop)
    update = tile_update(last, machine.matrix_products)
    if update is None or len(update.words) > 1 or loop.var in update.cell.free or (loop.min + loop.extent).reads:
        return None
    return update if all(map(only_prefetches, hints)) and _is_worthwhile(update, machine) else None


def _paired(loop: For, update: TileUpdate) -> Stmt:
    (*hints, tile), pair = _parts(loop), Var(f"{loop.var.name}.pair", loop.var.dtype)
    steps, total = [{loop.var: loop.min + 2 * pair + at} for at in range(2)], update.cell.asobject()
    for step in steps:
        total += ops.binary(update.instruction, *(substitute(word, step) for word in update.words[0]))
    both = exchanged(tile, update.columns.body, Store(update.cell.source, update.cell.indices, total))
    body = sequence([*(substitute_in(hint, step) for step in steps for hint in hints), both])
    main = replace(loop, var=pair, min=ZERO, extent=loop.extent // 2, body=body, limit=loop.limit and loop.limit // 2)
    is_odd = (loop.extent > 0) & (loop.extent % 2).equal(1)
    return sequence([main, guarded(is_odd, substitute_in(tile, {loop.var: loop.min + loop.extent // 2 * 2}))])


class _Pairer(Simplifier):
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def rebuild_loop(self, loop: For, outside: Analyzer) -> Stmt:
        update = _update_in(loop, self._machine)
        if update is None or (loop.kind is LoopKind.UNROLLED and constant_value(loop.extent) is None):
            return super().rebuild_loop(loop, outside)
        return Simplifier().visit(_paired(loop, update), outside)


def pair_steps(function: PrimFunc, machine: Machine) -> PrimFunc:
    """Run the pass."""
    if not machine.matrix_products or machine.gpu is not None:
        return function
    return in_each_nest(function, lambda stmt: _update_in(stmt, machine) is not None, _Pairer(machine).visit)
