"""The loops of attention, blocked over keys with an online softmax.

    parallel for each head and block of queries:
        for each block of keys that some of those queries see:
            pack the keys, transposed, and the values
            for each tile of queries:
                scores; their running maximum; exponentials; the weighted values, added to the rescaled earlier ones
        divide by the totals

A query's result has the same bits whatever the other queries are, since blocks of keys always begin at the same places.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import FALSE, ZERO, Expr, Load, Pointer, Var, constant_value, index_const, node
from tenloom.ir.stmt import REGISTER_SCOPE, Allocate, Block, BlockAxis, Buffer, For, LoopKind, Range, Stmt, Store
from tenloom.ir.visit import loads, rewrite_loads, substitute, unchecked
from tenloom.target.machine import CACHE_LINE_BYTES
from tenloom.te.attention.matching import MIXED, PRODUCT, TOP, TOTAL, Attention, Axes
from tenloom.te.extern import ExternOp, extern
from tenloom.te.tensor import ComputeOp
from tenloom.tir.ir_builder import BufferVar, IRBuilder

# Short enough that a block's sum needs no second accumulator, and that its keys and values stay in cache.
KEY_BLOCK = 256
_FEWEST_TILES_TO_PREFETCH = 8
# So many do not repay packing a block, which would leave the level-1 cache.
_FEW_TILES = 2
_FLOAT = "float32"

Place = dict[Var, Expr]
_Blocking = TypeVar("_Blocking")


class Blocking(NamedTuple):
    """The lanes of a vector, a register tile's rows and vectors, and the tiles of queries in a task."""

    lanes: int
    rows: int
    vectors: int
    tiles: int


def _least(a: Any, b: Any) -> Expr:
    return ops.binary("min", a, b)


def larger(new: Expr, old: Expr) -> Expr:
    """The maximum, in one instruction. It ignores a NaN, which still reaches the softmax's sum."""
    return ops.conditional("select", new > old, new, old)


