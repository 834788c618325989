"""The operation that sorts numbers in place. A CPU does it in vector code, and other targets in plain loops."""

from typing import Any, NamedTuple

from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, Pointer, all_same, node
from tenloom.ir.stmt import Buffer

KEY_DTYPES = ("int32", "int64", "float32", "float64")
# Sorting networks take a power of two of keys, within these limits.
SMALLEST_NETWORK, LARGEST_NETWORK = 8, 256


class Sort(NamedTuple):
    """Rearranges the first `total` keys so that the places from `first` up to `last` are as in ascending order.

    No key before those is greater, and none after them is less. No key may be NaN.
    The buffer has one dimension, of at least `room_to_sort(total)`. What lies past the keys is lost.
    """

    keys: Buffer
    total: Expr
    first: Expr
    last: Expr


def room_to_sort(count: Any) -> Expr:
    """Return how many elements the buffer needs."""
    return ops.binary("min", count, LARGEST_NETWORK // 2) + ops.convert(count) + SMALLEST_NETWORK


def sort_keys(keys: Buffer, count: Any, first: Any, last: Any) -> Expr:
    """Return the operation that `Sort` describes."""
    return node(
        "sort", "void", Pointer(keys, [ZERO], "rw"), *(ops.as_index(ops.convert(n)) for n in (count, first, last))
    )


def sort_of(expr: Expr) -> Sort:
    """Take the operation apart."""
    start, *numbers = expr.args
    keys = start.source if isinstance(start, Pointer) and all_same(start.indices, [ZERO]) else None
    if not isinstance(keys, Buffer) or keys.dtype not in KEY_DTYPES or len(numbers) != 3:
        raise ProgramError(f"`{expr}` needs the start of a vector of {', '.join(KEY_DTYPES)}, and three numbers")
    return Sort(keys, *numbers)
