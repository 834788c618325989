"""Weights stay in the width in which they arrive, or are rounded to the one that `weights=` names."""

import ml_dtypes
import numpy as np
import pytest
from support.gpu_rules import LARGE_OPENCL
from support.onnx_models import expected, parsed
from support.programs import runnable_targets

import tenloom
from tenloom.relay.block_rounding import in_blocks

RANDOM = np.random.default_rng(0)
DEPTH, UNITS = 300, 203
AVX2 = "llvm -mcpu=znver2"


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def weight_bits(model):
    return model._program.constants.nbytes * 8


def halves(dtype, shape):
    stored = normal(*shape).astype(dtype)
    return "w = Cast <to=1> (stored)", {"stored": stored}, stored.astype("float32")


def quantized(dtype, shape, axis, block, *, has_zeros):
    stored, size = integers(dtype, *shape), block or 1
    counts = [-(-n // size) if at == axis else n if block else 1 for at, n in enumerate(shape)]
    scales, zeros = np.abs(normal(*counts)) + 0.1, integers(dtype, *counts) if has_zeros else np.zeros(counts, dtype)
    spread = [each.astype("float32").take(np.arange(shape[axis]) // size, axis) for each in (scales, zeros)]
    given = {"stored": stored, "s": scales if block else scales.ravel(), "z": zeros if block else zeros.ravel()}
    text = f"w = DequantizeLinear <axis={axis}, block_size={block}> (stored, s, z)"
    return text, given, (stored.astype("float32") - spread[1]) * spread[0]


# How each is made for a shape, and the most bits that it may take.
FORMS = {
    "float16": (lambda shape: halves("float16", shape), 16),
    "bfloat16": (lambda shape: halves(ml_dtypes.bfloat16, shape), 16),
    "int8 by unit": (lambda shape: quantized("int8", shape, 1, 0, has_zeros=False), 8.3),
    "uint8 by input": (lambda shape: quantized("uint8", shape, 0, 0, has_zeros=True), 8.3),
    "int4 by unit": (lambda shape: quantized(ml_dtypes.int4, shape, 1, 0, has_zeros=True), 4.3),
    "int4 blocks": (lambda shape: quantized(ml_dtypes.int4, shape, 0, 32, has_zeros=False), 5),
    "uint4 blocks": (lambda shape: quantized(ml_dtypes.uint4, shape, 0, 64, has_zeros=True), 4.7),
    "odd blocks": (lambda shape: quantized(ml_dtypes.int4, shape, 0, 21, has_zeros=True), 6),
    "blocks of units": (lambda shape: quantized(ml_dtypes.uint4, shape, 1, 32, has_zeros=True), 5.3),
}


@pytest.mark.parametrize("precision, tolerance", [("highest", 1e-6), ("high", 4e-4)])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_a_product_reads_weights_as_they_arrive(form, precision, tolerance):
    (make, bits), target = FORMS[form], AVX2 if precision == "high" else None
    text, given, real = make((DEPTH, UNITS))
    model = parsed(f"g (float[n, {DEPTH}] x) => (y) {{ {text} y = MatMul(x, w) }}", **given)
    compiled = tenloom.compile(model, target=target, precision=precision)
    for x in (normal(1, DEPTH), normal(29, DEPTH)):
        assert error(compiled.run({"x": x})[0], x.astype("float64") @ real) < tolerance
    if precision == "highest" or form in ("int8 by unit", "int4 blocks", "uint4 blocks"):
        assert weight_bits(compiled) < 1.35 * bits * real.size


@pytest.mark.parametrize("form", ["float16", "int8 by unit", "int4 blocks"])
@pytest.mark.parametrize(
    "inputs, body, shape",
    [
        ("float[1, 72] x", "t = Transpose(w) y = MatMul(x, t)", (96, 72)),
        ("int64[5] x", "y = Gather(w, x)", (96, 72)),
        ("float[96, 72] x", "y = Add(x, w)", (96, 72)),
        ("float[1, 32, 20, 17] x", "y = Conv(x, w)", (64, 32, 3, 3)),
        ("float[1, 32, 20, 17] x", "y = Conv <group=2> (x, w)", (64, 16, 3, 3)),
        ("float[1, 256, 9, 8] x", "y = Conv <group=256> (x, w)", (256, 1, 5, 5)),
    ],
)
def test_so_do_other_readers(form, inputs, body, shape):
    (make, _), dims = FORMS[form], [int(size) for size in inputs[inputs.index("[") + 1 : -3].split(",")]
    (text, given, real), x = make(shape), RANDOM.integers(96, size=dims) if "int" in inputs else normal(*dims)
    compiled = tenloom.compile(parsed(f"g ({inputs}) => (y) {{ {text} {body} }}", **given))
    (wanted,) = expected(parsed(f"g ({inputs}) => (y) {{ {body} }}", w=real), {"x": x})
    assert error(compiled.run({"x": x})[0], wanted) < 1e-6
    assert weight_bits(compiled) < 19 * real.size


def test_a_transposed_convolution_rearranges_halves_as_they_are():
    (text, given, real), x = halves("float16", (32, 48, 4, 4)), normal(1, 32, 7, 9)
    model = parsed(f"g (float[1, 32, 7, 9] x) => (y) {{ {text} y = ConvTranspose <strides=[2, 2]> (x, w) }}", **given)
    compiled = tenloom.compile(model)
    assert error(compiled.run({"x": x})[0], expected(model, {"x": x})[0]) < 1e-6
    assert weight_bits(compiled) < 19 * real.size


def test_weights_can_be_widened():
    text, given, real = halves("float16", (64, 48, 3, 3))
    model, x = parsed(f"g (float[1, 48, 20, 20] x) => (y) {{ {text} y = Conv(x, w) }}", **given), normal(1, 48, 20, 20)
    compiled = tenloom.compile(model, weights="float32")
    assert weight_bits(compiled) >= 32 * real.size
    assert error(compiled.run({"x": x})[0], expected(model, {"x": x})[0]) < 2e-6


@pytest.mark.parametrize("bits", [4, 8])
def test_rounding_beats_scaling_by_the_peak(bits):
    weights = normal(4200, 64) * np.logspace(-30, 30, 4200, dtype="float32")[:, None]
    weights[:, 7], weights[5] = 0, 0
    blocks = in_blocks(weights, 1, bits)
    real, rows = blocks.widened().astype("float64"), weights.reshape(-1, blocks.sizes[1]).astype("float64")
    assert not real[weights == 0].any()
    steps = np.abs(rows).max(1, keepdims=True) / (2 ** (bits - 1) - 1) + 1e-300
    ours, plain = (real.reshape(rows.shape) - rows) / steps, np.round(rows / steps) - rows / steps
    assert np.linalg.norm(ours) < 0.95 * np.linalg.norm(plain)


TARGETS = {**runnable_targets(), "one core": "llvm -num-cores=1", "opencl": LARGE_OPENCL, "c": "c"}


@pytest.mark.parametrize("weights, bits, tolerance", [("int8", 8.3, 1.2e-2), ("int4", 4.5, 0.17)])
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_weights_are_rounded_on_request(weights, bits, tolerance, target):
    given = {"table": normal(99, 128), "w": normal(128, 192), "bias": normal(192), "f": normal(64, 192, 3)}
    model = parsed(
        """g (int64[1, 11] x) => (y) { rows = Gather(table, x) a = MatMul(rows, w) b = Add(a, bias)
        t = Transpose <perm=[0, 2, 1]> (b) y = Conv(t, f) }""",
        **given,
    )
    compiled, inputs = tenloom.compile(model, target=target, weights=weights), {"x": RANDOM.integers(99, size=(1, 11))}
    assert tolerance / 3 < error(compiled.run(inputs)[0], expected(model, inputs)[0]) < tolerance
    if target != "c":
        assert weight_bits(compiled) < 1.25 * bits * sum(each.size for each in given.values())


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_hard_values_pass_through_rounded_weights(precision, tmp_path):
    w, x = normal(DEPTH, UNITS), normal(4, DEPTH)
    w[:, 3], w[9], x[0], x[1, 5], x[2, 9] = 0, 3 * np.sign(w[9]), 0, np.nan, -np.inf
    model = parsed(f"g (float[n, {DEPTH}] x) => (y) {{ y = MatMul(x, w) }}", w=w * (np.arange(UNITS) != 3))
    tenloom.compile(model, target=AVX2, precision=precision, weights="int4").save(tmp_path / "m.tlm")
    (actual,), (wanted,) = tenloom.load(tmp_path / "m.tlm").run({"x": x}), expected(model, {"x": x})
    np.testing.assert_array_equal(actual[:3], wanted[:3])
    assert actual[3, 3] == 0


def test_weights_that_are_not_finite_are_not_rounded():
    w, x = normal(64, 40), np.abs(normal(3, 64))
    w[3, 4] = np.inf
    model = tenloom.compile(parsed("g (float[3, 64] x) => (y) { y = MatMul(x, w) }", w=w), weights="int4")
    np.testing.assert_allclose(model.run({"x": x})[0], x @ w, atol=1e-4)
