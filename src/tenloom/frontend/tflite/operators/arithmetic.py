"""Elementwise arithmetic and logic, with broadcasting."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tenloom import relay
from tenloom.base import dtypes
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.tensors import along, cast, scalar_like
from tenloom.frontend.tflite.node import Node, Value, converter, need_dtype
from tenloom.frontend.tflite.tables import exponent_of
from tenloom.relay import qnn

_UNSCALED = qnn.Encoding(1, 0, "int32")


def _need_plain(x: Value) -> None:
    if x.is_quantized:
        raise UnsupportedError(f"of {x.dtype}")


def _finer(x: Value, bits: int, factor: Any) -> relay.Expr:
    """Return a tensor's steps, shifted left and then multiplied by a factor."""
    return qnn.rescale(x.centered * scalar_like(x.centered, 2**bits), factor, _UNSCALED, "double").values


def _only_shifts(node: Node, a: Value, b: Value) -> bool:
    """Tell whether a sum of int16 is of the old kind, whose scales are all powers of two."""
    is_asked = a.dtype == "int16" and node.options.pot_scale_int16
    return is_asked and all(exponent_of(each.scale) is not None for each in (a, b, node))


def _sum(plain: Callable[..., Any], quantized: Callable[..., Any], node: Node, a: Value, b: Value) -> Any:
    if not a.is_quantized:
        return node.activated(plain(a.expr, b.expr))
    if _only_shifts(node, a, b):
        terms = (qnn.rescale(x.expr, 2.0 ** round(math.log2(x.scale / node.scale)), _UNSCALED, "away") for x in (a, b))
        return relay.clip(plain(*(each.values for each in terms)), *node.encoding().limits or ()).astype(node.dtype)
    return quantized(a.quantized, b.quantized, node.encoding(), "double")


converter("ADD", "Add", broadcasts=True)(functools.partial(_sum, relay.add, qnn.add))
converter("SUB", "Sub", broadcasts=True)(functools.partial(_sum, relay.subtract, qnn.subtract))


@converter("ADD_N", broadcasts=True)
def add_n(node: Node, first: Value, *rest: Value) -> Any:
    _need_plain(first)
    return sum((each.expr for each in rest), first.expr)


@converter("MUL", "Mul", broadcasts=True)
def multiply(node: Node, a: Value, b: Value) -> Any:
    if not a.is_quantized:
        return node.activated(a.expr * b.expr)
    return qnn.requantize(qnn.multiply(a.quantized, b.quantized), node.encoding(), "double")


@converter("DIV", "Div", broadcasts=True)
def divide(node: Node, a: Value, b: Value) -> Any:
    _need_plain(a)
    return node.activated(a.expr / b.expr)


@converter("SQUARED_DIFFERENCE", broadcasts=True)
def squared_difference(node: Node, a: Value, b: Value) -> Any:
    if not a.is_quantized:
        difference = a.expr - b.expr
        return difference * difference
    need_dtype(a, "int8")
    bits, common = 7, 2 * max(a.scale, b.scale) or 1
    difference = _finer(a, bits, a.scale / common) - _finer(b, bits, b.scale / common)
    to = node.encoding()
    return qnn.rescale(difference * difference, common * common / (4**bits * to.scale), to, "double")


def _compared(test: Callable[..., Any], node: Node, a: Value, b: Value) -> Any:
    if not a.is_quantized or (a.dtype == "int16" and (a.scale, a.zero_point) == (b.scale, b.zero_point)):
        return test(a.expr, b.expr)
    if a.dtype == "int16":
        raise UnsupportedError("of int16 at two scales")
    return test(_finer(a, 8, a.scale), _finer(b, 8, b.scale))


def _as_stored(function: Callable[..., Any], node: Node, a: Value, b: Value) -> Any:
    return function(a.expr, b.expr)


def _plain(function: Callable[..., Any], node: Node, a: Value, b: Value) -> Any:
    _need_plain(a)
    return function(a.expr, b.expr)


@converter("FLOOR_DIV", broadcasts=True)
def floor_divide(node: Node, a: Value, b: Value) -> Any:
    if a.dtype not in dtypes.FLOATS:
        return _plain(relay.floor_divide, node, a, b)
    # LiteRT divides in float64. Unlike `floor_divide`, that keeps an infinite quotient.
    return cast(relay.floor(cast(a.expr, "float64") / cast(b.expr, "float64")), a.dtype)


for _kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    converter(_kind, broadcasts=True)(functools.partial(_compared, relay.get_operator(_kind.lower())))
for _kind in ("MAXIMUM", "MINIMUM"):
    converter(_kind, broadcasts=True)(functools.partial(_as_stored, relay.get_operator(_kind.lower())))
for _kind, _function in {
    "ATAN2": relay.atan2,
    "FLOOR_MOD": relay.floor_mod,
    "LOGICAL_AND": relay.logical_and,
    "LOGICAL_OR": relay.logical_or,
    "POW": relay.power,
}.items():
    converter(_kind, broadcasts=True)(functools.partial(_plain, _function))


@converter("SELECT_V2", broadcasts=True)
def select_v2(node: Node, condition: Value, a: Value, b: Value) -> Any:
    return relay.where(condition.expr, a.expr, b.expr)


@converter("SELECT")
def select(node: Node, condition: Value, a: Value, b: Value) -> Any:
    chosen = along(condition.expr, 0, max(len(a.shape), len(condition.shape)))
    return relay.where(*node.sizes.aligned(chosen, a.expr, b.expr))
