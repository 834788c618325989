"""Puts a row in stable order, with NaN above every number, by sorting keys that stand for its elements."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.calls import assertion
from tenloom.ir.expr import Expr
from tenloom.ir.sorts import room_to_sort, sort_keys
from tenloom.tir.ir_builder import BufferVar, IRBuilder
from tenloom.topi.loops import any_in_lanes, clamped, counter, in_lanes, reduced_in_lanes
from tenloom.topi.sizes import as_size, ceildiv, greatest, is_below, least, same_size
from tenloom.topi.stages import as_subscript

Read = Callable[[Any], Expr]

# A key of 64 bits has its element's index in the low half.
_INDEX_BITS = 32
# When only the first few are wanted: how many keys are tested at a time, and the least room for more.
_BLOCK, _SPARE = 32, 256


class Row(NamedTuple):
    """The first `length` elements that `read` gives, of which `kept` are wanted in order.

    `room` is an upper bound of the length that does not depend on data.
    """

    read: Read
    room: Any
    length: Any
    kept: Any
    ascending: bool = True


def ordinal(x: Expr, ascending: bool = True) -> Expr:
    """Return an int32 or an int64 that orders as an element does. Both zeros have the same one, as all NaNs do."""
    bits = dtypes.BITS[x.dtype]
    dtype, top = "int64" if bits == 64 else "int32", (1 << bits - 1) - 1
    if x.dtype in dtypes.FLOATS:
        pattern = ops.reinterpret(f"int{bits}", x).astype(dtype)
        size = pattern & ops.const(top, dtype)
        number = ops.conditional(
            "select", te.isnan(x), ops.const(top, dtype), ops.conditional("select", pattern < 0, -size, size)
        )
    else:
        number = x.astype(dtype) ^ ops.const(~top, dtype) if x.dtype in ("uint32", "uint64") else x.astype(dtype)
    return number if ascending else ~number


def _sort_all(builder: IRBuilder, key_at: Read, row: Row, keys: BufferVar) -> BufferVar:
    with in_lanes(builder, row.length) as at:
        keys[at] = key_at(at)
    builder.emit(sort_keys(keys.buffer, row.length, 0, row.kept))
    return keys


def _capacity(row: Row) -> Any:
    """Return how many keys are held at a time."""
    enough = as_size(4 * row.kept + _SPARE)
    return row.room if same_size(row.kept, row.length) or is_below(as_size(row.room), enough) else enough


def _least_keys(builder: IRBuilder, key_at: Read, row: Row) -> BufferVar:
    """Return a buffer that starts with the least keys in order.

    A block is passed over unless it holds a key below a limit. Whenever the buffer is full, only the least stay.
    """
    kept, dtype = row.kept, key_at(0).dtype
    capacity = _capacity(row)
    keys = builder.allocate(dtype, [room_to_sort(capacity)], "keys")
    if capacity is row.room:
        return _sort_all(builder, key_at, row, keys)
    blocks = builder.let("blocks", ceildiv(greatest(row.length - capacity, 0), _BLOCK))
    start = clamped(builder, "start", row.length - blocks * _BLOCK, capacity)
    with in_lanes(builder, start) as at, builder.if_scope(at < row.length):
        keys[at] = key_at(at)
    filled = counter(builder, "filled", start)
    with builder.for_range(0, blocks, "block", "int64") as block:
        with builder.if_scope(filled[0] > capacity - _BLOCK):
            builder.emit(sort_keys(keys.buffer, filled[0], kept - 1, kept))
            filled[0] = ops.cast("int64", kept)
        limit, end = builder.let("limit", keys[kept - 1]), clamped(builder, "end", filled[0], capacity - _BLOCK)
        first = clamped(builder, "first", start + block * _BLOCK, row.length - _BLOCK)
        with builder.if_scope(ops.convert(row.length) >= _BLOCK):
            with in_lanes(builder, _BLOCK) as at:
                keys[end + at] = key_at(first + at)
            counts = any_in_lanes(builder, _BLOCK, lambda at: keys[end + at] < limit)
            filled[0] = filled[0] + counts.astype("int64") * _BLOCK
    builder.emit(sort_keys(keys.buffer, filled[0], 0, kept))
    return keys


def sorted_values(builder: IRBuilder, row: Row) -> Read:
    """Return what gives the element at each of the first places in order."""
    dtype = row.read(0).dtype
    if dtype not in dtypes.FLOATS:
        numbers = _least_keys(builder, lambda at: ordinal(row.read(at), row.ascending), row)
        # Applied twice, an ordinal's changes of bits undo themselves.
        return lambda place: (numbers[place] ^ ordinal(ops.const(0, dtype), row.ascending)).astype(dtype)

    def signed(x: Expr) -> Expr:
        x = x.astype(dtypes.promote(dtype, "float32"))
        return x if row.ascending else -x

    keys = _least_keys(
        builder,
        lambda at: signed(ops.conditional("select", te.isnan(row.read(at)), ops.const(math.inf, dtype), row.read(at))),
        row,
    )
    _restore_ties(builder, row, keys, signed)
    return lambda place: signed(keys[place]).astype(dtype)


def _restore_ties(builder: IRBuilder, row: Row, keys: BufferVar, signed: Callable[[Expr], Expr]) -> None:
    """Put the zeros and the NaNs, whose bits can differ though they are equal in order, as the row has them."""
    x, dtype = row.read, row.read(0).dtype

    def is_doubtful(at: Expr) -> Expr:
        """Where the whole row is sorted, the zeros need no care unless one is negative."""
        value, bits = signed(keys[at]), dtypes.BITS[keys.dtype]
        is_negative_zero = ops.reinterpret(f"int{bits}", value).equal(ops.const(-(1 << bits - 1), f"int{bits}"))
        return value.equal(math.inf) | (is_negative_zero if same_size(row.kept, row.length) else value.equal(0))

    with (
        builder.if_scope(any_in_lanes(builder, row.kept, is_doubtful)),
        builder.for_range(0, 2, "tie") as tie,
    ):
        tied = ops.conditional("select", tie > 0, *(ordinal(ops.const(n, dtype), row.ascending) for n in (math.nan, 0)))
        before = reduced_in_lanes(
            builder, "add", row.length, lambda at: (ordinal(x(at), row.ascending) < tied).astype("int64")
        )
        place = counter(builder, "place", before)
        with builder.if_scope(before < row.kept), builder.for_range(0, row.length, "i", "int64") as at:
            is_tied, where = ordinal(x(at), row.ascending).equal(tied), least(as_subscript(place[0]), row.kept - 1)
            keys[where] = ops.conditional("select", is_tied & (place[0] < row.kept), signed(x(at)), keys[where])
            place[0] = place[0] + is_tied.astype("int64")


def _with_index(number: Expr, index: Any) -> Expr:
    return number.astype("int64") << _INDEX_BITS | ops.as_data(ops.convert(index), "int64")


def _index_in(key: Expr) -> Expr:
    return key & ops.const((1 << _INDEX_BITS) - 1, "int64")


def sorted_indices(builder: IRBuilder, row: Row) -> Read:
    """Return what gives the index of the element at each of the first places in order."""

    def number(at: Any) -> Expr:
        return ordinal(row.read(at), row.ascending)

    bits, room = dtypes.BITS[row.read(0).dtype], as_size(row.room)
    if not is_below(room, 2**_INDEX_BITS):
        builder.emit(assertion(ops.convert(room) < 2**_INDEX_BITS, "a row to put in order must be shorter than 2**32"))
    if bits < 32 and is_below(room, 2 ** (31 - bits) + 1):
        short = _least_keys(builder, lambda at: number(at) << 31 - bits | ops.as_data(ops.convert(at), "int32"), row)
        return lambda place: short[place] & (1 << 31 - bits) - 1
    if bits <= 32:
        keys = _least_keys(builder, lambda at: _with_index(number(at), at), row)
        return lambda place: _index_in(keys[place])
    is_few = isinstance(row.kept, int) and row.kept <= _SPARE and _capacity(row) is not row.room
    return (_few_by_halves if is_few else _order_by_halves)(builder, number, row)


def _few_by_halves(builder: IRBuilder, number: Read, row: Row) -> Read:
    """Find the least 64-bit numbers in little memory: as in `_least_keys`, but with the indices beside them."""
    kept, capacity = row.kept, _capacity(row)
    numbers, indices = (builder.allocate("int64", [capacity], name) for name in ("numbers", "indices"))
    done, filled, rounds, limit = (counter(builder, name, 0) for name in ("done", "filled", "rounds", "limit"))
    with builder.while_loop(done[0] < row.length):
        with builder.while_loop(te.all(done[0] < row.length, filled[0] <= capacity - _BLOCK)):
            first, end = (
                clamped(builder, "first", done[0], row.length),
                clamped(builder, "end", filled[0], capacity - _BLOCK),
            )
            count = least(row.length - first, _BLOCK)
            with in_lanes(builder, count) as at:
                numbers[end + at], indices[end + at] = number(first + at), first + at
            counts = any_in_lanes(builder, count, lambda at: numbers[end + at] < limit[0]) | rounds[0].equal(0)
            filled[0], done[0] = filled[0] + counts.astype("int64") * count, done[0] + _BLOCK
        held = row._replace(room=capacity, length=clamped(builder, "held", filled[0], capacity))
        order, best = _order_by_halves(builder, lambda at: numbers[at], held), builder.allocate("int64", [kept], "best")
        for buffer in (numbers, indices):
            with builder.for_range(0, kept, "place") as place:
                best[place] = buffer[order(place)]
            with in_lanes(builder, kept) as place:
                buffer[place] = best[place]
        filled[0], rounds[0], limit[0] = ops.const(kept, "int64"), rounds[0] + 1, numbers[kept - 1]
    return lambda place: indices[place]


def _order_by_halves(builder: IRBuilder, number: Read, row: Row) -> Read:
    """Sort by the high halves of 64-bit numbers, and then each run of equal ones by the low halves."""
    keys, run = (builder.allocate("int64", [room_to_sort(row.room)], name) for name in ("keys", "run"))
    is_wide = ops.convert(True)
    if row.read(0).dtype not in dtypes.FLOATS:
        is_wide = any_in_lanes(builder, row.length, lambda at: ~number(at).equal(number(at).astype("int32")))
    _sort_all(builder, lambda at: _with_index(number(at) >> is_wide.astype("int64") * _INDEX_BITS, at), row, keys)

    def ties(a: Expr, b: Expr) -> Expr:
        return ((a ^ b) >> _INDEX_BITS).equal(0)

    with builder.if_scope(te.all(row.kept > 0, is_wide)):
        end, last = counter(builder, "end", row.kept), builder.let("last", keys[row.kept - 1])
        if not same_size(row.kept, row.length):  # The last run may have more members among the rest.
            is_cut = any_in_lanes(builder, row.length - row.kept, lambda at: ties(keys[row.kept + at], last))
            with builder.if_scope(is_cut), builder.for_range(row.kept, row.length, "i", "int64") as at:
                key = builder.let("key", keys[at])
                keys[end[0]], end[0] = key, end[0] + ties(key, last).astype("int64")
        count, start = clamped(builder, "count", end[0], row.length), counter(builder, "start", 0)
        with (
            builder.if_scope(any_in_lanes(builder, count - 1, lambda at: ties(keys[at], keys[at + 1]))),
            builder.for_range(0, count, "place", "int64") as place,
            builder.if_scope(te.any(place >= count - 1, ~ties(keys[place], keys[place + 1]))),
        ):
            first, length = builder.let("first", start[0]), builder.let("length", place + 1 - start[0])
            with builder.if_scope(length > 1):
                with builder.for_range(0, length, "i", "int64") as at:
                    index = _index_in(keys[first + at])
                    run[at] = _with_index(number(index) ^ 1 << 31, index)
                builder.emit(sort_keys(run.buffer, length, 0, least(length, row.kept - first)))
                with builder.for_range(0, length, "i", "int64") as at:
                    keys[first + at] = run[at]
            start[0] = ops.cast("int64", place + 1)
    return lambda place: _index_in(keys[place])
