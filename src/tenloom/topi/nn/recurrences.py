"""Recurrent layers. Each is a scan over inputs that a GEMM has projected for all steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import need_choice, need_rank, need_shape, refuse
from tenloom.topi.stages import need_float

__all__ = ["gru", "lstm", "rnn"]

# A position in the batch, after the direction if there are two.
_Row = Sequence[Expr]
_Element = Callable[[Expr, _Row, Expr], Any]


def _select(condition: Expr, a: Any, b: Any) -> Expr:
    return ops.conditional("select", condition, a, b)


# Each function, and the defaults of the parameters that it takes: alpha, then beta.
ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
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


class _Cell:
    """What the steps share. Row t of a state is its value after t steps."""

    def __init__(
        self,
        name: str,
        tensors: Sequence[Any],
        initial: Sequence[Tensor],
        gates: str,
        activations: Sequence[Any],
        clip: float | None,
        backwards: bool,
    ) -> None:
        self.projected, self.weights, self.bias, self.lengths = tensors
        self.initial, self.gates, self.clip, self.backwards = initial, gates, clip, backwards
        self.activations = [(each,) if isinstance(each, str) else each for each in activations]
        need_float(name, self.projected)
        need_rank(name, self.projected, 3)
        self.ways = ways = [2] if self.weights.ndim == 3 else []
        need_rank(name, self.weights, len(ways) + 2)
        if ways and backwards:
            raise refuse(name, "backwards does not apply to weights for two directions")
        self.steps, self.batch, _ = self.projected.shape
        self.width = self.weights.shape[-1]
        self.rows = rows = len(gates) * self.width
        needed = (
            [self.steps, self.batch, rows * math.prod(ways)],
            [*ways, rows, self.width],
            [*ways, rows],
            [self.batch],
        )
        for tensor, shape in [
            *zip(tensors, needed, strict=True),
            *((each, [*ways, self.batch, self.width]) for each in initial),
        ]:
            if tensor is not None:
                need_shape(name, tensor, shape)
        for function, *_ in self.activations:
            need_choice(name, "activation", function, ACTIVATIONS)
        self.shape = (self.steps + 1, *ways, self.batch, self.width)
        self.states = [te.placeholder(self.shape, self.projected.dtype, "state") for _ in initial]

    def directed(self, b: _Row, forwards: Expr, backwards: Expr) -> Expr:
        return _select(b[0].equal(0), forwards, backwards) if self.ways else backwards if self.backwards else forwards

    def time(self, t: Expr, b: _Row) -> Expr:
        return self.directed(b, t - 1, self.steps - t)

    def product(self, vector: _Element, first: int, gates: int) -> Tensor:
        """Multiply a vector by the recurrent weights of some gates."""
        k = te.reduce_axis((0, self.width), "k")
        return self.define(
            lambda t, b, j: te.sum(vector(t, b, k.var) * self.weights(*b[:-1], first * self.width + j, k), k), gates
        )

    def previous(self, t: Expr, b: _Row, j: Expr) -> Expr:
        return self.states[0](t - 1, *b, j)

    def define(self, element: _Element, gates: int = 1) -> Tensor:
        shape = *self.shape[:-1], self.width * gates
        tensor: Tensor = te.compute(shape, lambda *at: element(at[0], at[1:-1], at[-1]), "gates")
        return tensor

    def column(self, gate: str, j: Expr) -> Expr:
        return ops.convert(self.gates.index(gate) * self.width + j)

    def input(self, gate: str, t: Expr, b: _Row, j: Expr) -> Expr:
        first = b[0] * self.rows if self.ways else 0
        return ops.convert(self.projected(self.time(t, b), b[-1], first + self.column(gate, j)))

    def biased(self, value: Expr, gate: str, b: _Row, j: Expr) -> Expr:
        return value if self.bias is None else value + self.bias(*b[:-1], self.column(gate, j))

    def activate(self, which: int, x: Expr, *, clipped: bool = True) -> Expr:
        name, *parameters = self.activations[which]
        function, usual = ACTIVATIONS[name]
        if clipped and self.clip is not None:
            x = te.min(te.max(x, -self.clip), self.clip)
        return function(x, *parameters, *usual[len(parameters) :])

    def gate(self, gate: str, recurrent: Tensor, t: Expr, b: _Row, j: Expr) -> Expr:
        return self.biased(self.input(gate, t, b, j) + recurrent(t, *b, self.column(gate, j)), gate, b, j)

    def if_running(self, time: Expr, b: _Row, value: Expr, otherwise: Any) -> Expr:
        return value if self.lengths is None else _select(time < self.lengths(b[-1]), value, otherwise)

    def run(self, *updates: _Element) -> list[Tensor]:
        """Return the output of every step, and each state after the last. Steps beyond a length do nothing."""

        def masked(update: _Element, state: Tensor) -> Tensor:
            return self.define(
                lambda t, b, j: self.if_running(self.time(t, b), b, update(t, b, j), state(t - 1, *b, j))
            )

        def first_row(start: Tensor) -> Any:
            return te.compute((1, *self.shape[1:]), lambda *at: start(*at[1:]), "start")

        def last_row(rows: Tensor) -> Any:
            return te.compute(self.shape[1:], lambda *at: rows(self.steps, *at), "last")

        scanned = te.scan(list(map(first_row, self.initial)), list(map(masked, updates, self.states)), self.states)
        scanned = scanned if isinstance(scanned, list) else [scanned]

        def output(*at: Expr) -> Expr:
            t, sample, *way, j = at
            b = *way, sample
            return self.if_running(t, b, scanned[0](self.directed(b, t + 1, self.steps - t), *b, j), 0.0)

        return [te.compute((self.steps, self.batch, *self.ways, self.width), output, "output"), *map(last_row, scanned)]


def rnn(
    projected: Tensor,
    weight: Tensor,
    hidden: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    activations: Sequence[Any] = ("tanh",),
    clip: float | None = None,
    backwards: bool = False,
) -> list[Tensor]:
    """Return h = f(projected[t] + h @ weight.T + bias) for each step, as [steps, batch, width], and the last h.

    `projected` is [steps, batch, width], and `hidden` is the first h. Beyond its length, a row keeps its state and
    gives zeros. An activation is a name, or a name and its parameters, and `clip` bounds what it is given.

    A `weight` with a leading axis of 2 runs forwards and backwards at once, which keeps more threads busy. `hidden` and
    `bias` then have that axis too, `projected` holds both side by side, and the steps are [steps, batch, 2, width].
    """
    cell = _Cell("rnn", [projected, weight, bias, lengths], [hidden], "h", activations, clip, backwards)
    recurrent = cell.product(cell.previous, 0, 1)
    return cell.run(lambda *at: cell.activate(0, cell.gate("h", recurrent, *at)))


def gru(
    projected: Tensor,
    weight: Tensor,
    hidden: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    activations: Sequence[Any] = ("sigmoid", "tanh"),
    clip: float | None = None,
    backwards: bool = False,
    gates: str = "rzn",
    linear_before_reset: bool = True,
) -> list[Tensor]:
    """Like `rnn`, with three gates in the order `gates`: reset, update (z) and new. The defaults are PyTorch's.

    With `linear_before_reset`, the reset gate scales the recurrent product and its bias, and otherwise the state.
    """
    need_choice("gru", "gates", gates, ("rzn", "zrn"))
    cell = _Cell("gru", [projected, weight, bias, lengths], [hidden], gates, activations, clip, backwards)
    recurrent = cell.product(cell.previous, 0, 3 if linear_before_reset else 2)

    def reset(t: Expr, b: _Row, j: Expr) -> Expr:
        return cell.activate(0, cell.gate("r", recurrent, t, b, j))

    if not linear_before_reset:
        kept = cell.define(lambda t, b, j: reset(t, b, j) * cell.previous(t, b, j))
        reset_product = cell.product(lambda t, b, j: kept(t, *b, j), 2, 1)

    def step(t: Expr, b: _Row, j: Expr) -> Expr:
        if linear_before_reset:
            past = reset(t, b, j) * cell.biased(recurrent(t, *b, cell.column("n", j)), "n", b, j)
        else:
            past = cell.biased(reset_product(t, *b, j), "n", b, j)
        update = cell.activate(0, cell.gate("z", recurrent, t, b, j))
        return (1.0 - update) * cell.activate(1, cell.input("n", t, b, j) + past) + update * cell.previous(t, b, j)

    return cell.run(step)


def lstm(
    projected: Tensor,
    weight: Tensor,
    hidden: Tensor,
    memory: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    activations: Sequence[Any] = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
    backwards: bool = False,
    gates: str = "ifgo",
    peepholes: Tensor | None = None,
    input_forget: bool = False,
) -> list[Tensor]:
    """Like `rnn`, with four gates in the order `gates`: input, forget, cell (g) and output. The last memory is third.

    `peepholes` are the memory's weights in each gate but g, in that order. With `input_forget`, f is 1 - i.
    """
    if sorted(gates) != sorted("ifgo"):
        raise refuse("lstm", f"gates is {gates!r}, not an order of i, f, g and o")
    cell = _Cell("lstm", [projected, weight, bias, lengths], [hidden, memory], gates, activations, clip, backwards)
    recurrent = cell.product(cell.previous, 0, 4)
    if peepholes is not None:
        need_shape("lstm", peepholes, [*cell.ways, 3 * cell.width])

    def gate(name: str, seen: Expr, t: Expr, b: _Row, j: Expr) -> Expr:
        total, first = cell.gate(name, recurrent, t, b, j), gates.replace("g", "").index(name) * cell.width
        return cell.activate(0, total if peepholes is None else total + peepholes(*b[:-1], first + j) * seen)

    def remembered(t: Expr, b: _Row, j: Expr) -> Expr:
        old = cell.states[1](t - 1, *b, j)
        admitted = gate("i", old, t, b, j)
        retained = 1.0 - admitted if input_forget else gate("f", old, t, b, j)
        return retained * old + admitted * cell.activate(1, cell.gate("g", recurrent, t, b, j))

    memories = cell.define(remembered)

    def new(t: Expr, b: _Row, j: Expr) -> Expr:
        return memories(t, *b, j)

    return cell.run(lambda *at: gate("o", new(*at), *at) * cell.activate(2, new(*at), clipped=False), new)
