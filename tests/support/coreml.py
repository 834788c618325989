"""Builds small CoreML networks with Apple's own builder."""

import warnings

import numpy as np

import tenloom
from support.needs import needs_package


def coremltools():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return needs_package("coremltools")


def builder(inputs, outputs=("y",), **options):
    """A network with no layer yet. `inputs` gives shapes by name, and so may `outputs`."""
    models = coremltools().models
    shapes = outputs if isinstance(outputs, dict) else dict.fromkeys(outputs)
    features = (
        [(name, shape and models.datatypes.Array(*shape)) for name, shape in each.items()] for each in (inputs, shapes)
    )
    return models.neural_network.NeuralNetworkBuilder(*features, **options)


def run(net, **inputs):
    """The outputs of a network that is compiled for the shapes of these inputs."""
    return tenloom.compile(net.spec, {name: array.shape for name, array in inputs.items()}).run(inputs)


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
