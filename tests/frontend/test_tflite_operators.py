"""Each TFLite operator by itself, against LiteRT's reference kernel."""

import itertools

import numpy as np
import pytest
from fuzzing import tflite_programs
from fuzzing.tflite_layers import LAYERS, Layer, assert_matches, build

import tenloom
from tenloom.frontend.tflite import files
from tenloom.frontend.tflite.operators import CONVERTERS

CASES = [(name, dtype) for name, (dtypes, _) in LAYERS.items() for dtype in dtypes]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_an_operator_matches(name, dtype):
    assert_matches(build(name, dtype, seed=LAYERS[name][0].index(dtype)), exactly=dtype != "float32")


def test_a_table_takes_its_last_bit_from_the_c_library():
    """With a correctly rounded `erfc`, this int16 GELU is 1 away from LiteRT under glibc 2.36."""
    assert_matches(build("gelu", "int16", seed=414926))


def test_every_operator_is_tested():
    kinds = {op.kind for name, (dtypes, _) in LAYERS.items() for op in files.read(build(name, dtypes[0], 0)).operators}
    for (name, (arithmetic, *_)), seed in itertools.product(tflite_programs.PROGRAMS.items(), range(4)):
        graphs = files.read(tflite_programs.build(name, arithmetic[0], seed)).subgraphs
        kinds |= {op.kind for graph in graphs for op in graph.operators}
    assert kinds == CONVERTERS.keys()


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("scale", [4, 6, 0.4])
def test_ties_round_as_each_kernel_does(kind, scale):
    model = Layer("int8", 0)
    x, shape = model.input((1, 2000, 1, 1), "int8", 1), (1, 1, 1, 1) if kind == "CONV_2D" else (1, 1)
    operands = [x, model.constant(np.ones(shape, "int8"), None, 1), model.constant([0], None, 1)]
    options = (
        {"options": "Conv2D", "stride_h": 1, "stride_w": 1} if kind == "CONV_2D" else {"options": "FullyConnected"}
    )
    assert_matches(model.finish(model.op(kind, operands, model.tensor((), "int8", scale), **options)))


def test_a_filter_with_a_vanishing_scale_gives_the_zero_point():
    model = Layer("int8", 0)
    y = model.conv(model.image(), 3)
    for tensor in model.graph.tensors[1:3]:
        tensor.quantization.scale[1] *= 1e-12
    assert_matches(model.finish(y))


def test_weights_of_four_bits():
    model = Layer("int8", 0)
    y = model.dense(model.data((3, 7)), 5)
    weight = model.graph.tensors[1]
    weight.type, model.model.buffers[weight.buffer].data = 17, model.rng.integers(0, 256, 18, "uint8")
    assert_matches(model.finish(y))


def test_a_softmax_of_many_equal_values_is_zero():
    """LiteRT aborts on it."""
    model = Layer("int8", 0)
    compiled = tenloom.compile(model.finish(model.softmax(model.data((2, 5000)))))
    x = np.zeros((2, 5000), "int8")
    x[1] = -128
    x[1, 7] = 127
    expected = np.full((2, 5000), -128)
    expected[1, 7] += round(256 / (1 + 4999 * np.exp(-255 * model.quantization(0)[0])))
    np.testing.assert_allclose(compiled.run({"t0": x})[0], expected, atol=1)
    assert tenloom.check(compiled, {"t0": x}).reference == "reference"
