"""What a mixture of experts needs: a count of each expert's tokens, and a product for each group of rows."""

import itertools
from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.pytorch.aten.symbols import as_tensor
from tenloom.frontend.sizes import dtype_of, shape_of
from tenloom.frontend.tensors import cast, filled, item, joined, part, reshaped, scalar_like, transposed


def _range_comes_from_data(call: Call) -> str | None:
    return "a histogram with no range is not supported" if call["min"] == call["max"] else None


@converter("histc", widened=True, refuses=_range_comes_from_data)
def histogram(node: Node, x: relay.Expr, bins: int, low: Any, high: Any) -> relay.Expr:
    x = reshaped(x, [node.sizes.product(shape_of(x))])
    low, high = (as_tensor(each, dtype_of(x)) for each in (low, high))
    inside = relay.logical_and(x >= low, x <= high)
    place = relay.where(inside, (x - low) * scalar_like(x, bins) / (high - low), scalar_like(x, 0))
    place = relay.clip(cast(place, "int64"), 0, bins - 1)
    return relay.scatter_elements(filled([bins], "int64", 0), place, cast(inside, "int64"), 0, "add")


def _is_not_by_rows(call: Call) -> str | None:
    rows, weights = (each.meta["val"] for each in call.fx.args[:2])
    is_plain = (rows.ndim, weights.ndim) == (2, 3) and isinstance(weights.shape[0], int) and call["bias"] is None
    return None if is_plain else "only groups of rows, each with its own matrix and no bias, are supported"


@converter("_grouped_mm", "transformers::grouped_mm_fallback", widened=True, refuses=_is_not_by_rows)
def grouped_product(node: Node, x: relay.Expr, weights: relay.Expr, offsets: relay.Expr, *_: Any) -> relay.Expr:
    """Each group is a product of a size from data, so an expert with no tokens costs nothing. Later rows are zeros."""
    (rows, _depth), columns, sizes = shape_of(x), shape_of(weights)[2], node.sizes
    ends, results = node.reader.read(offsets), []
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        sizes.require(start <= end, "for its offsets to rise")
        (count,) = node.reader.named([end - start])
        results.append(relay.nn.dense(part(x, 0, start, count), transposed(item(weights, 0, group), [1, 0])))
    sizes.require(ends[-1] <= rows, "for its offsets to be within the rows")
    results.append(filled([*node.reader.named([rows - ends[-1]]), columns], dtype_of(x), 0))
    return joined(sizes, results, 0)
