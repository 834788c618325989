"""RNN, GRU and LSTM. The input is projected for all steps at once, and then one scan runs each direction."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, shape_of
from tenloom.frontend.tensors import filled, item, part, stacked, transposed
from tenloom.ir import ops
from tenloom.ir.expr import Expr


def _select(condition: Expr, a: Any, b: Any) -> Expr:
    return ops.conditional("select", condition, a, b)


# Each function, and the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "relu": (lambda x: te.max(x, 0.0), ()),
    "tanh": (te.tanh, ()),
    "sigmoid": (te.sigmoid, ()),
    "softsign": (lambda x: x / (te.abs(x) + 1.0), ()),
    "softplus": (lambda x: te.max(x, 0.0) + te.log1p(te.exp(-te.abs(x))), ()),
    "leakyrelu": (lambda x, alpha: _select(x < 0.0, x * alpha, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: _select(x > alpha, x, 0.0), (1.0,)),
    "elu": (lambda x, alpha: _select(x < 0.0, (te.exp(x) - 1.0) * alpha, x), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: te.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: te.min(te.max(x * alpha + beta, 0.0), 1.0), (0.2, 0.5)),
}
_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class _Cell:
    """What the steps of one direction share. Row t of a state is its value after t steps."""

    def __init__(self, tensors: Sequence[te.Tensor], options: Sequence[Any]) -> None:
        self.projected, self.weights, self.bias, self.lengths, *self.initial = tensors
        self.activations, self.clip, self.backwards = options
        self.steps, self.batch, _ = self.projected.shape
        self.width = self.weights.shape[1]
        self.shape = (self.steps + 1, self.batch, self.width)
        self.states = [te.placeholder(self.shape, self.projected.dtype, "state") for _ in self.initial]

    def time(self, t: Expr) -> Expr:
        return self.steps - t if self.backwards else t - 1

    def product(self, vector: Callable[[Expr, Expr, Expr], Expr], first: int, gates: int) -> te.Tensor:
        """Multiply a vector by the recurrent weights of some gates."""
        k = te.reduce_axis((0, self.width), "k")
        return self.define(
            lambda t, b, j: te.sum(vector(t, b, k.var) * self.weights(first * self.width + j, k), k), gates
        )

    def previous(self, t: Expr, b: Expr, j: Expr) -> Expr:
        return self.states[0](t - 1, b, j)

    def define(self, element: Callable[[Expr, Expr, Expr], Any], gates: int = 1) -> te.Tensor:
        tensor: te.Tensor = te.compute((*self.shape[:2], self.width * gates), element, "gates")
        return tensor

    def input(self, gate: int, t: Expr, b: Expr, j: Expr) -> Expr:
        return self.projected(self.time(t), b, gate * self.width + j)

    def activate(self, which: int, x: Expr, *, clipped: bool = True) -> Expr:
        name, *parameters = self.activations[which]
        if clipped and self.clip is not None:
            x = te.min(te.max(x, -self.clip), self.clip)
        return _ACTIVATIONS[name][0](x, *parameters)

    def gate(self, gate: int, recurrent: te.Tensor, t: Expr, b: Expr, j: Expr) -> Expr:
        column = gate * self.width + j
        return self.input(gate, t, b, j) + recurrent(t, b, column) + self.bias(column)

    def run(self, *updates: Callable[[Expr, Expr, Expr], Expr]) -> list[te.Tensor]:
        """Return the output of every step, and each state after the last. Steps beyond a length do nothing."""

        def masked(update: Callable[[Expr, Expr, Expr], Expr], state: te.Tensor) -> te.Tensor:
            return self.define(
                lambda t, b, j: _select(self.time(t) < self.lengths(b), update(t, b, j), state(t - 1, b, j))
            )

        def first_row(start: te.Tensor) -> Any:
            return te.compute((1, *self.shape[1:]), lambda _, b, j: start(b, j), "start")

        def last_row(rows: te.Tensor) -> Any:
            return te.compute(self.shape[1:], lambda b, j: rows(self.steps, b, j), "last")

        scanned = te.scan(list(map(first_row, self.initial)), list(map(masked, updates, self.states)), self.states)
        scanned = scanned if isinstance(scanned, list) else [scanned]

        def output(t: Expr, b: Expr, j: Expr) -> Expr:
            return _select(t < self.lengths(b), scanned[0](self.steps - t if self.backwards else t + 1, b, j), 0.0)

        return [te.compute((self.steps, *self.shape[1:]), output, "output"), *map(last_row, scanned)]


@relay.operator("onnx.rnn")
def _rnn(tensors: list[te.Tensor], options: tuple[Any, ...]) -> list[te.Tensor]:
    cell = _Cell(tensors, options)
    recurrent = cell.product(cell.previous, 0, 1)
    return cell.run(lambda *at: cell.activate(0, cell.gate(0, recurrent, *at)))


@relay.operator("onnx.gru")
def _gru(tensors: list[te.Tensor], options: tuple[Any, ...], linear_before_reset: bool) -> list[te.Tensor]:
    cell = _Cell(tensors, options)
    recurrent = cell.product(cell.previous, 0, 3 if linear_before_reset else 2)

    def reset(t: Expr, b: Expr, j: Expr) -> Expr:
        return cell.activate(0, cell.gate(1, recurrent, t, b, j))

    if not linear_before_reset:
        kept = cell.define(lambda t, b, j: reset(t, b, j) * cell.previous(t, b, j))
        reset_product = cell.product(kept, 2, 1)

    def hidden(t: Expr, b: Expr, j: Expr) -> Expr:
        column = 2 * cell.width + j
        if linear_before_reset:
            past = reset(t, b, j) * (recurrent(t, b, column) + cell.bias(column))
        else:
            past = reset_product(t, b, j) + cell.bias(column)
        update = cell.activate(0, cell.gate(0, recurrent, t, b, j))
        return (1.0 - update) * cell.activate(1, cell.input(2, t, b, j) + past) + update * cell.previous(t, b, j)

    return cell.run(hidden)


@relay.operator("onnx.lstm")
def _lstm(tensors: list[te.Tensor], options: tuple[Any, ...], peepholes: Any, input_forget: bool) -> list[te.Tensor]:
    cell = _Cell(tensors, options)
    recurrent = cell.product(cell.previous, 0, 4)

    def gate(number: int, seen: Expr, t: Expr, b: Expr, j: Expr) -> Expr:
        total = cell.gate(number, recurrent, t, b, j)
        return cell.activate(0, total if peepholes is None else total + peepholes(number * cell.width + j) * seen)

    def memory(t: Expr, b: Expr, j: Expr) -> Expr:
        old = cell.states[1](t - 1, b, j)
        admitted = gate(0, old, t, b, j)
        retained = 1.0 - admitted if input_forget else gate(2, old, t, b, j)
        return retained * old + admitted * cell.activate(1, cell.gate(3, recurrent, t, b, j))

    new = cell.define(memory)
    return cell.run(lambda *at: gate(1, new(*at), *at) * cell.activate(2, new(*at), clipped=False), new)


def _activations(node: Node, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Any]:
    """Give each function its parameters. The lists hold values only for the functions that take them."""
    given, result = (iter(alphas), iter(betas)), []
    for name in map(str.lower, names):
        node.choice("activation", name, *_ACTIVATIONS)
        result.append(
            (name, *(next(values, usual) for values, usual in zip(given, _ACTIVATIONS[name][1], strict=False)))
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
    lengths = filled([batch], "int32", steps) if lengths is None else sizes.conform(lengths, [batch], "the lengths")
    results = []
    for way, backwards in enumerate(ways):
        own_bias = item(bias, 0, way)
        projected = relay.nn.dense(x, item(w, 0, way)) + part(own_bias, 0, 0, rows)
        tensors = [projected, item(r, 0, way), part(own_bias, 0, rows, rows), lengths]
        arguments = (
            [*tensors, *(item(state, 0, way) for state in states)],
            (functions[way * each :][:each], clip, backwards),
        )
        if kind == "LSTM":
            seen = None if peepholes is None else item(by_way(peepholes, "P", 3 * width), 0, way)
            results.append(_lstm(*arguments, seen, bool(input_forget)))
        else:
            results.append(_rnn(*arguments) if kind == "RNN" else _gru(*arguments, bool(linear_before_reset)))
    output, *lasts = zip(*results, strict=True)
    every_step = transposed(stacked(sizes, output, 1), (2, 0, 1, 3) if layout else range(4))
    return (every_step, *(transposed(stacked(sizes, last, 0), swapped) for last in lasts))
