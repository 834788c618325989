"""Partitions keys in place, a vector at a time."""

from tenloom.base.dtypes import size_of
from tenloom.codegen.llvm import values
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.memory import Pointer
from tenloom.codegen.llvm.number import Number, Variable
from tenloom.codegen.llvm.scope import AlignedPointer
from tenloom.codegen.llvm.values import Value, constant_vector
from tenloom.target.machine import Machine


def lanes_for(machine: Machine, dtype: str) -> int:
    """Return how many keys fit the widest register whose lanes can be permuted."""
    return machine.lanes(dtype) if "avx2" in machine.features else 16 // size_of(dtype)


def _as_bits(mask: Number) -> Number:
    builder, kind = mask.builder, f"i{mask.lanes}"
    bits = builder.pure(f"bitcast {mask.value.typed} to {kind}")
    return mask.of(Value(builder.pure(f"zext {kind} {bits} to i64"), "int64"))


def _chosen_first(keys: Number, chosen: Number) -> Number:
    """Move some lanes, in their order, in front of the others."""
    builder, value, features = keys.builder, keys.value, keys.builder.machine.features
    if keys.lanes == 16:  # A table for so many lanes would not fit the cache.

        def packed(mask: Number, rest: Value) -> Number:
            name = f"llvm.x86.avx512.mask.compress.{value.suffix}"
            return keys.of(
                value._replace(ref=builder.call(value.type, name, value.argument, rest.argument, mask.value.argument))
            )

        return packed(chosen, packed(~chosen, value).shuffled(range(15, -1, -1)).value)
    # A table has, for each mask, the order of the parts that one instruction permutes.
    part, name = (
        ("int64", "llvm.x86.avx512.permvar.di.512") if "avx512f" in features
        else ("int32", "llvm.x86.avx2.permd") if "avx2" in features
        else ("int8", "llvm.aarch64.neon.tbl1.v16i8") if builder.machine.arch == "aarch64"
        else (keys.dtype.replace("float", "int"), None)
    )  # fmt: skip
    each = size_of(keys.dtype) // size_of(part)
    orders = (sorted(range(keys.lanes), key=lambda lane: not mask >> lane & 1) for mask in range(1 << keys.lanes))
    table = builder.unit.bytes_constant(
        bytes(lane * each + at for order in orders for lane in order for at in range(each))
    )
    count = keys.lanes * each
    order = Pointer(builder, AlignedPointer(table, 1), "int8").plus((_as_bits(chosen) * count).value.ref).load(count)
    order = order if part == "int8" else values.conversion(builder, "zext", order, part)
    parts = order._replace(ref=builder.pure(f"bitcast {value.typed} to {order.type}"))
    moved = builder.call(order.type, name, parts.argument, order.argument) if name else parts.ref
    for lane in () if name else range(count):
        one = builder.pure(f"extractelement {parts.typed}, {values.shuffle(builder, order, None, [lane]).typed}")
        moved = builder.pure(f"insertelement {order.type} {moved}, {values.element_type(part)} {one}, i32 {lane}")
    return keys.of(value._replace(ref=builder.pure(f"bitcast {order.type} {moved} to {value.type}")))


def partition(keys: Pointer, low: Number, high: Number, pivot: Number, *, block: int, or_equal: bool) -> Number:
    """Move the keys below a pivot to the front of a range, and return where the others start.

    `block` vectors at each end are set aside, and the range must hold more than those. That leaves room to store
    each vector whole at both fronts, as long as the next ones are read from the end that has less room.
    """
    builder: Builder = pivot.builder
    lanes = lanes_for(builder.machine, pivot.dtype)
    span, size = block * lanes, size_of(pivot.dtype)
    aside = Pointer(
        builder, AlignedPointer(builder.alloca(f"[{2 * span * size} x i8]", "aside", 64), size), pivot.dtype
    )
    for offset, start in ((0, low), (span, high - span)):
        aside.plus(offset).store(keys.plus(start.value.ref).load(span))
    left, right, first_unread = Variable(low), Variable(high), Variable(low + span)

    def place(vector: Value, valid: Number | None = None) -> None:
        """Lanes that are not `valid` come last, and land in the room at the left."""
        is_below = pivot.of(vector) <= pivot if or_equal else pivot.of(vector) < pivot
        goes_left = is_below if valid is None else is_below | ~valid
        moved, count = _chosen_first(pivot.of(vector), goes_left).value, _as_bits(goes_left).call("ctpop")
        at_left, at_right = left.get(), right.get() - lanes
        for at in (at_left, at_right):
            keys.plus(at.value.ref).store(moved)
        left.set(at_left + (count if valid is None else _as_bits(is_below & valid).call("ctpop")))
        right.set(at_right + count)

    odd = high - low & lanes - 1
    place(
        keys.plus((low + span).value.ref).load(lanes),
        low.of(constant_vector(range(lanes), "int32")) < odd.to("trunc", "int32"),
    )
    first_unread.set(low + span + odd)
    unread = Variable(high - low - odd - 2 * span)

    def read_in_steps(step: int) -> None:
        with builder.repeat(lambda: (unread.get() >= step).value.ref):
            start, remaining = first_unread.get(), unread.get() - step
            from_left = start - left.get() <= span
            source = keys.plus((start + remaining).unless(from_left, start).value.ref)
            first_unread.set(start.unless(from_left, start + step))
            unread.set(remaining)
            for vector in [source.plus(at).load(lanes) for at in range(0, step, lanes)]:
                place(vector)

    read_in_steps(span)
    read_in_steps(lanes)
    with builder.loop(0, 2 * span, "aside", lanes) as at:
        place(aside.plus(at).load(lanes))
    return left.get()
