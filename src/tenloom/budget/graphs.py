"""The variants of a graph that choosing runs: with more outputs, and with some layers in int8."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from tenloom.base import dtypes
from tenloom.budget.layers import Layer
from tenloom.model.lowering import output_names
from tenloom.relay import op
from tenloom.relay.control import flat_tuple
from tenloom.relay.expr import Constant, Expr, Function, Tuple, Var, layer, var
from tenloom.relay.types import TensorType
from tenloom.relay.visit import post_order, rewrite


class Int8(Protocol):
    """A way to compute layers in int8."""

    def result(self, layer: Layer, source: Expr, shared: dict[Hashable, Any]) -> Expr:
        """Return a layer's result in float32. `shared` keeps quantized data for the other layers of the graph."""

    def applied(self, function: Function, layers: Sequence[Layer]) -> Function:
        """Return a graph with some of its layers in int8."""


def with_outputs(function: Function, values: Sequence[Expr]) -> Function:
    """Return a graph that gives some of its values after its own outputs."""
    if not values:
        return function
    names = [*output_names(function), *(f"error budget {value._serial}" for value in values)]
    body = Tuple([*flat_tuple(function.body).fields, *values])
    return function._with(function.params, [*function.definitions, body]).with_attr("output_names", names)


def floats_behind_integers(function: Function) -> list[Expr]:
    """Return the floats that the other outputs are made of, such as the scores of an `argmax`.

    On a few samples the integers can agree by luck, so these are held to the budget too.
    """

    def is_float(node: Expr) -> bool:
        return isinstance(node.checked_type, TensorType) and node.checked_type.dtype in dtypes.FLOATS

    results = flat_tuple(function.body).fields
    others = post_order(Tuple(results), lambda node: not is_float(node))
    found = dict.fromkeys(each for node in others for each in node._operands if is_float(each))
    return [each for each in found if each not in results and not isinstance(each, Var | Constant)]


def with_results(function: Function, layers: Sequence[Layer], result: Callable[[Layer, Expr, Expr], Expr]) -> Function:
    """Replace each of some layers by `result(layer, its source, its float32 result)`."""
    by_result: dict[Expr, Layer] = {each.result: each for each in layers}
    made: dict[Expr, Expr] = {}

    def rule(node: Expr, original: Expr) -> Expr:
        if (own := by_result.get(original)) is not None:
            with layer(own.name):
                node = result(own, made[own.source], node)
        made[original] = node
        return node

    changed: Function = rewrite(function, rule)
    return changed


def with_switches(function: Function, layers: Sequence[Layer], int8: Int8) -> tuple[Function, list[str]]:
    """Return a graph with a boolean input for each layer, which makes it int8, and the names of those."""
    switches = {each: var(f"error budget switch {at}", shape=(), dtype="bool") for at, each in enumerate(layers)}
    shared: dict[Hashable, Any] = {}

    def either(own: Layer, source: Expr, wide: Expr) -> Expr:
        return op.where(switches[own], int8.result(own, source, shared), wide)

    changed = with_results(function, layers, either)
    return changed._with([*changed.params, *switches.values()]), [each.name_hint for each in switches.values()]
