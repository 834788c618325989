"""Parameters that keep a signal alive through an untrained network.

With neutral statistics a deep network's activations vanish or explode, and any two results then compare equal.
Here a sample is taken through the graph, and each layer is fitted to what reaches it, as training would have.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenloom.relay.expr import Call, Constant, Expr, Var
from tenloom.relay.functions import main_function
from tenloom.relay.passes.constants import folded
from tenloom.relay.passes.simplify import selected
from tenloom.relay.visit import rebuilt, users
from tenloom.runtime import nd
from tenloom.topi.testing import conv2d_nchw_python

Array = np.ndarray[Any, Any]


def _evaluated(node: Expr) -> Expr:
    if isinstance(node, Call) and node.op.name == "nn.conv2d":
        attrs, (data, weight) = node.attrs, (each.numpy() for each in node.args if isinstance(each, Constant))
        plain = (attrs.data_layout, attrs.kernel_layout, attrs.out_layout, attrs.out_dtype) == ("NCHW", "OIHW", "", "")
        if plain and attrs.dilation == (1, 1) and weight.shape[1] * attrs.groups == data.shape[1]:
            # For a single run, NumPy is quicker than compiling a kernel.
            return Constant(conv2d_nchw_python(data, weight, attrs.strides, attrs.padding, attrs.groups))
    return folded(selected(node))


class _Fitting:
    def __init__(self, values: dict[Expr, Any], params: dict[str, Array], seed: int) -> None:
        self.values, self.params, self._random = values, params, np.random.default_rng(seed)

    def _set(self, param: Expr, value: Any) -> None:
        if isinstance(param, Var) and param.name_hint in self.params:
            self.params[param.name_hint] = np.asarray(value, self.params[param.name_hint].dtype)
            self.values[param] = Constant(self.params[param.name_hint])

    def _draw(self, param: Expr, low: float, high: float) -> None:
        self._set(param, self._random.uniform(low, high, param.checked_type.concrete_shape))

    def _computed(self, node: Expr) -> Any:
        return _evaluated(rebuilt(node, [self.values[operand] for operand in node._operands]))

    def _normalise(self, call: Call) -> None:
        data, gamma, beta, mean, variance = call.args
        array = self.values[data].numpy()
        channels = np.moveaxis(array, call.attrs.axis, 0).reshape(array.shape[call.attrs.axis], -1)
        spread = channels.var(1, dtype="float64")
        self._set(mean, channels.mean(1, dtype="float64"))
        # A channel that barely varies in the sample must not magnify rounding errors in other inputs.
        self._set(variance, np.maximum(spread, spread.mean() / 16))
        self._draw(gamma, 0.75, 1.25)
        self._draw(beta, 0, 0.5)

    def fit(self, node: Expr) -> Any:
        """Set the parameters that a node reads, and return its value."""
        name, args = (node.op.name, node.args) if isinstance(node, Call) else ("", ())
        if isinstance(node, Call) and name == "nn.batch_norm":
            self._normalise(node)
        elif name == "nn.bias_add":
            self._draw(args[1], -0.25, 0.25)
        value = self._computed(node)
        is_linear = name.startswith("nn.conv") or name == "nn.dense"
        if is_linear and isinstance(args[1], Var) and args[1].name_hint in self.params:
            spread = float(value.numpy().std(dtype="float64")) or 1.0
            self._set(args[1], self.params[args[1].name_hint] / spread)
            return Constant(value.numpy() / spread)
        return value


def calibrate(graph: Any, params: Mapping[str, Any], seed: int = 0) -> dict[str, nd.NDArray]:
    """Return parameters with which normally distributed inputs give activations of about 1 in every layer.

    Weights are rescaled, biases are drawn at random, and each batch norm gets the statistics of its input.
    """
    function, random = main_function(graph), np.random.default_rng(seed)
    arrays = {name: nd.as_numpy(value) for name, value in params.items()}
    values: dict[Expr, Any] = {}
    for param, kind in zip(function.params, function.checked_type.arg_types, strict=True):
        given = arrays.get(param.name_hint)
        values[param] = Constant(
            random.standard_normal(kind.concrete_shape).astype(kind.dtype) if given is None else given
        )
    fitting, readers = _Fitting(values, arrays, seed), users(function.body)
    for node in readers:
        if node not in values:
            values[node] = fitting.fit(node)
        for operand in node._operands:
            if readers[operand][-1] is node:
                values.pop(operand, None)
    return {name: nd.array(array) for name, array in arrays.items()}
