"""Operators that make tensors from attributes, shapes and positions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.frontend import shaping
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import Array, tensor_of
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import Size, dtype_of, is_fixed, rank_of, shape_of
from tenloom.frontend.tensors import cast, counted, filled, item, reshaped, scalar_like


@converter("Constant")
def constant(node: Node, **attributes: Any) -> Any:
    if len(attributes) != 1:
        raise ProgramError(f"it must have one value, but has the attributes {list(attributes)}")
    ((kind, value),) = attributes.items()
    if kind in ("value", "sparse_value"):
        return value
    dtype = {"value_float": np.float32, "value_int": np.int64, "value_string": object}.get(kind.removesuffix("s"))
    if dtype is None:
        raise UnsupportedError(f"its attribute {kind!r} is not supported")
    return np.array(value, dtype)


def extents(node: Node, value: Any, role: str) -> list[Size]:
    """Return the sizes that a tensor or an attribute holds, none of which may be negative."""
    shape = node.shape(value, role, signed=False)
    for size in shape:
        node.sizes.require(size >= 0, f"for its {role} to be {shape}")
    return shape


@converter("ConstantOfShape")
def constant_of_shape(node: Node, shape: relay.Expr, *, value: Array | None = None) -> relay.Expr:
    value = np.zeros(1, np.float32) if value is None else value
    if value.dtype.name not in dtypes.BITS:
        raise UnsupportedError(f"the dtype {value.dtype.name} is not supported")
    return filled(extents(node, shape, "shape"), value.dtype.name, value.item())


@converter("Shape")
def shape(node: Node, x: relay.Expr, *, start: int = 0, end: int | None = None) -> relay.Expr:
    sizes = shape_of(x)[start:end]
    return tensor_of(sizes, (len(sizes),))


@converter("Size")
def size(node: Node, x: relay.Expr) -> relay.Expr:
    return tensor_of([node.sizes.product(shape_of(x))], ())


def _is_counted_as_it_runs(node: Node, ends: Sequence[relay.Expr], delta: relay.Expr) -> bool:
    step, known = node.known(delta), [node.known(each) for each in ends]
    is_whole = step is not None and all(each is None or each.item() % 1 == 0 for each in (step, *known))
    is_constant = all(each is not None for each in (step, *known))
    return node.sizes.options.allocates and not is_constant and (not is_whole or any(map(node.is_read, ends)))


# Every element is rounded once, from float64, which is at least what `stash_type` can ask for.
@converter("Range")
def range_(node: Node, start: relay.Expr, limit: relay.Expr, delta: relay.Expr, *, stash_type: int = 1) -> relay.Expr:
    if _is_counted_as_it_runs(node, (start, limit), delta):
        return shaping.range_from_data(node.reader, start, limit, delta)
    dtype, step = dtype_of(start), node.number(delta, "step")
    if step == 0:
        raise ProgramError("its step is zero")
    known = [node.known(each) for each in (start, limit)]
    is_whole = step % 1 == 0 and all(each is None or each.item() % 1 == 0 for each in known)
    if not is_whole:
        first, last = node.number(start, "start"), node.number(limit, "limit")
        length = (last - first) / step  # In float64, as ONNX Runtime has it: 7 / float32(0.7) is above 10.
        if not math.isfinite(length):
            raise ProgramError(f"there is no range from {first} to {last} by {step}")
        return counted(first, step, max(math.ceil(length), 0), dtype)
    (first,), (last,), step = node.shape(start, "start"), node.shape(limit, "limit"), int(step)
    distance = last - first if step > 0 else first - last
    return counted(first, step, node.sizes.greatest((distance + abs(step) - 1) // abs(step), 0), dtype)


@converter("EyeLike")
def eye_like(node: Node, x: relay.Expr, *, dtype: int | None = None, k: int = 0) -> relay.Expr:
    rows, columns = shape_of(x)
    return relay.eye(rows, columns, k, dtype_of(x) if dtype is None else node.dtype(dtype))


@converter("Trilu")
def trilu(node: Node, x: relay.Expr, k: relay.Expr | None = None, *, upper: int = 1) -> relay.Expr:
    known = np.array(0) if k is None else node.known(k)
    return relay.trilu(x, k if known is None else known.item(), bool(upper))


@converter("OneHot")
def one_hot(node: Node, indices: relay.Expr, depth: relay.Expr, values: relay.Expr, *, axis: int = -1) -> relay.Expr:
    (count,), (axis,) = extents(node, depth, "depth"), node.axes([axis], rank_of(indices) + 1)
    shape, values = shape_of(indices), node.sizes.conform(values, [2], "values")
    index = reshaped(cast(indices, "int64"), [*shape[:axis], 1, *shape[axis:]])
    places = reshaped(counted(0, 1, count, "int64"), [count, *[1] * (len(shape) - axis)])
    from_end = places - (scalar_like(places, count) if is_fixed(count) else tensor_of([count], ()))
    chosen = relay.logical_or(relay.equal(index, places), relay.equal(index, from_end))
    return relay.where(chosen, item(values, 0, 1), item(values, 0, 0))
