"""Attention as one GPU kernel, with an online softmax. The scores never leave shared memory.

for each block (head, tile of queries):
    fetch the queries into shared memory, and find the last key that any of them sees
    for each tile of keys up to there:
        fetch the keys; each thread computes a few rows by a few columns of scores, in registers
        the threads of a row exchange their maxima, and store the exponentials
        fetch the values; each thread adds their weighted sum, for a few channels, to its rescaled accumulators
    divide by the totals
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import barrier
from tenloom.ir.expr import FALSE, Expr, Var
from tenloom.ir.stmt import Buffer, Stmt
from tenloom.te.attention.kernel import AttentionBuilder, Place, larger, unravelled
from tenloom.te.attention.matching import MIXED, PRODUCT, TOP, TOTAL, Attention
from tenloom.te.axis import thread_axis
from tenloom.tir.ir_builder import BufferVar

_VECTOR = 4  # The floats in one load from shared memory.


def _padded(size: int) -> int:
    return -(-size // _VECTOR) * _VECTOR


def _stride(size: int) -> int:
    """An odd number of vectors puts the vectors of neighbouring rows in different banks."""
    return (_padded(size) // _VECTOR | 1) * _VECTOR


class GpuBlocking(NamedTuple):
    """A block has `groups` of `lanes` threads. A group has `rows` queries, and each of its lanes `columns` keys."""

    groups: int
    lanes: int
    rows: int
    columns: int

    @property
    def queries(self) -> int:
        """How many a block has."""
        return self.groups * self.rows

    @property
    def keys(self) -> int:
        """How many a tile has."""
        return self.lanes * self.columns

    def channels(self, found: Attention) -> int:
        """Return how many each thread accumulates."""
        return -(-found.channels // self.lanes)

    def shared_shapes(self, found: Attention) -> dict[str, tuple[int, int]]:
        """Return the shapes of a block's arrays of 4-byte elements. Keys and values take turns in `tile`."""
        shapes = {
            "queries": (self.queries, _stride(found.features)),
            "tile": (self.keys, _stride(max(found.features, self.channels(found) * self.lanes))),
            "weights": (self.queries, _stride(self.keys)),
            "partials": (self.queries, self.lanes + 1),
        }
        return shapes if found.is_hidden is FALSE else shapes | {"ends": (self.queries, self.lanes + 1)}


