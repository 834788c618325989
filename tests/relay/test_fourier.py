"""Fourier transforms against NumPy's, in float64."""

import numpy as np
import pytest
from topi.harness import noise

import tenloom
from tenloom import ProgramError, relay, te, topi


def as_complex(x):
    return x.astype("float64") @ np.array([1, 1j])[: x.shape[-1]]


def assert_close(actual, expected, tolerance=5e-7):
    assert actual.shape[:-1] == expected.shape
    assert np.linalg.norm(as_complex(actual) - expected) <= tolerance * np.linalg.norm(expected)


def run(function, x):
    variable = relay.var("x", shape=(te.size_var("rows"), *x.shape[1:]), dtype=x.dtype.name)
    return relay.build(relay.Function([variable], relay.Tuple(function(variable)))).run({"x": x})


# One pass, two, odd radices, and three passes.
@pytest.mark.parametrize("length", [1, 2, 13, 400, 315, 2**13 * 3])
def test_forwards_and_backwards(length):
    x = noise(3, length, 2)
    forwards, backwards, real = run(
        lambda x: [relay.dft(x), relay.dft(x, inverse=True), relay.dft(x, length, True, True)], x
    )
    assert_close(forwards, np.fft.fft(as_complex(x)))
    assert_close(backwards, np.fft.ifft(as_complex(x)))
    assert_close(real, np.fft.irfft(as_complex(x), length))


@pytest.mark.slow
def test_a_large_prime():
    x = noise(2, 1009, 1)
    (spectrum,) = run(lambda x: [relay.dft(x, onesided=True)], x)
    assert_close(spectrum, np.fft.rfft(x[..., 0].astype("float64")))
    (signal,) = run(lambda x: [relay.dft(x, 1009, True, True)], spectrum)
    assert_close(signal, x[..., 0], 1e-6)


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-15), ("float16", 5e-4)])
def test_samples_are_cut_or_padded(dtype, tolerance):
    x = noise(2, 100, 1).astype(dtype)
    for length, result in zip((64, 150), run(lambda x: [relay.dft(x, n) for n in (64, 150)], x), strict=True):
        assert result.dtype == dtype
        assert_close(result, np.fft.fft(as_complex(x), length), tolerance)


def test_one_build_takes_any_number_of_frames():
    signal, window = relay.var("x", shape=(2, te.size_var("samples"), 1)), np.hanning(96).astype("float32")
    model = relay.build(relay.Function([signal], relay.stft(signal, 96, 25, relay.const(window))))
    for samples in (96, 120, 121, 3001):
        x = noise(2, samples, 1)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype("float64"), 96, 1)[:, ::25]
        assert_close(model.run({"x": x})[0], np.fft.rfft(frames * window))


def test_a_kernel_makes_its_own_tables():
    data, x, y = te.placeholder((120, 2)), noise(120, 2), np.empty((120, 2), "float32")
    tenloom.kernel([data, topi.dft(data)])(x, y)
    assert_close(y, np.fft.fft(as_complex(x)))


@pytest.mark.parametrize("shape, message", [((8, 3), "real part"), ((te.size_var("n"), 2), "length")])
def test_refusals(shape, message):
    with pytest.raises(ProgramError, match=message):
        relay.build(relay.dft(relay.var("x", shape=shape)))
