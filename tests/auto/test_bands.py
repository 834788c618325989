"""A pointwise convolution that is computed inside the window after it, against PyTorch."""

import numpy as np
import pytest
import torch
from support.graphs import normal
from support.programs import runnable_targets
from torch.nn import functional

import tenloom
from tenloom import relay, te


def symbolic(shape):
    return [size if axis == 1 else te.size_var(f"n{axis}") for axis, size in enumerate(shape)]


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
@pytest.mark.parametrize(
    ("shape", "filters", "taps", "stride", "dilation", "declared"),
    [
        ((2, 9, 37, 13), 100, 3, 1, 1, tuple),
        ((1, 16, 41, 7), 53, 5, 2, 1, symbolic),
        ((3, 8, 5, 19), 130, 3, 1, 3, symbolic),
        ((1, 8, 19, 6, 5), 40, 3, 2, 1, tuple),
    ],
)
def test_expansion_and_depthwise_are_one_kernel(shape, filters, taps, stride, dilation, declared, target):
    rank, pad = len(shape) - 2, taps // 2 * dilation
    data, first, second = normal(*shape), normal(filters, shape[1], *[1] * rank), normal(filters, 1, *[taps] * rank)
    ours, theirs = (getattr(each, f"conv{rank}d") for each in (relay.nn, functional))
    x = relay.var("x", shape=declared(shape))
    # The shift makes a pixel of padding differ from an expanded zero.
    wide = relay.nn.relu(ours(x, relay.const(first)) + relay.const(1.0))
    result = ours(wide, relay.const(second), [stride] * rank, [pad] * rank, [dilation] * rank, filters)
    model = tenloom.compile(relay.Function([x], result), target=target)
    assert max(each.operators.count(f"nn.conv{rank}d") for each in model._layers) == 2
    wide = (theirs(torch.tensor(data), torch.tensor(first)) + 1).relu()
    expected = theirs(wide, torch.tensor(second), None, stride, pad, dilation, filters)
    np.testing.assert_allclose(model.run({"x": data})[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("value", "merges"), [(0.0, True), (-0.0, False), (1.0, False)])
def test_a_convolution_takes_over_a_padding_of_zeros(value, merges):
    data, weight, x = normal(1, 9, 11, 8), normal(12, 9, 3, 3), relay.var("x", shape=(1, 9, 11, 8))
    padded = relay.nn.pad(x, [(0, 0), (0, 0), (0, 1), (2, 3)], value)
    model = tenloom.compile(relay.Function([x], relay.nn.conv2d(padded, relay.const(weight), (2, 2), (1, 0))))
    assert all("nn.pad" not in each.operators for each in model._layers) == merges
    padded = functional.pad(torch.tensor(data), (2, 3, 0, 1), value=value)
    expected = functional.conv2d(padded, torch.tensor(weight), None, 2, (1, 0))
    np.testing.assert_allclose(model.run({"x": data})[0], expected, rtol=1e-4, atol=1e-4)
