"""RNN, GRU and LSTM. The input is projected for all steps at once, and then a scan runs the steps."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, shape_of
from tenloom.frontend.tensors import filled, item, joined, part, reshaped, transposed
from tenloom.topi.nn.recurrences import ACTIVATIONS

_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _activations(node: Node, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Any]:
    """Give each function its parameters. The lists hold values only for the functions that take them."""
    given, result = (iter(alphas), iter(betas)), []
    for name in map(str.lower, names):
        node.choice("activation", name, *ACTIVATIONS)
        result.append(
            (name, *(next(values, usual) for values, usual in zip(given, ACTIVATIONS[name][1], strict=False)))
        )
    return result


@converter("RNN", "GRU", "LSTM", widened=True)
def recurrent_layer(
    node: Node,
    x: relay.Expr,
    w: relay.Expr,
    r: relay.Expr,
    bias: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    initial_c: Any = None,
    peepholes: Any = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> tuple[relay.Expr, ...]:
    node.choice("direction", direction, "forward", "reverse", "bidirectional")
    kind, sizes, dtype, swapped = node.op_type, node.sizes, dtype_of(x), (1, 0, 2) if layout else (0, 1, 2)
    ways = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    x, width, each = transposed(x, swapped), hidden_size or shape_of(r)[2], len(_USUAL[kind])
    (steps, batch, _), features, rows = shape_of(x), shape_of(w)[2], _GATES[kind] * width
    functions = _activations(node, activations or _USUAL[kind] * len(ways), activation_alpha, activation_beta)
    if len(functions) < each * len(ways):
        raise ProgramError(f"it has {len(functions)} activations, and needs {each} for each direction")

    def by_way(value: Any, role: str, *shape: Any) -> relay.Expr:
        return (
            filled([len(ways), *shape], dtype, 0) if value is None else sizes.conform(value, [len(ways), *shape], role)
        )

    x = sizes.conform(x, [steps, batch, features], "its input")
    w, r, bias = by_way(w, "W", rows, features), by_way(r, "R", rows, width), by_way(bias, "B", 2 * rows)
    starts = [None if given is None else transposed(given, swapped) for given in (initial_h, initial_c)]
    states = [by_way(start, "an initial state", batch, width) for start in starts[: 1 + (kind == "LSTM")]]
    lengths = None if lengths is None else sizes.conform(lengths, [batch], "the lengths")
    peepholes = None if peepholes is None else by_way(peepholes, "P", 3 * width)

    def run(way: int | None) -> list[relay.Expr]:
        """Run one direction, or both. Return each step's output as [steps, batch, ways, width], and the last states."""

        def own(value: Any) -> Any:
            return value if way is None or value is None else item(value, 0, way)

        count, backwards = (2, False) if way is None else (1, ways[way])
        matrix, shift = (
            reshaped(own(w), [count * rows, features]),
            reshaped(own(part(bias, 1, 0, rows)), [count * rows]),
        )
        tensors = relay.nn.dense(x, matrix) + shift, *map(own, (r, *states, part(bias, 1, rows, rows))), lengths
        arguments = *tensors, functions[(way or 0) * each :][:each], clip, backwards
        if kind == "LSTM":
            output, *lasts = relay.nn.lstm(*arguments, "iofg", own(peepholes), bool(input_forget))
        elif kind == "GRU":
            output, *lasts = relay.nn.gru(*arguments, "zrn", bool(linear_before_reset))
        else:
            output, *lasts = relay.nn.rnn(*arguments)
        return [
            reshaped(output, [steps, batch, count, width]),
            *(reshaped(last, [count, batch, width]) for last in lasts),
        ]

    are_alike = len(ways) == 2 and functions[:each] == functions[each : 2 * each]
    output, *lasts = zip(*map(run, [None] if are_alike else range(len(ways))), strict=True)
    every_step = transposed(joined(sizes, output, 2), (1, 0, 2, 3) if layout else (0, 2, 1, 3))
    return (every_step, *(transposed(joined(sizes, last, 0), swapped) for last in lasts))
