"""Operators that sort, search or accumulate along an axis."""

from typing import Any

from tenloom import topi
from tenloom.relay.op.defining import from_topi, shaped_by
from tenloom.relay.operator import operator
from tenloom.te import Tensor

__all__ = ["argsort", "cumprod", "cumsum", "searchsorted", "sort", "topk"]

sort = from_topi("sort", topi.sort)
cumsum = from_topi("cumsum", topi.cumsum, static="axis")
cumprod = from_topi("cumprod", topi.cumprod, static="axis")


@operator("argsort")
def argsort(data: Tensor, axis: Any = -1, is_ascend: bool = True, dtype: Any = "int32") -> Tensor:
    """Return the indices that sort an axis. Equal elements keep their order."""
    return topi.argsort(data, None, axis, is_ascend, dtype)


@shaped_by("topk", "k")
def topk(
    data: Tensor, k: Any = 1, axis: Any = -1, ret_type: str = "both", is_ascend: bool = False, dtype: Any = "int32"
) -> Any:
    """Return the `k` greatest along an axis, in order: their "values", their "indices" or "both"."""
    return topi.topk(data, k, axis, ret_type, is_ascend, dtype)


@operator("searchsorted")
def searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool = False, dtype: Any = "int32") -> Tensor:
    """Return where each value would go in a sorted row: before any equal elements, or with `right` after them."""
    return topi.searchsorted(sorted_sequence, values, right, dtype)
