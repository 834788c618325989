"""Loads and stores of scalars and vectors. Values here are in their memory form.

A lane that is not running never touches memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenloom.base.dtypes import size_of
from tenloom.codegen.llvm.builder import Builder, Index, spelled
from tenloom.codegen.llvm.scope import AlignedPointer, Lanes
from tenloom.codegen.llvm.values import (
    Value,
    constant,
    constant_vector,
    element_type,
    fenced,
    shuffle,
    transpose,
    type_of,
)

# Up to this stride, loading whole vectors and picking lanes beats loading lanes one by one.
DENSE_STRIDE = 4


def leading_mask(active: int, count: int) -> Value | None:
    """Return the mask of the first few lanes, or None if that is all of them."""
    return None if active >= count else constant_vector([lane < active for lane in range(count)], "bool")


def _pieces(count: int) -> Iterator[tuple[int, int]]:
    """Cut a number of lanes into (start, length) with lengths that are powers of two."""
    start = 0
    while start < count:
        length = 1 << (count - start).bit_length() - 1
        yield start, length
        start += length


def _kept_apart(builder: Builder, loaded: Value) -> Value:
    """Keep a masked load out of the instruction that uses it. LLVM 22 can split those again, and lose the mask."""
    size = size_of(loaded.dtype)
    lanes = -(-loaded.lanes * size // 4) * 4 // size  # Only floats can be fenced, so fill whole ones.
    if lanes == loaded.lanes:
        return fenced(builder, loaded)
    padded = shuffle(builder, loaded, None, [min(lane, loaded.lanes - 1) for lane in range(lanes)])
    return shuffle(builder, fenced(builder, padded), None, range(loaded.lanes))


class Pointer:
    """The address of an element."""

    def __init__(self, builder: Builder, storage: AlignedPointer, dtype: str) -> None:
        self._builder, self._storage, self._dtype = builder, storage, dtype
        self._typed, self._align = f"ptr {storage.pointer}", storage.align

    @property
    def address(self) -> str:
        """The LLVM operand."""
        return self._storage.pointer

    def plus(self, offset: Index) -> "Pointer":
        """Return the address some elements further on. It need not be valid."""
        if offset == 0:
            return self
        moved = self._builder.pure(f"getelementptr {element_type(self._dtype)}, {self._typed}, i64 {spelled(offset)}")
        return Pointer(self._builder, AlignedPointer(moved, self._align, self._storage.unchanged), self._dtype)

    def load(self, count: int = 1) -> Value:
        """Load consecutive elements."""
        text = f"load {type_of(self._dtype, count)}, {self._typed}, align {self._align}"
        return Value(self._builder.read(text, self._storage.unchanged), self._dtype, count)

    def store(self, value: Value) -> None:
        """Store consecutive elements."""
        self._builder.do(f"store {value.typed}, {self._typed}, align {self._align}")

    def prefetch(self) -> None:
        """Start bringing this element's cache line closer."""
        read, nearest_cache, data = ("i32", "0"), ("i32", "3"), ("i32", "1")
        self._builder.call("void", "llvm.prefetch.p0", ("ptr", self._storage.pointer), read, nearest_cache, data)

    def _masked(self, name: str, where: tuple[str, str], mask: Value, stored: Value | None = None) -> Value:
        zeros = constant(0, self._dtype, mask.lanes)
        pointer = "p0" if where[0] == "ptr" else f"v{mask.lanes}p0"
        function, common = (
            f"llvm.masked.{name}.{zeros.suffix}.{pointer}",
            (where, ("i32", str(self._align)), mask.argument),
        )
        if stored is not None:
            self._builder.call("void", function, stored.argument, *common)
            return stored
        text = self._builder.invocation(zeros.type, function, *common, zeros.argument)
        return Value(self._builder.read(text, self._storage.unchanged), self._dtype, mask.lanes)

    def _load_consecutive(self, count: int, mask: Value | None, leading: int | None) -> Value:
        builder = self._builder
        if mask is None:
            return self.load(count)
        if leading is None or builder.machine.masks_loads(size_of(self._dtype)):
            loaded = self._masked("load", ("ptr", self._storage.pointer), mask)
            return _kept_apart(builder, loaded) if "avx512f" in builder.machine.features else loaded
        result = constant(0, self._dtype, count)
        for start, length in _pieces(leading):
            piece = self.plus(start).load(length)
            if length == 1:
                result = self._inserted(result, piece, start)
            else:
                wide = shuffle(builder, piece, None, [min(lane, length) for lane in range(count)])
                picks = [count + lane - start if start <= lane < start + length else lane for lane in range(count)]
                result = shuffle(builder, result, wide, picks)
        return result

    def _inserted(self, vector: Value, scalar: Value, lane: int) -> Value:
        return vector._replace(ref=self._builder.pure(f"insertelement {vector.typed}, {scalar.typed}, i32 {lane}"))

    def load_strided(self, stride: Index, lanes: Lanes) -> Value | None:
        """Load the running lanes from evenly spaced elements. None if that needs a gather."""
        builder, count = self._builder, lanes.count
        if stride == 1:
            return self._load_consecutive(count, lanes.mask, lanes.leading)
        if stride == -1 and lanes.mask is None:
            return shuffle(builder, self.plus(1 - count).load(count), None, range(count - 1, -1, -1))
        if isinstance(stride, int) and 1 < stride <= min(DENSE_STRIDE, count // 2):
            return self._load_dense(stride, lanes)
        if lanes.leading is None:
            return None
        result = constant(0, self._dtype, count)
        for lane in range(lanes.leading):
            result = self._inserted(result, self.plus(builder.multiply(stride, lane)).load(), lane)
        return result

    def load_picked(self, offsets: Sequence[int], count: int) -> Value:
        """Load the first lanes from offsets that lie within one vector."""
        start, span = min(offsets), max(offsets) - min(offsets) + 1
        whole = self.plus(start)._load_consecutive(count, leading_mask(span, count), span)
        return shuffle(self._builder, whole, None, [at - start for at in offsets] + [0] * (count - len(offsets)))

    def _load_dense(self, stride: int, lanes: Lanes) -> Value:
        builder, count = self._builder, lanes.count
        span = ((lanes.leading or count) - 1) * stride + 1
        result = constant(0, self._dtype, count)
        for start in range(0, span, count):
            if lanes.leading is None:
                assert lanes.mask is not None
                owners = [at // stride if at % stride == 0 else count for at in range(start, start + count)]
                part = self.plus(start)._load_consecutive(count, shuffle(builder, lanes.mask, None, owners), None)
            else:
                start = max(0, min(start, span - count))  # The last vector overlaps, rather than overruns.
                part = self.plus(start)._load_consecutive(count, leading_mask(span, count), span)
            positions = [lane * stride - start for lane in range(count)]
            result = shuffle(
                builder, result, part, [count + at if 0 <= at < count else lane for lane, at in enumerate(positions)]
            )
        return result

    def store_strided(self, value: Value, stride: Index, lanes: Lanes) -> bool:
        """Store the running lanes to evenly spaced elements. False if that needs a scatter."""
        builder = self._builder
        if stride == 1 and lanes.mask is None:
            self.store(value)
        elif (
            stride == 1
            and lanes.mask is not None
            and (lanes.leading is None or builder.machine.masks_stores(size_of(self._dtype)))
        ):
            self._masked("store", ("ptr", self._storage.pointer), lanes.mask, value)
        elif lanes.leading is None:
            return False
        else:
            for start, length in _pieces(lanes.leading) if stride == 1 else [(at, 1) for at in range(lanes.leading)]:
                self.plus(builder.multiply(stride, start)).store(
                    shuffle(builder, value, None, range(start, start + length))
                )
        return True

    def load_columns(self, stride: Index, count: int, lanes: Lanes) -> list[Value]:
        """Load a row of some elements for each of the first few lanes, and return a vector for each column."""
        builder, size = self._builder, max(lanes.count, 1 << (count - 1).bit_length())
        assert lanes.left is not None
        # A lane that is not running repeats the last that is.
        last, running = builder.add(lanes.left, -1), range(lanes.leading or lanes.count)
        starts = [
            builder.multiply(stride, lane if lanes.leading else builder.extremum("min", lane, last)) for lane in running
        ]
        rows = [self.plus(start)._load_consecutive(size, leading_mask(count, size), count) for start in starts]
        columns = transpose(builder, rows + [constant(0, self._dtype, size)] * (size - len(rows)))[:count]
        return [each if size == lanes.count else shuffle(builder, each, None, range(lanes.count)) for each in columns]

    def store_interleaved(self, vectors: Sequence[Value], lanes: Lanes) -> None:
        """Store the first lane of each vector, then the second of each, and so on."""
        builder, count, ways = self._builder, lanes.count, len(vectors)
        for start in range(0, (lanes.leading or count) * ways, count):
            sources, result = [divmod(at, ways) for at in range(start, start + count)], vectors[0]
            kept = [lane for lane, _ in sources]
            for number, vector in enumerate(vectors[1:], 1):
                picks = [count + lane if way == number else at for at, (lane, way) in zip(kept, sources, strict=True)]
                result, kept = shuffle(builder, result, vector, picks), list(range(count))
            leading = lanes.leading and min(count, lanes.leading * ways - start)
            if leading is not None:
                mask = leading_mask(leading, count)
            else:
                mask = lanes.mask and shuffle(builder, lanes.mask, None, [lane for lane, _ in sources])
            self.plus(start).store_strided(result, 1, replace(lanes, mask=mask, leading=leading))

    def _each(self, offsets: Value) -> tuple[str, str]:
        text = f"getelementptr {element_type(self._dtype)}, {self._typed}, {offsets.typed}"
        return f"<{offsets.lanes} x ptr>", self._builder.pure(text)

    def gather(self, offsets: Value, mask: Value | None) -> Value:
        """Load each running lane from its own offset."""
        return self._masked("gather", self._each(offsets), mask or constant(1, "bool", offsets.lanes))

    def scatter(self, value: Value, offsets: Value, mask: Value | None) -> None:
        """Store each running lane at its own offset."""
        self._masked("scatter", self._each(offsets), mask or constant(1, "bool", offsets.lanes), value)