class GpuWriter(AttentionBuilder):
    """Writes the kernel, in float32."""

    def __init__(self, found: Attention, blocking: GpuBlocking, buffers: Mapping[Any, Buffer], output: Buffer) -> None:
        super().__init__(found, buffers, output)
        self._blocking, self._channels = blocking, blocking.channels(found)
        self._total_queries = ops.product(found.queries.values())

    def _launch(self, tag: str, extent: Any) -> Var:
        self.scope_attr(axis := thread_axis(tag), "thread_extent", extent)
        return axis.var

    def _each(self, count: int, name: str) -> Any:
        return self._loop(count, name, "unroll")

    def _rows(self) -> Any:
        return self._each(self._blocking.rows, "row")

    def _line(self, row: Expr) -> Expr:
        """Return where in the block one of this thread's rows is."""
        return row * self._blocking.groups + self._group

    def _query(self, line: Expr) -> Place:
        """The last query stands for those beyond it, whose results are not stored."""
        number = ops.binary("min", self._first + line, self._total_queries - 1)
        return self._head | unravelled(number, self._found.queries)

    def write(self) -> Stmt:
        found, blocking, number = self._found, self._blocking, Var("block", "int64")
        tasks = {**found.heads, number: ops.ceildiv(self._total_queries, blocking.queries)}
        place = unravelled(self._launch("blockIdx.x", ops.product(tasks.values())), tasks)
        self._shared = {
            name: self._array(name, *shape, dtype="int32" if name == "ends" else "float32", scope="shared")
            for name, shape in blocking.shared_shapes(found).items()
        }
        self._group, self._lane = (
            self._launch("threadIdx.y", blocking.groups),
            self._launch("threadIdx.x", blocking.lanes),
        )
        self._first, self._head = place.pop(number) * blocking.queries, place
        self._tops, self._totals = self._array("tops", blocking.rows), self._array("totals", blocking.rows)
        self._mixed = self._array("mixed", blocking.rows, self._channels)
        with self._rows() as row:
            self._tops[row], self._totals[row] = -dtypes.largest_float("float32"), 0.0
            with self._each(self._channels, "channel") as channel:
                self._mixed[row, channel] = 0.0

        def query(line: Expr, feature: Expr) -> tuple[Expr, Expr]:
            return feature < found.features, self._at(found.query_term, self._query(line), {found.feature: feature})

        self._fetch(self._shared["queries"], _padded(found.features), query)
        with self._loop(self._count_tiles(), "keys") as tile:
            scales = self._weigh(tile * blocking.keys)
            self._mix(tile * blocking.keys, scales)
        self._finish()
        return self.get()

    def _fetch(self, target: BufferVar, width: int, element: Callable[[Expr, Expr], tuple[Expr, Expr]]) -> None:
        """Fill some columns of a shared array together. `element` gives a condition, and the value where it holds."""
        threads, count = self._blocking.groups * self._blocking.lanes, target.buffer.shape[0] * width
        with self._loop(ops.ceildiv(count, threads), "round") as turn:
            at = turn * threads + self._group * self._blocking.lanes + self._lane
            with self.if_scope(at < count):
                target[at // width, at % width] = ops.conditional(
                    "if_then_else", *element(at // width, at % width), 0.0
                )

    def _fetch_tile(self, start: Expr, term: Expr, var: Var, size: int, width: int) -> None:
        def element(line: Expr, at: Expr) -> tuple[Expr, Expr]:
            exists = ops.all_of([start + line < self._found.keys, at < size])
            return exists, self._at(term, self._head, {self._found.key: start + line, var: at})

        self._fetch(self._shared["tile"], width, element)
        self.emit(barrier())

    def _count_tiles(self) -> Expr:
        """Return how many tiles of keys the block needs. Those after them are hidden from all its queries."""
        found, blocking = self._found, self._blocking
        every = ops.ceildiv(found.keys, blocking.keys)
        if found.is_hidden is FALSE:
            return every
        ends, most = self._shared["ends"], self._array("most", 1, dtype="int32")
        with self._rows() as row:
            most[0] = 0
            with self._loop(ops.ceildiv(found.keys - self._lane, blocking.lanes), "step") as step:
                hidden = self._at(
                    found.is_hidden, self._query(self._line(row)), {found.key: step * blocking.lanes + self._lane}
                )
                most[0] = ops.conditional("select", hidden, most[0], (step // blocking.columns + 1).astype("int32"))
            ends[self._line(row), self._lane] = most[0]
        self.emit(barrier())
        with self.if_scope(self._lane.equal(0)), self._rows() as row:
            most[0] = 0
            with self._loop(blocking.lanes, "lane") as lane:
                most[0] = ops.binary("max", most[0], ends[self._line(row), lane])
            # A query that sees nothing weighs all its keys alike, or is NaN.
            ends[self._line(row), blocking.lanes] = ops.conditional(
                "select", most[0] > 0, most[0], every.astype("int32")
            )
        self.emit(barrier())
        with self.if_scope(ops.all_of([self._group.equal(0), self._lane.equal(0)])):
            with self._loop(blocking.queries, "line") as line:
                most[0] = ops.binary("max", most[0], ends[line, blocking.lanes])
            ends[0, 0] = ops.binary("max", most[0], ends[0, blocking.lanes])
        self.emit(barrier())
        return ops.binary("min", self.let("tiles", ops.as_index(ends[0, 0])), every)

    def _registers(self, name: str, count: int, width: int, element: Callable[[Expr, Expr], Expr]) -> BufferVar:
        """Load some vectors from shared memory."""
        held = self._array(name, count, width)
        with self._each(count, "vector") as vector, self._loop(width, "at", "vectorize") as at:
            held[vector, at] = element(vector, at)
        return held

    def _products(self, start: Expr) -> BufferVar:
        found, blocking, shared = self._found, self._blocking, self._shared
        self._fetch_tile(start, found.key_term, found.feature, found.features, _padded(found.features))
        sums = self._array("scores", blocking.rows, blocking.columns)
        with self._rows() as row, self._each(blocking.columns, "column") as column:
            sums[row, column] = 0.0
        with self._loop(_padded(found.features) // _VECTOR, "features") as step:
            queries = self._registers(
                "query", blocking.rows, _VECTOR, lambda row, at: shared["queries"][self._line(row), step * _VECTOR + at]
            )
            keys = self._registers(
                "key",
                blocking.columns,
                _VECTOR,
                lambda column, at: shared["tile"][self._key(column), step * _VECTOR + at],
            )
            with self._each(_VECTOR, "at") as at, self._rows() as row, self._each(blocking.columns, "column") as column:
                sums[row, column] = ops.fma(queries[row, at], keys[column, at], sums[row, column])
        return sums

    def _key(self, column: Expr) -> Expr:
        """Return where in the tile one of this thread's keys is."""
        return column * self._blocking.lanes + self._lane

    def _across_lanes(self, name: str, own: BufferVar, combine: Callable[[Expr, Expr], Expr]) -> BufferVar:
        """Return, for each row, what all the lanes' values come to. Every lane gets the same bits."""
        partials, result = self._shared["partials"], self._array(name, self._blocking.rows)
        with self._rows() as row:
            partials[self._line(row), self._lane] = own[row]
        self.emit(barrier())
        with self._rows() as row:
            result[row] = partials[self._line(row), 0]
            with self._loop(self._blocking.lanes, "lane", begin=1) as lane:
                result[row] = combine(partials[self._line(row), lane], result[row])
        return result

    def _weigh(self, start: Expr) -> BufferVar:
        """Put a tile's exponentials in shared memory. Return the factor by which each row's earlier ones shrink."""
        found, blocking, scores = self._found, self._blocking, self._products(start)
        most, scales = self._array("most", blocking.rows), self._array("scales", blocking.rows)
        with self._rows() as row:
            most[row] = self._tops[row]
            with self._each(blocking.columns, "column") as column:
                key = start + self._key(column)
                score = self._at(
                    found.score, self._query(self._line(row)), {found.key: key, PRODUCT: scores[row, column]}
                )
                scores[row, column] = ops.conditional("if_then_else", key < found.keys, score, -math.inf)
                most[row] = larger(scores[row, column], most[row])
        tops = self._across_lanes("new_tops", most, larger)
        with self._rows() as row:
            scales[row], self._tops[row] = ops.unary("exp", self._tops[row] - tops[row]), tops[row]
            self._totals[row] *= scales[row]
            with self._each(blocking.columns, "column") as column:
                weight = self.let("weight", ops.unary("exp", scores[row, column] - tops[row]))
                self._shared["weights"][self._line(row), self._key(column)] = weight
                self._totals[row] += weight
        return scales

    def _mix(self, start: Expr, scales: BufferVar) -> None:
        """Add a tile's weighted values to the rescaled earlier ones. A sum for each tile keeps long ones accurate."""
        found, blocking, shared, width = self._found, self._blocking, self._shared, self._channels
        self._fetch_tile(start, found.value_term, found.channel, found.channels, width * blocking.lanes)
        sums = self._array("sums", blocking.rows, width)
        with self._rows() as row, self._each(width, "channel") as channel:
            sums[row, channel] = 0.0
        with self._loop(blocking.keys // _VECTOR, "keys") as step:
            weights = self._registers(
                "weight",
                blocking.rows,
                _VECTOR,
                lambda row, at: shared["weights"][self._line(row), step * _VECTOR + at],
            )
            values = self._registers(
                "value", _VECTOR, width, lambda key, at: shared["tile"][step * _VECTOR + key, self._lane * width + at]
            )
            with self._each(_VECTOR, "key") as key, self._rows() as row, self._each(width, "channel") as channel:
                sums[row, channel] = ops.fma(weights[row, key], values[key, channel], sums[row, channel])
        with self._rows() as row, self._each(width, "channel") as channel:
            self._mixed[row, channel] = ops.fma(self._mixed[row, channel], scales[row], sums[row, channel])
        self.emit(barrier())

    def _finish(self) -> None:
        found, totals = self._found, self._across_lanes("all_totals", self._totals, lambda a, b: a + b)
        with self._rows() as row, self.if_scope(self._first + self._line(row) < self._total_queries):
            query = self._head | unravelled(self._first + self._line(row), found.queries)
            divisor = self.let("divisor", self._at(found.divisor, query, {TOP: self._tops[row], TOTAL: totals[row]}))
            with self._each(self._channels, "channel") as at:
                place = query | {found.channel: self._lane * self._channels + at}
                # With no keys, the sum is empty and nothing is divided.
                has_weights = divisor > 0 if found.clears_nan else found.keys > 0
                mixed = ops.conditional("select", has_weights, self._mixed[row, at] / divisor, 0.0)
                with self.if_scope(place[found.channel] < found.channels):
                    position = [self._at(index, place) for index in found.position]
                    self.emit(self._output.vstore(position, self._at(found.result, place, {MIXED: mixed})))
