"""Checks of whole models against NumPy in float64. Their times are by the CPU's clock, and include the call."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tenloom
from tenloom.cli.selftest.kernels import convolved
from tenloom.cli.selftest.measuring import FLOAT32_TOLERANCE, Absent, Array, Check, Measured, distance, normal
from tenloom.runtime import device, nd
from tenloom.runtime.model import Model

# Enough for a sequence of launches to become a graph, and for that to be replayed.
_RUNS = 4


def _compiled(text: str, target: str, state: dict[str, str] | None = None, **weights: Array) -> Model:
    import onnx.parser  # Slow to import.

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return tenloom.compile(model, target=target, state=state)


def _measured(step: Callable[[int], tuple[Callable[[], Any], Array]], target: str) -> Measured:
    """`step` gives a run, and what its only output must be. The time is the last run's."""
    errors, seconds = [], 0.0
    for number in range(_RUNS):
        run, expected = step(number)
        start = time.perf_counter()
        [output] = run()
        device(target).sync()
        seconds = time.perf_counter() - start
        errors.append(distance(output, expected))
    return Measured(max(errors), FLOAT32_TOLERANCE, seconds)


def _network(target: str) -> Measured:
    """Its input and its output stay on the device."""
    text = """g (float[batch, 8, 9, 11] x) => (y) {
        c = Conv <pads=[1, 1, 1, 1]> (x, filters)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)
        y = MatMul(f, weights) }"""
    filters, weights = normal(24, 8, 3, 3), normal(24, 10)
    model = _compiled(text, target, filters=filters, weights=weights)
    x, y = nd.empty((3, 8, 9, 11), "float32", device(target)), nd.empty((3, 10), "float32", device(target))

    def step(number: int) -> tuple[Callable[[], Any], Array]:
        x.copyfrom(image := normal(*x.shape))
        features = convolved(image.astype(np.float64).transpose(0, 2, 3, 1), filters.transpose(2, 3, 1, 0))
        return lambda: model.run({"x": x}, [y]), np.maximum(features, 0).mean((1, 2)) @ weights

    return _measured(step, target)


def _control_flow(target: str) -> Measured:
    """A loop whose trips, and an output whose size, depend on data."""
    text = """g (float[n] x, int64 trips) => (y) {
        z = Loop (trips, "", x) <body = b (int64 trip, bool on, float[n] v) => (bool more, float[n] w) {
            more = Identity(on)  t = Tanh(v)  w = Add(t, v) }>
        keep = Greater(z, zero)  y = Compress(z, keep) }"""
    model = _compiled(text, target, zero=np.array(0, np.float32))

    def step(number: int) -> tuple[Callable[[], Any], Array]:
        expected = (x := normal(100 + 50 * number)).astype(np.float64)
        for _ in range(3 * number):
            expected = np.tanh(expected) + expected
        return lambda: model.run({"x": x, "trips": np.array(3 * number)}), expected[expected > 0]

    return _measured(step, target)


def _state(target: str) -> Measured:
    """A cache that grows, as a language model's does."""
    text = """g (float[2, n, 5] x, float[2, past, 5] cache) => (y, later) {
        later = Concat <axis=1> (cache, x)  y = Exp(later) }"""
    session, seen = _compiled(text, target, {"cache": "later"}).session(), list[Array]()

    def step(number: int) -> tuple[Callable[[], Any], Array]:
        seen.append(normal(2, (3, 1, 200, 1)[number], 5))
        return lambda: session.run({"x": seen[-1]}), np.exp(np.concatenate(seen, 1, dtype=np.float64))

    return _measured(step, target)


def pytorch_stream(target: str) -> Measured:
    """A model must read and write PyTorch's tensors in the order of PyTorch's stream."""
    if importlib.util.find_spec("torch") is None:
        raise Absent("PyTorch is not installed")
    import torch

    if not torch.cuda.is_available():
        raise Absent("PyTorch is not built for CUDA")
    model, size = _compiled("g (float[n] x) => (y) { y = Add(x, x) }", target), 1 << 24
    errors = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for number in range(_RUNS):
            x, y = (torch.zeros(size, device="cuda") for _ in range(2))
            for _ in range(100 + number):
                x += 1
            model.run({"x": x}, [y])
            errors.append(distance((y + 1).cpu().numpy(), np.full(size, 2.0 * (100 + number) + 1)))
    return Measured(max(errors), 0)


CHECKS: dict[str, Check] = {"network": _network, "control-flow": _control_flow, "state": _state}
