"""Prints the coefficients in `codegen/llvm/elementary.py`, highest power first.

Each is a near-minimax fit, by iteratively reweighted least squares on Chebyshev points.
"""

import math

import numpy as np

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def fit(name, function, low, high, degree, weight=np.ones_like):
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)
    powers, emphasis = np.vander(x, degree + 1), np.ones_like(x)
    for _ in range(300):
        scale = np.sqrt(emphasis) * weight(x)
        coefficients = np.linalg.lstsq(powers * scale[:, None], function(x) * scale, rcond=None)[0]
        error = np.abs(powers @ coefficients - function(x)) * weight(x)
        emphasis = emphasis * error / np.sum(emphasis * error)
    print(f"{name} = ({', '.join(str(np.float32(c)) for c in coefficients)})  # error {error.max():.1e}")


half_ln2 = math.log(2) / 2
fit("_EXP", lambda r: (np.expm1(r) - r) / r**2, -half_ln2, half_ln2, 4, lambda r: r**2)
fit("_LOG", lambda f: (np.log1p(f) - f + f**2 / 2) / f**3, 0.5**0.5 - 1, 2**0.5 - 1, 7, lambda f: f**2)
fit("_TANH", lambda s: (np.tanh(s**0.5) / s**0.5 - 1) / s, 1e-6, 0.625**2, 4, lambda s: s)
fit("_ERF", lambda x: -np.log(erfc(x)) / x - 1, 1e-7, 4.0, 8, lambda x: x * erfc(x) / erf(x))
