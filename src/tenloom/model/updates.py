"""Operators that replace a few rows of a tensor, restated as those rows and their positions, to be done in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import SizeVar
from tenloom.relay.control import ReadSizes, size_name
from tenloom.relay.expr import Call, Expr
from tenloom.relay.operator import Operator
from tenloom.te import Tensor
from tenloom.topi.indexing import from_either_end
from tenloom.topi.nn.attentions import cache_start
from tenloom.topi.sizes import constant, greatest, least, ravel, replaced
from tenloom.topi.stages import Position, define

# An update of more than this share of a tensor costs less as a copy, which needs no record of the old values.
_MOST_OF_A_TENSOR = 0.25

Shape = Sequence[Scalar]


class Rows(NamedTuple):
    """Each of `positions` numbers a row of the buffer, in row-major order. `definitions` define the sizes of both."""

    positions: Expr
    rows: Expr
    definitions: Sequence[Expr] = ()


def _numbered(shape: Shape, buffer: Shape, target: Callable[[Position], Position]) -> Tensor:
    def number(at: Position) -> Scalar:
        place = target(at)
        return ops.as_index(ravel(place, buffer[: len(place)])).astype("int64")

    return define(shape, number, "positions")


def _slices(indices: Tensor, buffer: Shape) -> Tensor:
    sizes = buffer[: constant("scatter_nd", "the number of coordinates", indices.shape[0])]
    return _numbered(
        indices.shape[1:], buffer, lambda at: [from_either_end(indices(n, *at), size) for n, size in enumerate(sizes)]
    )


def _elements(indices: Tensor, buffer: Shape, axis: int) -> Tensor:
    return _numbered(indices.shape, buffer, lambda at: replaced(at, axis, from_either_end(indices(*at), buffer[axis])))


def _consecutive(starts: Tensor, buffer: Shape, shape: Shape, circular: bool) -> Tensor:
    size = buffer[len(shape) - 1]

    def target(at: Position) -> Position:
        return [*at[:-1], (cache_start(starts(at[0]), size, shape[-1], circular) + at[-1]) % size]

    return _numbered(shape, buffer, target)


def _trailing(buffer: Shape, shape: Shape, first: Scalar) -> Tensor:
    return _numbered(shape, buffer, lambda at: [*at[:-1], first + at[-1]])


def _earliest(starts: Tensor, latest: Scalar) -> Tensor:
    row = te.reduce_axis((0, starts.shape[0]), "row")
    found = define([1], lambda at: te.min(starts(row), axis=row), "earliest")
    return define([1], lambda at: greatest(least(found(0).astype("int64"), latest), 0).astype("int64"), "first")


_SLICES, _ELEMENTS = Operator("slice_positions", _slices), Operator("element_positions", _elements)
_CONSECUTIVE, _TRAILING = Operator("cache_positions", _consecutive), Operator("trailing_positions", _trailing)
_EARLIEST = Operator("earliest_start", _earliest)


def _extended(call: Call, buffer: Shape) -> Rows:
    past, new, starts = call.args
    total, first = call.attrs.total, SizeVar(size_name("first"), "int64")
    latest = least(past.checked_type.shape[2], total - new.checked_type.shape[2])
    read = ReadSizes(_EARLIEST(starts, latest), {first: 0}, call.origin)
    rows = call.op(past, new, starts, total, total, first)
    return Rows(_TRAILING(buffer, rows.checked_type.shape[:3], first), rows, [read])


def _axis(call: Call) -> int:
    axis: int = call.attrs.axis % len(call.checked_type.shape)
    return axis


def _cached(call: Call, buffer: Shape) -> Rows:
    _, rows, starts = call.args
    return Rows(_CONSECUTIVE(starts, buffer, rows.checked_type.shape[: _axis(call) + 1], call.attrs.circular), rows)


class _Rule(NamedTuple):
    updates: int  # Which argument holds the new values.
    rows: Callable[[Call, Shape], Rows]
    replaces: Callable[[Any], bool] = lambda attrs: True
    grows_along: int | None = None


_RULES = {
    "nn.extend_cache": _Rule(1, _extended, grows_along=2),
    "nn.update_cache": _Rule(1, _cached),
    "scatter_elements": _Rule(
        2,
        lambda call, buffer: Rows(_ELEMENTS(call.args[1], buffer, _axis(call)), call.args[2]),
        lambda attrs: attrs.reduction == "update",
    ),
    "scatter_nd": _Rule(
        2, lambda call, buffer: Rows(_SLICES(call.args[1], buffer), call.args[2]), lambda attrs: attrs.mode == "update"
    ),
}


def replaces_few_rows(call: Call) -> bool:
    """Tell whether a call gives its first argument with some rows replaced, and is best done in place."""
    rule = _RULES.get(call.op.name)
    if rule is None or not rule.replaces(call.attrs):
        return False
    whole, part = call.checked_type, call.args[rule.updates].checked_type
    is_most = whole.is_static and part.is_static
    is_most = is_most and math.prod(part.concrete_shape) > _MOST_OF_A_TENSOR * math.prod(whole.concrete_shape)
    return part.dtype == whole.dtype and not is_most


def growing_axis(call: Call) -> int | None:
    """Return the axis along which such a call's result may be longer than its argument."""
    return _RULES[call.op.name].grows_along


def replaced_rows(call: Call, buffer: Shape) -> Rows:
    """Return what such a call writes into a buffer of some shape."""
    return _RULES[call.op.name].rows(call, buffer)
