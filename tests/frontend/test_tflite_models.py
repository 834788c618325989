"""Whole TFLite models, against LiteRT's reference kernels."""

import numpy as np
import pytest
from support.tflite_models import Reference, small_keyword_spotter, small_resnet

import tenloom


@pytest.mark.parametrize("network", [small_resnet, small_keyword_spotter])
def test_an_int8_network_matches_bit_for_bit(network):
    content = network()
    model, reference = tenloom.compile(content), Reference(content)
    for seed in range(20):
        inputs = reference.random_inputs(seed)
        np.testing.assert_array_equal(model.run(inputs)[0], reference.run(inputs)[0], strict=True)
