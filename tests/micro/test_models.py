"""Whole models as C, against LiteRT's reference kernels."""

import numpy as np
import pytest
from support.boards import emulated, host
from support.tflite_models import Reference, small_keyword_spotter, small_resnet

import tenloom

STRICT = ["-Wall", "-Wextra", "-Werror"]


def expect_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("make", [small_resnet, small_keyword_spotter])
def test_int8_is_exact_under_the_sanitizers_and_on_the_board(make):
    data = make()
    model, reference = tenloom.compile(data, target="cortex-m4"), Reference(data)
    for board in host(sanitize=True, flags=STRICT), emulated(flags=STRICT):
        with board.open(model) as session:
            for inputs in map(reference.random_inputs, range(3)):
                expect_same(session.run(inputs).outputs, reference.run(inputs))
