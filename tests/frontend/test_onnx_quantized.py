"""Quantized ONNX models, as ONNX Runtime's own tool writes them, against what it computes."""

from dataclasses import replace

import numpy as np
import onnx
import onnx.reference
import pytest
from support.needs import needs_package
from support.onnx_models import normal, parsed

import tenloom
from tenloom import relay
from tenloom.frontend.onnx import from_onnx
from tenloom.frontend.onnx.node import CONVERTERS
from tenloom.relay.passes.integers import compute_in_integers
from tenloom.relay.visit import post_order

RESIDUAL = parsed(
    """net (float[n, 3, 13, 11] x) => (float[n, 5] y) {
        a = Conv <pads = [1, 1, 1, 1], strides = [2, 1]> (x, first, bias)
        b = Relu(a)
        c = MaxPool <kernel_shape = [2, 2]> (b)
        d = Conv <pads = [1, 1, 1, 1], group = 18> (c, depthwise)
        e = Conv(d, pointwise, bias)
        f = Add(e, c)
        g = GlobalAveragePool(f)
        h = Flatten(g)
        y = Gemm <transB = 1> (h, last, offsets)
    }""",
    first=normal(18, 3, 3, 3),
    bias=normal(18),
    depthwise=normal(18, 1, 3, 3),
    pointwise=normal(18, 18, 1, 1) / 8,
    last=normal(5, 18),
    offsets=normal(5),
)
ASSORTED = parsed(
    """net (float[2, 3, 13, 11] x) => (float[2, 6, 7, 9] y) {
        a = Sigmoid(x)
        b = LeakyRelu <alpha = 0.2> (x)
        c = Mul(a, b)
        d = Concat <axis = 1> (c, a)
        e = AveragePool <kernel_shape = [5, 3], strides = [2, 1], pads = [2, 0, 2, 0]> (d)
        f = MatMul(e, matrix)
        y = Softmax(f)
    }""",
    matrix=normal(9, 9),
)
IMAGES = {"x": normal(2, 3, 13, 11)}


def in_onnx_runtime(model, inputs):
    """With no fusion, so QDQ means what the standard says."""
    runtime = needs_package("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def quantized(model, folder, form, activations="QUInt8", weights="QInt8", per_channel=True):
    tool = needs_package("onnxruntime.quantization")
    model, path = onnx.ModelProto.FromString(model.SerializeToString()), folder / "quantized.onnx"
    del model.opset_import[1:]
    # Without VNNI, ONNX Runtime's integer products saturate on signed weights of more than seven bits.
    options = {"per_channel": per_channel, "reduce_range": form != "QDQ" and weights == "QInt8"}
    if form == "dynamic":
        tool.quantize_dynamic(model, path, weight_type=tool.QuantType[weights], **options)
        return onnx.load(path)

    class Reader(tool.CalibrationDataReader):
        batches = iter([IMAGES])

        def get_next(self):
            return next(self.batches, None)

    types = {"activation_type": tool.QuantType[activations], "weight_type": tool.QuantType[weights]}
    tool.quantize_static(model, path, Reader(), tool.QuantFormat[form], **options, **types)
    return onnx.load(path)


def sums_in(model):
    """The dtypes of the convolutions and products, once the graph is in integers."""
    calls = [each for each in post_order(compute_in_integers(from_onnx(model))) if isinstance(each, relay.Call)]
    return {each.checked_type.dtype for each in calls if any(w in each.op.name for w in ("conv", "dense", "matmul"))}


def assert_within_a_step(ours, theirs):
    """A value on the edge between two codes may go either way."""
    step = np.diff(np.unique(theirs)).min()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1.01 * step, strict=True)
    assert np.mean(ours != theirs) <= 0.1


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RESIDUAL, ("QDQ", "QInt8")),
        (RESIDUAL, ("QOperator", "QUInt8", "QUInt8", False)),
        (ASSORTED, ("QDQ", "QInt8")),
        (ASSORTED, ("QOperator",)),
    ],
    ids=["qdq", "qlinear-uint8-weights", "assorted-qdq-int8", "assorted-qlinear"],
)
def test_static_quantization(model, options, tmp_path):
    model = quantized(model, tmp_path, *options)
    assert sums_in(model) == {"int32"}
    assert_within_a_step(tenloom.compile(model).run(IMAGES)[0], in_onnx_runtime(model, IMAGES)[0])


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_dynamic_quantization(weights, tmp_path):
    text = """net (float[2, 3, 13, n] x) => (float[2, 4, 11, 9] y) {
        a = Conv <pads = [0, 1, 0, 1]> (x, w)
        y = MatMul(a, m)
    }"""
    model = quantized(parsed(text, w=normal(4, 3, 3, 3), m=normal(11, 9)), tmp_path, "dynamic", weights=weights)
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in model.graph.node}
    ours = tenloom.compile(model).run(IMAGES)[0]
    np.testing.assert_allclose(ours, in_onnx_runtime(model, IMAGES)[0], rtol=1e-5, atol=1e-5, strict=True)


