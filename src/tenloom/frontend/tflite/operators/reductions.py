"""Reductions, searches and cumulative sums."""

import functools
from collections.abc import Callable
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import is_fixed
from tenloom.frontend.tflite.node import Node, Value, converter
from tenloom.relay import qnn


def _axes(x: Value, axes: Value) -> list[int]:
    given, rank = axes.vector("axes"), len(x.shape)
    if rank and not all(-rank <= axis < rank for axis in given):
        raise ProgramError(f"it reduces the axes {given} of the shape {list(x.shape)}")
    return sorted({axis % rank for axis in given}) if rank else []


def _reduced(function: Callable[..., Any], node: Node, x: Value, axes: Value) -> Any:
    along = _axes(x, axes)
    return function(x.expr, along, bool(node.options.keep_dims)) if along else x.expr


for _kind in ("max", "min", "all", "any"):
    converter(f"REDUCE_{_kind.upper()}", "Reducer")(functools.partial(_reduced, relay.get_operator(_kind)))


@converter("REDUCE_PROD", "Reducer")
def product(node: Node, x: Value, axes: Value) -> Any:
    if x.is_quantized:
        raise UnsupportedError(f"of {x.dtype}")
    return _reduced(relay.prod, node, x, axes)


def _kept(node: Node, x: Value, axes: Value) -> tuple[Value, list[int], bool]:
    """Return the operand, axes and `keepdims` of a reduction. One over no axes gets a new one to remove."""
    if along := _axes(x, axes):
        return x, along, bool(node.options.keep_dims)
    return x._replace(expr=relay.expand_dims(x.expr, 0)), [0], False


@converter("MEAN", "Reducer")
def mean(node: Node, x: Value, axes: Value) -> Any:
    x, along, keepdims = _kept(node, x, axes)
    if x.is_quantized:
        return qnn.mean(x.quantized, along, keepdims, node.encoding(), "double")
    return relay.mean(x.expr, along, keepdims)


@converter("SUM", "Reducer")
def total(node: Node, x: Value, axes: Value) -> Any:
    x, along, keepdims = _kept(node, x, axes)
    if x.is_quantized:
        sums = qnn.Quantized(relay.sum(x.centered, along, keepdims), x.scale)
        return qnn.requantize(sums, node.encoding(), "double")
    return relay.sum(x.expr, along, keepdims)


@converter("ARG_MAX")
def arg_max(node: Node, x: Value, axis: Value) -> Any:
    return relay.argmax(x.expr, axis.vector("an axis", 1), dtype=node.dtype)


@converter("ARG_MIN")
def arg_min(node: Node, x: Value, axis: Value) -> Any:
    return relay.argmin(x.expr, axis.vector("an axis", 1), dtype=node.dtype)


@converter("TOPK_V2")
def top_k(node: Node, x: Value, count: Value) -> Any:
    (k,) = node.numbers(count, "a count", 1, signed=False)
    if is_fixed(k) and k < 1:
        raise UnsupportedError(f"with a count of {k}")
    return list(relay.topk(x.expr, k, dtype=node.outputs[-1].dtype))


@converter("CUMSUM", "Cumsum")
def cumsum(node: Node, x: Value, axis: Value) -> Any:
    if x.is_quantized:
        raise UnsupportedError(f"of {x.dtype}")
    return relay.cumsum(x.expr, *axis.vector("an axis", 1), None, node.options.exclusive, node.options.reverse)
