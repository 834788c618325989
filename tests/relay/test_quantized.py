"""Quantized operators, against exact arithmetic on Python's integers and fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

import tenloom
from tenloom import relay, te, topi
from tenloom.base.errors import ProgramError
from tenloom.relay import qnn
from tenloom.relay.qnn import Encoding, Quantized
from tenloom.topi.testing import conv2d_nchw_python

RNG = np.random.default_rng(0)


def run(make, *arrays):
    inputs = [relay.var(f"x{n}", shape=each.shape, dtype=each.dtype.name) for n, each in enumerate(arrays)]
    result = make(*inputs)
    model = relay.build(relay.Function(inputs, result.values if isinstance(result, Quantized) else result))
    return model.run({f"x{n}": each for n, each in enumerate(arrays)})[0]


def upward(x):
    return math.floor(x + Fraction(1, 2))


def away(x):
    return upward(x) if x >= 0 else -upward(-x)


def exactly(x, factor, rounding):
    fraction, shift = math.frexp(factor)
    multiplier, power = Fraction(upward(Fraction(fraction) * 2**31), 2**31), Fraction(2) ** shift
    return {
        "single": lambda: upward(x * multiplier * power),
        "single16": lambda: upward(x * Fraction(upward(multiplier * 2**15), 2**15) * power),
        "away": lambda: away(x * multiplier * power),
        "double": lambda: away(upward(x * multiplier * max(power, 1)) * min(power, 1)),
        "float32": lambda: round(np.float32(x) * np.float32(factor)),
        "float64": lambda: away(Fraction(x * factor)),
    }[rounding]()


@pytest.mark.parametrize("rounding", ["single", "single16", "away", "double", "float32", "float64"])
@pytest.mark.parametrize("factors", [[0.25, 1 / 6, 0.1, 1 / 98, 3e-8, 1e-13, 0.0137], [0.5, 0.75, 1.0, 2.5, 1 / 14]])
def test_each_rounding_is_what_the_manual_says(rounding, factors):
    extreme = 2**31 - 1
    values = [*range(-1500, 1500), *RNG.integers(-extreme, extreme, 200).tolist(), extreme, -extreme - 1]
    x = np.repeat(np.array(values, "int32")[:, None], len(factors), 1)
    actual = run(lambda x: qnn.rescale(x, factors, Encoding(1, -3, "int16", (-900, 32767)), rounding), x)
    expected = np.clip([[exactly(v, factor, rounding) - 3 for factor in factors] for v in values], -900, 32767)
    np.testing.assert_array_equal(actual, expected.astype("int16"), strict=True)


@pytest.mark.parametrize(("rounding", "expected"), [("single", 11), ("double", 12)])
def test_rounding_does_not_depend_on_the_schedule(rounding, expected):
    for length in (7, 8):
        x = te.placeholder((length,), "int32")
        y = topi.qnn.requantize(x, 1583594044, -9, rounding, out_dtype="int32")
        schedule, result = te.create_schedule(y.op), np.full(length, -1, "int32")
        if length == 8:
            schedule[y].vectorize(y.op.axis[0])
        tenloom.build(schedule, [x, y])(np.full(length, 7984, "int32"), result)
        assert result.tolist() == [expected] * length


@pytest.mark.parametrize(
    ("rounding", "expected"), [("even", [-2, 0, 0, 0, 2, 2, 126, -129]), ("away", [-2, -1, 0, 1, 2, 3, 126, -129])]
)
def test_quantize_breaks_ties_as_told_and_saturates(rounding, expected):
    x = np.array([-1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, np.inf, -1e30], "float32")
    assert run(lambda x: qnn.dequantize(qnn.quantize(x, Encoding(1, 1), rounding)), x).tolist() == expected


@pytest.mark.parametrize("constant", [True, False])
def test_a_convolution_subtracts_zero_points_and_pads_with_real_zeros(constant):
    x, w = RNG.integers(0, 256, (2, 9, 7, 6), "uint8"), RNG.integers(-128, 128, (11, 9, 3, 2), "int8")
    zeros, bias, scales = RNG.integers(-9, 9, 11), RNG.integers(-999, 999, 11, "int32"), RNG.uniform(1, 2, 11)

    def layer(x, weight=w):
        sums = qnn.conv(Quantized(x, 0.5, 200), Quantized(weight, scales, zeros, axis=0), bias, 2, (1, 0, 2, 1))
        np.testing.assert_array_equal(sums.scale, scales[:, None, None] / 2)
        return sums

    expected = conv2d_nchw_python(x - 200.0, w - zeros[:, None, None, None] * 1.0, 2, (1, 0, 2, 1))
    np.testing.assert_array_equal(run(layer, *(x,) if constant else (x, w)), expected + bias[:, None, None])


def test_a_product_takes_a_scale_for_each_row_and_column():
    a, b = RNG.integers(0, 256, (5, 3), "uint8"), RNG.integers(-128, 128, (5, 4), "int8")
    rows, columns, zeros = np.array([1, 2, 4]), np.array([1, 8, 16, 2]), np.array([3, 250, 0])
    actual = run(
        lambda a: qnn.dequantize(qnn.matmul(Quantized(a, rows, zeros), Quantized(b, columns, 7), transpose_a=True)), a
    )
    np.testing.assert_array_equal(actual, ((a - zeros) * rows).T @ ((b - 7.0) * columns))


def test_joining_padding_pooling_and_tables_keep_real_values():
    x = RNG.integers(-50, 50, (1, 2, 3, 3), "int8")

    def layers(x):
        parts = [Quantized(x, 1, 4), qnn.tabulated(Quantized(x, 1, 4), np.negative, Encoding(1, -9), "even")]
        joined = qnn.concatenate(parts, 1, Encoding(0.5, 1), "single")
        return qnn.dequantize(qnn.max_pool(qnn.pad(joined, [(0, 0), (0, 0), (1, 0), (0, 1)]), 2, 2))

    real = np.pad(np.concatenate([x - 4, 4 - x], 1), [(0, 0), (0, 0), (1, 0), (0, 1)])
    np.testing.assert_array_equal(run(layers, x), real.reshape(1, 4, 2, 2, 2, 2).max((3, 5)))


X = relay.var("x", shape=(2, 3), dtype="int8")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Quantized(X, [1, 2]), "2 scales do not suit axis -1"),
        (lambda: Quantized(X, np.nan), "negative or not finite"),
        (lambda: Quantized(X, 1, 0.5), "its zero point is 0.5"),
        (lambda: Quantized(X, relay.var("s", shape=())), "computed while the model runs"),
        (lambda: Quantized(X.astype("float32"), 1), "not an integer type"),
        (lambda: qnn.requantize(Quantized(X, 1), Encoding(1), "nearest"), "rounding"),
        (lambda: qnn.requantize(Quantized(X, 1), Encoding(1, limits=(0, 200)), "single"), "not a range of int8"),
        (lambda: qnn.requantize(Quantized(X, 1), Encoding(1e-12), "single"), r"limit is 2\*\*29"),
        (lambda: qnn.dense(Quantized(X, 1), Quantized(X, [1, 2, 3])), "along an axis that is summed"),
        (lambda: qnn.add(Quantized(X, 1), Quantized(X, 1), Encoding(1), "float32"), "rounding"),
    ],
)
def test_what_is_malformed_is_refused(make, words):
    with pytest.raises(ProgramError, match=words):
        make()
