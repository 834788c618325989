"""Floats of 8 bits or fewer and integers of fewer than 8, against `ml_dtypes`. Also GGUF's blocks."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.needs import needs_opencl
from support.onnx_models import normal, parsed

import tenloom
from tenloom import relay
from tenloom.frontend import UnsupportedError

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def computed(function, x):
    variable = relay.var("x", shape=x.shape, dtype=x.dtype.name)
    return relay.build(relay.Function([variable], relay.Tuple(function(variable)))).run({"x": x})


def assert_same_floats(actual, expected):
    actual, expected = actual.astype("float32"), expected.astype("float32")
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0])


def test_every_bit_pattern_is_decoded():
    names = [*FLOATS, "float8_e8m0fnu", "int4", "uint4", "int2", "uint2"]
    patterns = np.arange(256, dtype="uint8")
    for name, values in zip(
        names, computed(lambda x: [relay.decode_narrow(x, n) for n in names], patterns), strict=True
    ):
        dtype = getattr(ml_dtypes, name)
        count = 2 ** (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
        assert_same_floats(values[:count], patterns[:count].view(dtype))


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
def test_every_tie_and_its_neighbours_round_to_even(name):
    dtype = getattr(ml_dtypes, name)
    ties = (np.arange(2**16, dtype="uint32") << 16).view("float32")
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = x[~np.isnan(x)] if name.startswith("float4") else x
    top = float(ml_dtypes.finfo(dtype).max)
    plain, saturated = computed(lambda x: [relay.encode_narrow(x, name, each) for each in (False, True)], x)
    assert_same_floats(plain.view(dtype), x.astype(dtype))
    assert_same_floats(saturated.view(dtype), x.clip(-top, top).astype(dtype))


def test_floats_are_truncated_and_integers_wrap():
    x = np.array([-100, -8, -1.7, 0.7, 6.6, 9, np.nan], "float32")
    (bits,) = computed(lambda x: [relay.encode_narrow(x, "int4")], x)
    assert bits.view(ml_dtypes.int4).tolist() == [0, -8, -1, 0, 6, 0, 0]
    (bits,) = computed(lambda x: [relay.encode_narrow(x, "int4")], np.array([-100, -9, 3, 9]))
    assert bits.view(ml_dtypes.int4).tolist() == [-4, 7, 3, -7]


def test_float64_is_rounded_once():
    (bits,) = computed(lambda x: [relay.encode_narrow(x, "float8_e4m3fn")], np.array([1.0625, 1.0625 + 1e-12, 1e300]))
    assert bits.view(ml_dtypes.float8_e4m3fn).tolist() == [1, 1.125, 448]


def test_powers_of_two_round_as_asked():
    x = np.array([0, 2.0**-127, 1, 1.25, 1.5, 3e38, np.inf, np.nan], "float32")
    ways = [(True, "up"), (True, "down"), (False, "nearest")]
    up, down, nearest = computed(lambda x: [relay.encode_narrow(x, "float8_e8m0fnu", *way) for way in ways], x)
    assert up.tolist() == [0, 0, 127, 128, 128, 254, 254, 255]
    assert down.tolist() == [0, 0, 127, 127, 127, 254, 254, 255]
    assert nearest.tolist() == [255, 0, 127, 127, 128, 255, 255, 255]


def test_narrow_inputs_and_outputs_are_moved_and_saved(tmp_path):
    text = """g (float8e4m3fn[n, 3] x) => (t, q) {
        t = Transpose(x) real = DequantizeLinear(t, scale) q = QuantizeLinear <output_dtype=22> (real, scale) }"""
    tenloom.compile(parsed(text, scale=np.float32(0.5))).save(tmp_path / "narrow.tlm")
    model, x = tenloom.load(tmp_path / "narrow.tlm"), (normal(5, 3) * 6).astype(ml_dtypes.float8_e4m3fn)
    assert [each.dtype for each in (*model.inputs, *model.outputs)] == ["float8_e4m3fn", "float8_e4m3fn", "int4"]
    turned, quantized = model.run({"x": x})
    np.testing.assert_array_equal(turned, x.T, strict=True)
    np.testing.assert_array_equal(quantized, np.rint(x.T.astype("float32")).clip(-8, 7).astype(ml_dtypes.int4))
    with pytest.raises(tenloom.ArgumentError, match="must be float8_e4m3fn"):
        model.run({"x": x.view("uint8")})


def test_narrow_inputs_and_outputs_on_a_device():
    needs_opencl()
    model = tenloom.compile(parsed("g (int4[5] x) => (y) { y = Cast <to=19> (x) }"), target="opencl")
    x = np.arange(-2, 3).astype(ml_dtypes.int4)
    np.testing.assert_array_equal(model.run({"x": x})[0], np.arange(-2.0, 3).astype(ml_dtypes.float8_e5m2), strict=True)


def test_bit_patterns_never_reach_arithmetic():
    with pytest.raises(UnsupportedError, match=r"Add.*int4"):
        tenloom.compile(parsed("g (int4[3] x) => (y) { t = Transpose(x) y = Add(t, t) }"))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
def test_gguf_blocks_of_random_bytes():
    small = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
    large = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "iq4_xs": 136, "tq2_0": 66}
    sizes = {name: 8 * size for name, size in small.items()} | large
    inputs = {
        f"x{name}": np.random.default_rng(size).integers(0, 256, 9 * size, "uint8") for name, size in sizes.items()
    }
    nodes = " ".join(f'{name} = DequantizePacked <format="gguf:{name}", shape=[9, 256]> (x{name})' for name in sizes)
    declared = ", ".join(f"uint8[{x.size}] {name}" for name, x in inputs.items())
    model = parsed(f"g ({declared}) => ({', '.join(sizes)}) {{ {nodes} }}", onnx.defs.onnx_opset_version())
    results = zip(sizes, tenloom.compile(model).run(inputs), ReferenceEvaluator(model).run(None, inputs), strict=True)
    for name, ours, theirs in results:
        np.testing.assert_array_equal(ours, theirs, name)
