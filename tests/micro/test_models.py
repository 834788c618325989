"""Whole models as C, against LiteRT's reference kernels."""

import numpy as np
import pytest
from support.boards import emulated, host
from support.tflite_models import Reference, small_keyword_spotter, small_mobilenet, small_resnet

import tenloom
from tenloom import relay

STRICT = ["-Wall", "-Wextra", "-Werror"]


def expect_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("make", [small_resnet, small_keyword_spotter, small_mobilenet])
def test_int8_is_exact_under_the_sanitizers_and_on_the_board(make):
    data = make()
    model, reference = tenloom.compile(data, target="cortex-m4"), Reference(data)
    for board in host(sanitize=True, flags=STRICT), emulated(flags=STRICT):
        with board.open(model) as session:
            for inputs in map(reference.random_inputs, range(3)):
                expect_same(session.run(inputs).outputs, reference.run(inputs))


def test_a_search_keeps_a_value_and_an_index():
    x = np.random.default_rng(0).standard_normal((6, 5), "float32")
    index = relay.argmax(relay.var("x", shape=x.shape), axis=1)
    model = tenloom.compile(relay.one_hot(index, relay.const(1), relay.const(0), 5, -1, "int32"), target="c")
    np.testing.assert_array_equal(model.run({"x": x})[0], np.eye(5)[x.argmax(1)])
