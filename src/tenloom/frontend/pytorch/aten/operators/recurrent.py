"""RNN, GRU and LSTM. The input is projected for all steps at once, and then a scan runs the steps."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.sizes import shape_of
from tenloom.frontend.tensors import item, joined, reshaped, stacked, transposed


def _refuses(call: Call) -> str | None:
    if call["train"] and call["dropout"]:
        return "dropout between its layers is not supported"
    each = len(call["params"]) // call["num_layers"] // (1 + call["bidirectional"])
    return "projections are not supported" if each % 2 else None


@converter("lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input", widened=True, refuses=_refuses)
def recurrent(
    node: Node, x: relay.Expr, initial: Any, parameters: Sequence[Any], has_biases: bool, layers: int,
    dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> list[relay.Expr]:  # fmt: skip
    kind, _, activation = node.name.partition("_")
    order, ways, each = (1, 0, 2) if batch_first else (0, 1, 2), 1 + bidirectional, 4 if has_biases else 2
    x, lasts = transposed(x, order), []
    options = {"activations": (activation,)} if activation else {}

    def both(values: Sequence[relay.Expr]) -> relay.Expr:
        return stacked(node.sizes, values, 0) if bidirectional else values[0]

    for layer in range(layers):
        places = range(layer * ways, (layer + 1) * ways)
        w, r, *biases = ([parameters[at * each + role] for at in places] for role in range(each))
        (steps, batch, _), features, width = shape_of(x), shape_of(w[0])[1], shape_of(r[0])[1]
        x = node.sizes.conform(x, [steps, batch, features], "its input")
        projected: relay.Expr = relay.nn.dense(x, joined(node.sizes, w, 0))
        projected = projected + joined(node.sizes, biases[0], 0) if biases else projected
        starts = [
            both([node.sizes.conform(item(state, 0, at), [batch, width], "an initial state") for at in places])
            for state in (initial if kind == "lstm" else [initial])
        ]
        bias = both(biases[1]) if biases else None
        output, *last = relay.get_operator(f"nn.{kind}")(projected, both(r), *starts, bias, **options)
        x = reshaped(output, [steps, batch, ways * width])
        lasts.append([reshaped(state, [ways, batch, width]) for state in last])
    return [transposed(x, order), *(joined(node.sizes, states, 0) for states in zip(*lasts, strict=True))]
