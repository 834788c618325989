"""Arm's `smmla` and `bfmmla`, which add to a 2x2 block the products of two rows and two columns of two words each.

While a loop only updates one register tile, the tile is kept as such blocks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tenloom.arith.linear import Linear, form_of
from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.expressions import Evaluator
from tenloom.codegen.llvm.memory import leading_mask
from tenloom.codegen.llvm.scope import Lanes, Scope
from tenloom.codegen.llvm.values import Value, constant, shuffle, splat, type_of
from tenloom.ir.expr import Expr, Load
from tenloom.ir.register_tiles import TileUpdate, only_prefetches, tile_update
from tenloom.ir.stmt import For, If, LoopKind, Seq, Stmt
from tenloom.ir.visit import children, loads, own_expressions
from tenloom.ir.words import WORD_BITS, joined_reads

_LANES = 4
# The intrinsic, and the type of its factors.
_INSTRUCTIONS = {
    "dot_s8s8": ("llvm.aarch64.neon.smmla.v4i32.v16i8", "<16 x i8>"),
    "dot_bf16": ("llvm.aarch64.neon.bfmmla", "<8 x bfloat>"),
}


def _updates(stmt: Stmt, instructions: Collection[str]) -> list[TileUpdate] | None:
    """Return the updates in a statement, if it does nothing else and revisits their tiles."""
    if update := tile_update(stmt, instructions):
        return [update] if len(update.words) <= 2 else None
    if only_prefetches(stmt):
        return []
    is_in_order = isinstance(stmt, For) and stmt.kind in (LoopKind.SERIAL, LoopKind.UNROLLED)
    if not (is_in_order or isinstance(stmt, Seq | If)) or loads(*own_expressions(stmt)):
        return None
    found: list[TileUpdate] = []
    for child in children(stmt):
        if (inside := _updates(child, instructions)) is None:
            return None
        found += inside
    return None if isinstance(stmt, For) and any(stmt.var in each.cell.free for each in found) else found


def tile_of(loop: For, instructions: Collection[str]) -> TileUpdate | None:
    """Return an update of the one tile that a loop adds to, if it takes steps in pairs."""
    updates = _updates(loop, instructions) or []
    is_one = len({(id(each.cell), each.height, each.width) for each in updates}) == 1
    return next((each for each in updates if len(each.words) == 2), None) if is_one else None


def _start_of_both(words: Sequence[Expr]) -> Load | None:
    """If two words lie one after the other in memory, return the read of their first element."""
    stored = [word.args[0] if word.op == "reinterpret" else word for word in words]
    reads = [read for word in stored for read in ([word] if isinstance(word, Load) else joined_reads(word))]
    if sum(dtypes.BITS[read.dtype] for read in reads) != 2 * WORD_BITS or any(read.args[0].reads for read in reads):
        return None
    first = form_of(reads[0].args[0])
    in_turn = all(x.source is reads[0].source and form_of(x.args[0]).same_as(first + at) for at, x in enumerate(reads))
    return reads[0] if in_turn and len(words) == 2 else None


class BlockedTile:
    """The blocks of a tile. Where its height is odd, the last row stands for the missing one too."""

    def __init__(self, builder: Builder, tile: TileUpdate) -> None:
        self._builder, self._tile, self._dtype = builder, tile, tile.cell.dtype
        self._rows = [(row, min(row + 1, tile.height - 1)) for row in range(0, tile.height, 2)]
        self._blocks = {
            (rows, column): builder.alloca(type_of(self._dtype, _LANES), "block", 16)
            for rows in self._rows
            for column in range(0, tile.width, 2)
        }

    def _at(self, scope: Scope, row: int, column: int | None = None) -> Evaluator:
        """Return the evaluator for a row, and for the vector of columns that starts at one."""
        rows, var = self._tile.rows, self._tile.columns.var
        for loop in filter(None, (rows, self._tile.columns)):
            scope = replace(scope, analyzer=scope.analyzer.within(loop.var, loop.min, loop.extent))
        scope = scope.bind(rows.var, row) if rows else scope
        if column is not None:
            left = min(self._tile.width - column, _LANES)
            lanes = Lanes(var, _LANES, frozenset([var]), leading_mask(left, _LANES), left, left=left)
            scope = scope.bind(var, column).on(lanes)
        return Evaluator(self._builder, scope)

    def _read(self, address: str, lanes: int = _LANES) -> Value:
        loaded = self._builder.value(f"load {type_of(self._dtype, lanes)}, ptr {address}, align 1")
        return Value(loaded, self._dtype, lanes)

    def _swapped(self, first: Value, second: Value) -> list[Value]:
        """Turn two rows of four columns into two blocks, or the reverse."""
        return [shuffle(self._builder, first, second, picks) for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]

    @contextlib.contextmanager
    def held(self, scope: Scope) -> Iterator[None]:
        """Move the tile into its blocks for a while."""
        cell, blocks = self._tile.cell, self._blocks
        squares = [(rows, column) for rows, column in blocks if column % _LANES == 0]
        for rows, column in squares:
            made = self._swapped(*(self._at(scope, row, column).value(cell) for row in rows))
            for block, at in zip(made, (column, column + 2), strict=True):
                if (rows, at) in blocks:
                    self._builder.do(f"store {block.typed}, ptr {blocks[rows, at]}")
        yield
        for rows, column in squares:
            halves = (self._read(blocks.get((rows, at), blocks[rows, column])) for at in (column, column + 2))
            for row, vector in zip(dict.fromkeys(rows), self._swapped(*halves), strict=False):
                self._at(scope, row, column).store(cell.source, cell.args[0], vector)

    def _evaluated(self, evaluator: Evaluator, words: Sequence[Expr], lanes: int) -> list[Value]:
        """A single step is paired with zeros."""
        values = [*map(evaluator.value, words), constant(0, self._dtype)]
        return [splat(self._builder, each, lanes) for each in values[:2]]

    def _row(self, evaluator: Evaluator, words: Sequence[Expr]) -> Value:
        if (start := _start_of_both(words)) is not None:
            return self._read(evaluator.address(start), 2)
        first, second = self._evaluated(evaluator, words, 2)
        return shuffle(self._builder, first, second, (0, 2))

    def _columns(self, scope: Scope, column: int, words: Sequence[Expr]) -> Value:
        """Return the words of a column and of the next."""
        start, var = _start_of_both(words), self._tile.columns.var
        stride = None if start is None else form_of(start.args[0]).stride(var)
        if start is not None and stride and stride.same_as(Linear(2 * WORD_BITS // dtypes.BITS[start.dtype])):
            address = self._at(scope, 0, column).address(start)
            if column + 1 < self._tile.width:
                return self._read(address)
            return shuffle(self._builder, self._read(address, 2), None, range(_LANES))
        lane = column % _LANES
        first, second = self._evaluated(self._at(scope, 0, column - lane), words, _LANES)
        return shuffle(self._builder, first, second, (lane, lane + 4, lane + 1, lane + 5))

    def add(self, update: TileUpdate, scope: Scope) -> None:
        """Emit one update."""
        builder, (name, kind) = self._builder, _INSTRUCTIONS[update.instruction]
        of_rows, of_columns = zip(*update.words, strict=True)

        def factor(words: Value) -> tuple[str, str]:
            return kind, builder.pure(f"bitcast {words.typed} to {kind}")

        halves = [self._row(self._at(scope, row), of_rows) for row in range(update.height)]
        left = {rows: factor(shuffle(builder, halves[rows[0]], halves[rows[1]], range(_LANES))) for rows in self._rows}
        for column in range(0, update.width, 2):
            right = factor(self._columns(scope, column, of_columns))
            for rows in self._rows:
                total = self._read(block := self._blocks[rows, column])
                added = builder.call(total.type, name, total.argument, left[rows], right)
                builder.do(f"store {total.type} {added}, ptr {block}")