def unravelled(number: Expr, axes: Axes) -> Place:
    """Return the position along each axis of a number in row-major order."""
    place = {}
    for at, (var, extent) in reversed(list(enumerate(axes.items()))):
        place[var], number = (number % extent, number // extent) if at else (number, number)
    return place


def _walks(term: Expr, var: Var) -> bool:
    strides = [form_of(ops.row_major(load.indices, load.source.shape)).stride(var) for load in loads(term)]
    return any(stride is not None and not stride.terms and stride.const == 1 for stride in strides)


class AttentionBuilder(IRBuilder):
    """What the CPU's loops and the GPU's kernel are both written with."""

    def __init__(self, found: Attention, buffers: Mapping[Any, Buffer], output: Buffer) -> None:
        super().__init__()
        self._found, self._buffers, self._output = found, buffers, output
        self._kept: dict[Expr, Expr] = {}

    def write(self) -> Stmt:
        """Return the statement that fills the output."""
        raise NotImplementedError

    def _at(self, expr: Expr, *places: Mapping[Var, Any]) -> Expr:
        values = {var: ops.convert(value) for place in places for var, value in place.items()}
        read = rewrite_loads(expr, lambda x: self._kept.get(x, Load(self._buffers[x.source], x.indices)))
        return substitute(read, values)

    def _loop(self, end: Any, name: str, kind: str = "serial", begin: Any = 0) -> Any:
        return self.for_range(begin, end, name, "int64", kind)

    def _array(self, name: str, *shape: Any, dtype: str = _FLOAT, scope: str = "local") -> BufferVar:
        buffer = Buffer(name, ops.convert_shape(shape, name), dtype, scope)
        self._scopes[-1].append(functools.partial(Allocate, (buffer,)))
        return BufferVar(self, buffer)


class Writer(AttentionBuilder):
    """Writes the loops, in float32."""

    def __init__(self, found: Attention, blocking: Blocking, buffers: Mapping[Any, Buffer], output: Buffer) -> None:
        super().__init__(found, buffers, output)
        self._lanes, self._rows, self._vectors, self._tiles = blocking
        vectors = -(-found.channels // self._lanes)
        self._chunks = -(-vectors // self._vectors)
        self._chunk = -(-vectors // self._chunks) * self._lanes  # The channels in one register tile.

    def _lane(self, count: int | None = None) -> Any:
        return self._loop(count or self._lanes, "lane", "vectorize")

    def _named(self, name: str, index: Expr) -> Expr:
        """Name a symbolic index, which spares every later pass its divisions."""
        return self.let(name, index) if index.free - {self._number} else index

    def _fold(self, operator: str, cell: BufferVar, at: Any, lanes: BufferVar, *row: Any) -> None:
        """Combine a row of lanes into one element."""
        lane, step, own = Var("lane", "int64"), Var("step", "int64"), Var("own", "int64")
        count = index_const(self._lanes)
        axes = (
            BlockAxis(own, Range(ZERO, cell.buffer.shape[0]), ops.convert(at)),
            BlockAxis(step, Range(ZERO, count), lane, True),
        )
        update = Store(cell.buffer, (own,), ops.binary(operator, cell[own], lanes[[*row, step]]))
        self.emit(For(lane, ZERO, count, Block("fold", axes, update), LoopKind.LANE_REDUCED))

    @contextlib.contextmanager
    def _register_tile(self, rows: Expr, columns: int, dtype: str = _FLOAT) -> Iterator[Any]:
        """Yield accumulators that start as zeros, and what loops over them."""

        @contextlib.contextmanager
        def each() -> Iterator[tuple[Var, Var]]:
            with self._loop(rows, "row", "unroll") as row, self._lane(columns) as column:
                yield row, column

        with self.new_scope():
            sums = self._array("sums", self._rows, columns, dtype=dtype, scope=REGISTER_SCOPE)
            with each() as at:
                sums[at] = ops.const(0, dtype)
            yield sums, each

    def _find_ends(self) -> tuple[BufferVar, Axes]:
        """Tabulate after which key all are hidden, over the axes on which that depends."""
        found, lanes = self._found, self._lanes
        axes = {var: size for var, size in (found.heads | found.queries).items() if var in found.is_hidden.free}
        ends = self._array("ends", count := ops.product(axes.values()), dtype="int64", scope="global")
        with self._loop(count, "row", "parallel") as row:
            place, last = unravelled(row, axes), self._array("last", lanes, dtype="int32")
            seen = self._array("seen", 1, dtype="int32")
            seen[0] = 0
            with self._lane() as lane:
                last[lane] = 0
            with self._loop(ops.ceildiv(found.keys, lanes), "vector") as vector, self._lane() as lane:
                key = vector * lanes + lane
                is_hidden = ops.conditional(
                    "if_then_else", key < found.keys, self._at(found.is_hidden, place, {found.key: key}), True
                )
                last[lane] = ops.conditional("select", is_hidden, last[lane], (vector + 1).astype("int32"))
            self._fold("max", seen, 0, last)
            # A query that sees nothing weighs all its keys alike, or is NaN.
            ends[row] = ops.conditional(
                "select", seen[0] > 0, seen[0].astype("int64") * lanes, found.keys.astype("int64")
            )
        return ends, axes

    def write(self) -> Stmt:
        found, block = self._found, self._rows * self._tiles
        self._ends = None if found.is_hidden is FALSE else self._find_ends()
        total = ops.product(found.queries.values())
        number = Var("block", "int64")
        tasks = {**found.heads, number: ops.ceildiv(total, block)}
        with self._loop(ops.product(tasks.values()), "task", "parallel") as task:
            self._number = task
            self._head = unravelled(task, tasks)
            # The tiles are shared out evenly.
            share = ops.ceildiv(ops.ceildiv(total, self._rows), ops.binary("max", tasks[number], 1)) * self._rows
            share = _least(share, block) if share.free else share
            self._first = self._named("first", self._head.pop(number) * share)
            self._head = {var: self._named(var.name, at) for var, at in self._head.items()}
            self._keep_places()
            self._task(block, _least(block, self._named("count", _least(share, total - self._first))))
        return self.get()

    def _keep_places(self) -> None:
        """Read once the integers that say where a head's keys and values lie."""
        heads = self._found.heads

        def is_inside(index: Expr, extent: Expr) -> bool:
            return (
                heads.get(index) is extent if isinstance(index, Var) else index is ZERO and bool(constant_value(extent))
            )

        for load in loads(self._found.key_term, self._found.value_term):
            if load.dtype in dtypes.INTEGERS and all(map(is_inside, load.indices, load.source.shape)):
                self._kept[load] = self.let("place", self._at(load, self._head))

    def _query(self, row: Expr) -> Place:
        return self._head | unravelled(self._first + row, self._found.queries)

    def _end(self, first: Any, count: Expr, name: str) -> Expr:
        """Return how many keys some queries need."""
        if self._ends is None:
            return self._found.keys
        (ends, axes), most = self._ends, self._array(name, 1, dtype="int64")
        most[0] = 0
        with self._loop(count, "row") as row:
            place = self._query(first + row)
            most[0] = ops.binary("max", most[0], ends[ops.row_major([place[var] for var in axes], axes.values())])
        return _least(self.let(name, ops.as_index(most[0])), self._found.keys)

    def _allocate(self, block: int, depth: int, width: int) -> None:
        found, lanes = self._found, self._lanes
        self._queries, self._mixed = self._array("queries", block, found.features), self._array("mixed", block, width)
        self._tops, self._totals = self._array("tops", block), self._array("totals", block, lanes)
        # A row is longer by a vector, so that rows do not share cache sets.
        self._keys, self._values = (
            self._array("keys", depth, KEY_BLOCK + lanes),
            self._array("values", KEY_BLOCK, width),
        )

    def _prepare_query(self, row: Expr) -> None:
        """Finish a query that has been copied."""

    def _has_few(self, queries: Expr) -> Expr:
        """Whether to read keys and values as each tile needs them, as a step of decoding does best."""
        is_square = any(extent is self._found.keys for extent in self._found.queries.values() if extent.free)
        return FALSE if is_square else ops.convert(queries <= _FEW_TILES * self._rows)

    def _task(self, block: int, count: Expr) -> None:
        found, lanes, width = self._found, self._lanes, self._chunks * self._chunk
        depth = -(-found.features // lanes) * lanes
        self._allocate(block, depth, width)
        self._depth, self._are_few = depth, self._has_few(ops.product(found.queries.values()))
        with self._loop(count, "row") as row:
            with self._lane(found.features) as feature:
                self._queries[row, feature] = self._at(found.query_term, self._query(row), {found.feature: feature})
            with self._lane(width) as channel:
                self._mixed[row, channel] = 0.0
            with self._lane() as lane:
                self._totals[row, lane] = 0.0
            self._tops[row] = -dtypes.largest_float(_FLOAT)
            self._prepare_query(row)
        end = self._end(0, count, "end")
        with self._loop(ops.ceildiv(end, KEY_BLOCK), "keys") as number:
            start = self._start = number * KEY_BLOCK
            with self.if_scope(ops.unary("not", self._are_few)):
                self._pack(start, _least(KEY_BLOCK, end - start), depth, width)
            with self._loop(ops.ceildiv(count, self._rows), "tile") as tile:
                first, rows = tile * self._rows, _least(self._rows, count - tile * self._rows)
                seen = _least(KEY_BLOCK, self._end(first, rows, "own_end") - start)
                self._prefetch(start + KEY_BLOCK, end, tile)
                with self.if_scope(seen > 0):
                    self._tile(first, rows, start, seen)
        self._finish(count)

    def _prefetch(self, start: Expr, end: Expr, tile: Var) -> None:
        """Fetch one tile's share of the next keys and values."""
        found, share = self._found, -(-KEY_BLOCK // self._tiles)
        if self._tiles < _FEWEST_TILES_TO_PREFETCH:
            return
        with self._loop(_least(share, end - start - tile * share), "ahead") as number:
            self._fetch(found.key_term, found.feature, found.features, start + tile * share + number)
            self._fetch(found.value_term, found.channel, found.channels, start + tile * share + number)

    def _fetch(self, term: Expr, var: Var, size: int, key: Expr) -> None:
        """Prefetch the row of one key or value."""
        own = self._found.key
        plain = [x for x in loads(term) if _walks(x, var) and not any(at.reads and own in at.free for at in x.args)]
        for load in plain[:1]:
            for first in range(0, size, CACHE_LINE_BYTES // dtypes.size_of(load.dtype)):
                place = self._at(load, self._head, {own: key, var: first})
                assert isinstance(place, Load)
                self.emit(node("prefetch", "void", Pointer(place.source, list(map(unchecked, place.indices)), "")))

    def _for_each_source(self, term: Expr, var: Var, write: Callable[[Expr], None]) -> None:
        """If a whole row comes from one place or another, as in a cache, branch once and not for each vector."""
        choice = term.args[0] if term.op == "cast" else term
        if choice.op != "if_then_else" or var in choice.args[0].free:
            write(term)
            return
        with self.if_scope(choice.args[0]):
            self._for_each_source(ops.cast(term.dtype, choice.args[1]), var, write)
        with self.else_scope():
            self._for_each_source(ops.cast(term.dtype, choice.args[2]), var, write)

    def _padded(self, target: BufferVar, row: Any, term: Expr, var: Var, size: int, width: int) -> None:
        def copy(source: Expr) -> None:
            with self._lane(size) as at:
                target[row, at] = substitute(source, {var: at})

        self._for_each_source(term, var, copy)
        if width > size:
            with self._lane(width - size) as at:
                target[row, size + at] = 0.0

    def _pack(self, start: Expr, count: Expr, depth: int, width: int) -> None:
        found = self._found
        self._pack_keys(start, ops.ceildiv(count, self._lanes))
        with self._loop(count, "key") as key:
            term = self._at(found.value_term, self._head, {found.key: start + key})
            self._padded(self._values, key, term, found.channel, found.channels, width)

    def _pack_keys(self, start: Expr, vectors: Expr, *, fetches_values: bool = False) -> None:
        found, lanes, depth = self._found, self._lanes, self._depth
        with self._loop(vectors, "vector") as vector:
            if _walks(found.key_term, found.key):
                with self._loop(found.features, "feature") as feature, self._lane() as lane:
                    key = vector * lanes + lane
                    term = self._at(found.key_term, self._head, {found.key: start + key, found.feature: feature})
                    self._keys[feature, key] = ops.conditional("if_then_else", start + key < found.keys, term, 0.0)
                return
            rows = self._array("rows", lanes, depth)
            with self._loop(lanes, "key") as key:
                own = _least(start + vector * lanes + key, found.keys - 1)
                term = self._at(found.key_term, self._head, {found.key: own})
                self._padded(rows, key, term, found.feature, found.features, depth)
                if fetches_values:
                    self._fetch(found.value_term, found.channel, found.channels, own)
            with (
                self._loop(depth // lanes, "square") as square,
                self._loop(lanes, "feature", "unroll") as row,
                self._lane() as lane,
            ):
                self._keys[square * lanes + row, vector * lanes + lane] = rows[lane, square * lanes + row]

    def _products(self, scores: BufferVar, first: Expr, rows: Expr, column: Expr, columns: int) -> None:
        packed = ops.conditional("select", self._are_few, 0, column)
        with self.if_scope(self._are_few):
            self._pack_keys(self._start + column, index_const(columns // self._lanes), fetches_values=True)
        with self._register_tile(rows, columns) as (sums, each):
            with self._loop(self._found.features, "feature") as feature, each() as (row, at):
                sums[row, at] += self._queries[first + row, feature] * self._keys[feature, packed + at]
            with each() as (row, at):
                scores[row, column + at] = sums[row, at]

    def _tile(self, first: Expr, rows: Expr, start: Expr, count: Expr) -> None:
        lanes, strip = self._lanes, self._vectors * self._lanes
        scores, vectors = self._array("scores", self._rows, KEY_BLOCK), ops.ceildiv(count, lanes)
        strips = vectors // self._vectors
        with self._loop(strips, "strip") as number:
            self._products(scores, first, rows, number * strip, strip)
        with self._loop(vectors, "vector", begin=strips * self._vectors) as vector:
            self._products(scores, first, rows, vector * lanes, lanes)

        room = 1 << (self._rows - 1).bit_length()
        tops, scales = self._array("new_tops", room), self._array("scales", room)
        with self._lane(room) as row:
            tops[row] = scales[row] = 0.0
        with self._loop(rows, "row") as row:
            tops[row] = scales[row] = self._tops[first + row]
            self._score(scores, row, self._query(first + row), start, count, tops)
            self._tops[first + row] = tops[row]
        with self._lane(room) as row:
            scales[row] = ops.unary("exp", scales[row] - tops[row])
        with self._loop(rows, "row") as row:
            total, top = self._array("total", lanes, scope=REGISTER_SCOPE), self.let("top", tops[row])
            with self._lane() as lane:
                total[lane] = 0.0
            with self._loop(vectors, "vector") as vector, self._lane() as lane:
                scores[row, vector * lanes + lane] = power = self.let(
                    "power", ops.unary("exp", scores[row, vector * lanes + lane] - top)
                )
                total[lane] += power
            with self._lane() as lane:
                self._totals[first + row, lane] = ops.fma(self._totals[first + row, lane], scales[row], total[lane])
        self._mix(scores, scales, first, rows, count)

    def _mix(self, powers: BufferVar, scales: BufferVar, first: Expr, rows: Expr, count: Expr) -> None:
        """Add a tile's weighted values to its rescaled earlier ones."""
        found = self._found
        with self._loop(self._chunks, "chunk") as chunk, self._register_tile(rows, self._chunk) as (sums, each):

            def add(value: Expr) -> None:
                with each() as (row, at):
                    sums[row, at] += powers[row, key] * substitute(value, {found.channel: chunk * self._chunk + at})

            with self.if_scope(self._are_few), self._loop(count, "key") as key:
                self._fetch(found.key_term, found.feature, found.features, self._start + KEY_BLOCK + key)
                self._for_each_source(
                    self._at(found.value_term, self._head, {found.key: self._start + key}),
                    found.channel,
                    lambda value: add(ops.conditional("if_then_else", found.channel < found.channels, value, 0.0)),
                )
            with self.if_scope(ops.unary("not", self._are_few)), self._loop(count, "key") as key:
                add(self._values[key, found.channel])
            with each() as (row, at):
                cell = first + row, chunk * self._chunk + at
                self._mixed[cell] = ops.fma(self._mixed[cell], scales[row], sums[row, at])

    def _score(self, scores: BufferVar, row: Var, query: Place, start: Expr, count: Expr, tops: BufferVar) -> None:
        """Turn a row of products into scores, and raise its maximum to theirs."""
        found, lanes = self._found, self._lanes
        most = self._array("most", lanes, scope=REGISTER_SCOPE)
        with self._lane() as lane:
            most[lane] = -math.inf
        for is_whole in (True, False):
            scope: Any = self._loop(count // lanes, "vector") if is_whole else self.if_scope(count % lanes > 0)
            with scope as vector, self._lane() as lane:
                key = (vector if is_whole else count // lanes) * lanes + lane
                score = self._at(found.score, query, {found.key: start + key, PRODUCT: scores[row, key]})
                score = score if is_whole else ops.conditional("if_then_else", key < count, score, -math.inf)
                scores[row, key] = score = self.let("score", score)
                most[lane] = larger(score, most[lane])
        self._fold("max", tops, row, most)

    def _finish(self, count: Expr) -> None:
        found = self._found
        with self._loop(count, "row") as row:
            total, query = self._array("total", 1), self._query(row)
            total[0] = 0.0
            self._fold("add", total, 0, self._totals, row)
            divisor = self.let("divisor", self._at(found.divisor, query, {TOP: self._tops[row], TOTAL: total[0]}))
            with self._lane(found.channels) as channel:
                mixed = self._mixed[row, channel] / divisor
                mixed = ops.conditional("select", divisor > 0, mixed, 0.0) if found.clears_nan else mixed
                place = query | {found.channel: channel}
                position = [self._at(at, place) for at in found.position]
                self.emit(self._output.vstore(position, self._at(found.result, place, {MIXED: mixed})))


def blocked(
    op: ComputeOp,
    found: Attention,
    blocking: _Blocking,
    writer: Callable[[Attention, _Blocking, Mapping[Any, Buffer], Buffer], AttentionBuilder],
) -> ExternOp:
    """Return what computes an operation's attention from its inputs."""
    terms = found.query_term, found.key_term, found.value_term, found.score, found.divisor, found.result
    inputs: list[Any] = list(dict.fromkeys(load.source for load in loads(*terms)))

    def write(ins: list[Buffer], outs: list[Buffer]) -> Stmt:
        return writer(found, blocking, dict(zip(inputs, ins, strict=True)), outs[0]).write()

    result: ExternOp = extern(list(op.shape), inputs, write, op.name, op.output(0).dtype).op
    result.is_trusted = True
    return result
