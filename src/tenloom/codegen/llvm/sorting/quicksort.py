"""The functions that sort. A module has each of them once."""

import functools
from collections.abc import Callable, Sequence

from tenloom.base import dtypes
from tenloom.codegen.llvm.builder import Builder, Index, Unit
from tenloom.codegen.llvm.memory import Pointer
from tenloom.codegen.llvm.number import Number, Variable
from tenloom.codegen.llvm.scope import AlignedPointer
from tenloom.codegen.llvm.sorting.networks import extremum, sorted_registers
from tenloom.codegen.llvm.sorting.partitions import lanes_for, partition
from tenloom.codegen.llvm.values import Value, any_lane, constant_vector
from tenloom.ir.sorts import LARGEST_NETWORK, SMALLEST_NETWORK

_MOST_REGISTERS = 16
# Vectors that a partition reads from one end before it chooses an end again.
_BLOCK = 8
# An odd number near 2**64 over the golden ratio. Its multiples scatter the samples for a pivot.
_SCATTER = 0x9E3779B97F4A7C15


def _call(builder: Builder, function: str, keys: str, *numbers: Index | Number) -> None:
    args = [f"i64 {each.value.ref if isinstance(each, Number) else each}" for each in numbers]
    builder.do(f"call void {function}(ptr {keys}, {', '.join(args)})")


def _defined(unit: Unit, name: str, dtype: str, params: Sequence[str], write: Callable[..., None]) -> str:
    """Return the name of a function of keys and some numbers, which `write(keys, *numbers)` defines."""
    name = f"@tenloom.{name}.{dtype}"
    if name not in unit.routines:
        unit.routines.add(name)
        builder = Builder(unit)
        keys = Pointer(builder, AlignedPointer("%keys", dtypes.size_of(dtype)), dtype)
        write(keys, *(Number(builder, Value(f"%{param}", "int64")) for param in params))
        builder.do("ret void")
        builder.finish(f"internal void {name}(ptr %keys, {', '.join(f'i64 %{param}' for param in params)})", "noinline")
    return name


def _largest_network(unit: Unit, dtype: str) -> int:
    return min(LARGEST_NETWORK, _MOST_REGISTERS * lanes_for(unit.machine, dtype))


def _network(unit: Unit, dtype: str, size: int) -> str:
    """Return the function that sorts `size` keys, or the `count` that are there: over half, but for the least."""
    lanes, counter = min(lanes_for(unit.machine, dtype), size // 2), f"int{dtypes.BITS[dtype]}"
    greatest = float("inf") if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)[1]

    def write(keys: Pointer, count: Number) -> None:
        present, registers = count.call("smin", size), []
        present = present if counter == "int64" else present.to("trunc", counter)
        for start in range(0, size, lanes):
            loaded, places = (
                count.of(keys.plus(start).load(lanes)),
                constant_vector(range(start, start + lanes), counter),
            )
            is_full = size > SMALLEST_NETWORK and start < size // 2
            registers.append(loaded if is_full else loaded.unless(count.of(places) >= present, greatest))
        for at, register in enumerate(sorted_registers(registers)):
            keys.plus(at * lanes).store(register.value)

    return _defined(unit, f"network{size}", dtype, ["count"], write)


def _median(a: Number, b: Number, c: Number) -> Number:
    return extremum("max", extremum("min", a, b), extremum("min", extremum("max", a, b), c))


def _pivot(keys: Pointer, low: Number, high: Number) -> Number:
    """Return the median of three medians of three keys, from places that no pattern in the keys is likely to follow."""
    ninth, state, samples = (high - low).op("udiv", 9), (high * _SCATTER ^ low) * _SCATTER, []
    for at in range(9):
        place = low + ninth * at + ((state >> 48 - 4 * at & 0xFFFF) * ninth >> 16)
        samples.append(low.of(keys.plus(place.value.ref).load()))
    return _median(*(_median(*samples[at::3]) for at in range(3)))


def _past_equal_keys(keys: Pointer, low: Number, high: Number, pivot: Number) -> Number:
    """Return the end of a range if all its keys equal the pivot, and else some place before that."""
    builder, place = low.builder, Variable(low)
    step = 4 * lanes_for(builder.machine, pivot.dtype)

    def goes_on() -> str:
        window = low.of(keys.plus(place.get().call("smin", high - step).value.ref).load(step))
        differs = low.of(Value(any_lane(builder, (~window.equals(pivot)).value), "bool"))
        return ((place.get() < high) & ~differs).value.ref

    with builder.repeat(goes_on):
        place.set(place.get() + step)
    return place.get().call("smin", high)


def _divide(keys: Pointer, start: Variable, end: Variable, pivot: Number, *request: Number) -> None:
    """Partition a range, sort the shorter side, and leave the range as the longer one."""
    builder, low, high = pivot.builder, start.get(), end.get()
    middle = partition(keys, low, high, pivot, block=_BLOCK, or_equal=False)

    def pass_the_least() -> None:
        start.set(partition(keys, low, high, pivot, block=2, or_equal=True))

    def sort_the_shorter_side() -> None:
        is_left = middle - low < high - middle
        side = middle.unless(is_left, low), high.unless(is_left, middle)
        _call(builder, _quicksort(builder.unit, pivot.dtype), keys.address, *request, *side)
        start.set(low.unless(is_left, middle))
        end.set(middle.unless(is_left, high))

    builder.either(middle.equals(low).value.ref, "void", pass_the_least, sort_the_shorter_side)


def _write_quicksort(dtype: str, keys: Pointer, count: Number, first: Number, last: Number, *ends: Number) -> None:
    builder, (start, end), largest = count.builder, map(Variable, ends), _largest_network(count.builder.unit, dtype)

    def is_wanted() -> Number:
        return (start.get() < last) & (end.get() > first)

    with builder.repeat(lambda: (is_wanted() & (end.get() - start.get() > largest)).value.ref):
        low, high = start.get(), end.get()
        pivot = _pivot(keys, low, high)
        is_uniform = _past_equal_keys(keys, low, high, pivot).equals(high)
        divide = functools.partial(_divide, keys, start, end, pivot, count, first, last)
        builder.either(is_uniform.value.ref, "void", functools.partial(start.set, high), divide)

    # A network also takes in keys beyond the range. None of those is less, and they stay within their own ranges.
    low, length, size = start.get(), end.get() - start.get(), SMALLEST_NETWORK
    with builder.when((is_wanted() & (length > 1)).value.ref):
        while size <= largest:
            fits = (length <= size) & (length > (size // 2 if size > SMALLEST_NETWORK else 0))
            with builder.when(fits.value.ref):
                _call(builder, _network(builder.unit, dtype, size), keys.plus(low.value.ref).address, count - low)
            size *= 2


def _quicksort(unit: Unit, dtype: str) -> str:
    params = ["count", "first", "last", "low", "high"]
    return _defined(unit, "quicksort", dtype, params, functools.partial(_write_quicksort, dtype))


def emit_sort(builder: Builder, keys: str, dtype: str, count: Index, first: Index, last: Index) -> None:
    """Write what `ir.sorts.Sort` describes."""
    unit = builder.unit
    if isinstance(count, int) and count <= _largest_network(unit, dtype):
        _call(builder, _network(unit, dtype, max(SMALLEST_NETWORK, 1 << (count - 1).bit_length())), keys, count)
    else:
        _call(builder, _quicksort(unit, dtype), keys, count, first, last, 0, count)
    builder.calls += 1
