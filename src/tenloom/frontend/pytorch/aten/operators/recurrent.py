"""RNN, GRU and LSTM. The input is projected for all steps at once, and then one scan runs each direction."""

from collections.abc import Sequence
from typing import Any

from tenloom import relay
from tenloom.frontend.pytorch.aten.node import Call, Node, converter
from tenloom.frontend.sizes import shape_of
from tenloom.frontend.tensors import item, joined, stacked, transposed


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
    for layer in range(layers):
        outputs = []
        for way in range(ways):
            at = layer * ways + way
            w, r, *biases = parameters[at * each :][:each]
            own_bias, bias = biases or (None, None)
            projected: relay.Expr = relay.nn.dense(
                node.sizes.conform(x, [*shape_of(x)[:2], shape_of(w)[1]], "its input"), w
            )
            projected = projected if own_bias is None else projected + own_bias
            starts = [
                node.sizes.conform(item(state, 0, at), [shape_of(x)[1], shape_of(r)[1]], "an initial state")
                for state in (initial if kind == "lstm" else [initial])
            ]
            output, *last = relay.get_operator(f"nn.{kind}")(
                projected, r, *starts, bias, backwards=bool(way), **options
            )
            outputs.append(output)
            lasts.append(last)
        x = joined(node.sizes, outputs, 2)
    return [transposed(x, order), *(stacked(node.sizes, states, 0) for states in zip(*lasts, strict=True))]