def codes(*shape, dtype="uint8"):
    return np.random.default_rng(shape).integers(-60, 60, shape).astype(dtype)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.QGemm <alpha = 0.5, transA = 1> (q, s, z, w, columns, zeros, bias)",
        "y = com.microsoft.MatMulIntegerToFloat(q, w, s, columns, z, zeros, columns)",
        "r = DequantizeLinear(q, s, z) y = com.microsoft.DynamicQuantizeMatMul(r, w, columns, zeros)",
        "c = Greater(q, z) r = com.microsoft.QLinearWhere(c, q, s, z, q, t, z, s, z) y = Cast <to = 1> (r)",
        "r = com.microsoft.QuantizeLinear(columns, t, z) y = com.microsoft.DequantizeLinear(r, s)",
    ],
    ids=lambda body: body.partition("microsoft.")[2].split("(")[0].split()[0],
)
def test_other_operators_of_onnx_runtime(body):
    constants = {"s": np.float32(0.3), "t": np.float32(0.07), "z": np.uint8(99), "w": codes(7, 5, dtype="int8")}
    constants |= {"columns": abs(normal(5)), "zeros": codes(5, dtype="int8"), "bias": codes(5, dtype="int32")}
    model, inputs = parsed(f"net (uint8[7, 7] q) => (y) {{ {body} }}", **constants), {"q": codes(7, 7)}
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    np.testing.assert_allclose(tenloom.compile(model).run(inputs)[0], in_onnx_runtime(model, inputs)[0], rtol=1e-5)


def test_a_zero_point_that_does_not_fit_is_refused():
    model = parsed("net (uint8[7, 7] q) => (y) { y = MatMulInteger(q, q, z) }", z=codes(6, 5))
    with pytest.raises(tenloom.ProgramError, match="MatMulInteger 'y': it is not possible to broadcast"):
        tenloom.compile(model)


def fake_quantized(middle, weight_axis=1, bias_scale=0.25, bias=100, depth=8):
    """Every scale is a power of two, so that floats and integers give the very same."""
    text = f"""net (int8[3, {depth}] q) => (y) {{
        x = DequantizeLinear(q, half, zero)
        w = DequantizeLinear <axis = {weight_axis}> (codes, halves)
        b = DequantizeLinear(bias, bias_scale)
        {middle}
        y = QuantizeLinear(r, step, zero)
    }}"""
    weights = codes(depth, 8, dtype="int8")
    halves = np.full(weights.shape[weight_axis], 0.5, "f") / (
        1 + np.arange(weights.shape[weight_axis]) % 2 * (weight_axis == 0)
    )
    numbers = {"half": 0.5, "bias_scale": bias_scale, "step": 16, "low": -100, "high": 250}
    floats = {name: np.float32(number) for name, number in {**numbers, "halves": halves}.items()}
    return parsed(text, zero=np.int8(-7), codes=weights, bias=np.full(8, bias, "int32"), **floats)


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (fake_quantized("p = Gemm(x, w, b) c = Clip(p, low, high) r = Relu(c)"), "int32"),
        (fake_quantized("t = Transpose(x) r = MatMul(x, t)"), "int32"),
        (fake_quantized("t = Transpose(w) r = Gemm <transB = 1> (x, t, b)", bias_scale=2), "int32"),
        (fake_quantized("r = Gemm(x, w, b)", bias=2**31 - 1), "int32"),
        (fake_quantized("r = MatMul(x, w)", weight_axis=0), "float32"),
        (fake_quantized("r = MatMul(x, w)", depth=70_000), "float32"),
    ],
    ids=["clipped", "two-activations", "other-bias-scale", "huge-bias", "scale-along-the-sum", "sum-past-int32"],
)
def test_integers_are_used_only_where_they_are_right(model, dtype):
    inputs = {"q": codes(3, model.graph.input[0].type.tensor_type.shape.dim[1].dim_value, dtype="int8")}
    assert sums_in(model) == {dtype}
    expected = onnx.reference.ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(tenloom.compile(model).run(inputs)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("middle", "is_table"),
    [
        ("a = Relu(x) b = Mul(a, x) r = Sub(b, half)", True),
        ("r = Trilu(x)", False),
        ("t = Transpose(x) r = Mul(x, t)", False),
    ],
)
def test_a_function_of_one_code_becomes_a_table(middle, is_table):
    text = f"net (int8[16, 16] q) => (y) {{ x = DequantizeLinear(q, half, z) {middle} y = QuantizeLinear(r, step, z) }}"
    model = parsed(text, half=np.float32(0.5), step=np.float32(4), z=np.int8(-7))
    assert (compute_in_integers(from_onnx(model)).body.op.name == "qnn.lookup") == is_table
    inputs = {"q": np.arange(256).astype("int8").reshape(16, 16)}
    np.testing.assert_array_equal(tenloom.compile(model).run(inputs)[0], in_onnx_runtime(model, inputs)[0])


def test_check_allows_a_tie_to_go_either_way_but_no_more(monkeypatch):
    text = """net (uint8[1, 2, 40, 40] q) => (y) {
        x = DequantizeLinear(q, scale, zero)
        mean = AveragePool <kernel_shape = [2, 2]> (x)
        codes = QuantizeLinear(mean, scale, zero)
        y = DequantizeLinear(codes, scale, zero)
    }"""
    needs_package("onnxruntime")
    source, inputs = parsed(text, scale=np.float32(0.37), zero=np.uint8(3)), {"q": codes(1, 2, 40, 40)}
    model = tenloom.compile(source)
    assert not np.array_equal(model.run(inputs)[0], in_onnx_runtime(source, inputs)[0])
    assert tenloom.check(model, inputs).errors == (0,)

    def truncating(node, x, scale, zero):
        return (relay.floor(x / scale) + zero.astype("float32")).astype("uint8")

    key = "", "QuantizeLinear"
    monkeypatch.setitem(CONVERTERS, key, replace(CONVERTERS[key], convert=truncating))
    with pytest.raises(tenloom.MismatchError, match=r"first rounding that differs is codes \(QuantizeLinear\)"):
        tenloom.check(tenloom.compile(source), inputs)
