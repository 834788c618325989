"""Writes `codegen/llvm/elementary/coefficients.py`.

Each polynomial is a near-minimax fit, by iteratively reweighted least squares on Chebyshev points. Its coefficients
are rounded one at a time, from the lowest power, and the others are fitted again to make up for that.
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial import chebyshev

mp.mp.prec = 200
OUTPUT = Path(__file__).parent.parent / "src/tenloom/codegen/llvm/elementary/coefficients.py"
PIECES = 32


def _minimax(basis, wanted):
    emphasis = np.ones_like(wanted)
    for _ in range(60):
        scale = np.sqrt(emphasis)
        found = np.linalg.lstsq(basis * scale[:, None], wanted * scale, rcond=1e-30)[0]
        emphasis = emphasis * (np.abs(basis @ found - wanted) + 1e-300)
        emphasis /= emphasis.sum()
    return found


def fit(function, low, high, terms, weight, dtype):
    """Return the coefficients, highest power first, and the greatest weighted error."""
    nodes, middle, half = np.cos(np.pi * (np.arange(300) + 0.5) / 300), mp.mpf(low + high) / 2, mp.mpf(high - low) / 2
    x = np.array([middle + half * node for node in nodes])
    wanted, weights = (np.array([mp.mpf(each(at)) for at in x]) for each in (function, weight))
    # Chebyshev's polynomials on the range, in powers of x.
    line = np.array([1 / half, -middle / half])
    series = [np.array([mp.mpf(1)]), line]
    while len(series) < terms:
        series.append(np.polysub(2 * np.convolve(line, series[-1]), series[-2]))
    coefficients = np.array([mp.mpf(0)] * terms)
    for fixed in [0, *range(terms)]:  # The first fit leaves a residual that float64 can resolve.
        free, residual = terms - fixed, (wanted - np.polyval(coefficients, x)) * weights
        basis = chebyshev.chebvander(nodes, free - 1) * (x**fixed * weights).astype(float)[:, None]
        for amount, polynomial in zip(_minimax(basis, residual.astype(float)), series, strict=False):
            coefficients[free - len(polynomial) : free] += polynomial * mp.mpf(amount)
        coefficients[free - 1] = mp.mpf(float(np.dtype(dtype).type(float(coefficients[free - 1]))))
    return coefficients.astype(float).astype(dtype), float(max(abs((wanted - np.polyval(coefficients, x)) * weights)))


def listed(values, indent):
    text = ", ".join(map(str, values))
    return "(" + textwrap.fill(text, 118, initial_indent=" " * indent, subsequent_indent=" " * indent).lstrip() + ")"


def polynomial(name, meaning, function, span, weight, *counts):
    lines = [f"# {meaning}", f"{name} = {{"]
    for dtype, terms in zip(("float32", "float64"), counts, strict=True):
        if terms is None:
            continue
        coefficients, error = fit(function, *(span[dtype] if isinstance(span, dict) else span), terms, weight, dtype)
        print(f"{name} in {dtype} is within {error / np.finfo(dtype).eps:.2g} epsilon")
        lines.append(f'    "{dtype}": {listed(coefficients, 16)},')
    return "\n".join([*lines, "}"])


def _piece(function, low, high, terms):
    """Return a centre at which the function's value is nearly a float32, and a polynomial in the distance from it."""
    if low == 0:
        coefficients, error = fit(lambda x: function(x) / x - 1, 0, high, terms - 1, lambda x: 1, "float32")
        return [0.0, *coefficients, 0.0], error
    candidates = np.linspace(0.7 * low + 0.3 * high, 0.3 * low + 0.7 * high, 200, dtype="float32").tolist()
    centre = min(candidates, key=lambda x: abs(function(x) - float(np.float32(float(function(x))))))
    span = low - centre, high - centre
    coefficients, error = fit(
        lambda t: function(centre + t), *span, terms, lambda t: 1 / function(centre + t), "float32"
    )
    return [np.float32(centre), *coefficients], error


def piecewise(name, function, offset, terms):
    """The pieces are the eighths of the binades of x + offset, in the order of the bits that number them."""
    first, pieces = int(np.float32(offset).view("int32")) >> 20, {}
    for number in range(first, first + PIECES):
        low, high = (np.array([number, number + 1], "int32") << 20).view("float32").astype(float) - offset
        pieces[number % PIECES] = _piece(function, low, high, terms)
    print(f"{name} is within {max(error for _, error in pieces.values()) / 2**-23:.3f} epsilon")
    rows = zip(*(pieces[number][0] for number in range(PIECES)), strict=True)
    return "\n".join([f"{name} = {offset}, (", *(f"    {listed(row, 5)}," for row in rows), ")"])


def of_root(function):
    """Return the p for which an odd function of x is x + x³ p(x²)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def main():
    half_ln2, root2 = 0.3467, 1.41422
    small, octant = (-half_ln2, half_ln2), {"float32": (0, 0.83**2), "float64": (0, 0.79**2)}
    ratio = (0, ((root2 - 1) / (root2 + 1)) ** 2)

    def exp(r):
        return (mp.expm1(r) - r) / r**2

    def cosh(z):
        return (mp.cosh(mp.sqrt(z)) - 1) / z

    def cos(z):
        return (mp.cos(mp.sqrt(z)) - 1) / z

    def log(f):
        return (mp.log1p(f) - f) / f**2

    def decay(x):
        return -mp.log(mp.erfc(x)) / x - 1

    atanh, ends = of_root(mp.atanh), {"float32": (0, 4), "float64": (0, 6)}
    parts = [
        '"""Coefficients, highest power first. `tools/fit_polynomials.py` writes this file."""\n\n# fmt: off',
        polynomial("EXP", "exp(r) = 1 + r + r² p(r)", exp, small, lambda r: r**2 / mp.exp(r), 5, 10),
        polynomial("EXPM1", "The same, with a small error beside exp(r) - 1", exp, small, abs, 6, 11),
        polynomial("SINH", "sinh(r) = r + r³ p(r²)", of_root(mp.sinh), (0, half_ln2**2), abs, 2, 5),
        polynomial("COSH", "cosh(r) = 1 + r² p(r²)", cosh, (0, half_ln2**2), abs, 3, 5),
        polynomial("TANH", "tanh(x) = x + x³ p(x²)", of_root(mp.tanh), (0, 0.625**2), abs, 5, None),
        polynomial("ERF", "erf(x) = 1 - exp(-x - x p(x))", decay, ends, lambda x: x * mp.erfc(x) / mp.erf(x), 9, 28),
        polynomial("LOG", "log(1 + f) = f + f² p(f)", log, (1 / root2 - 1, root2 - 1), abs, 9, None),
        polynomial("ATANH", "atanh(s) = s + s³ p(s²)", atanh, ratio, abs, None, 7),
        polynomial("FINE_ATANH", "The same, with the further digits that a power needs", atanh, ratio, abs, 4, 8),
        polynomial("CBRT", "A first guess at a cube root", mp.cbrt, (1, 2), lambda m: 1, 3, 6),
        polynomial("SIN", "sin(r) = r + r³ p(r²)", of_root(mp.sin), octant, abs, 3, 6),
        polynomial("COS", "cos(r) = 1 + r² p(r²)", cos, octant, abs, 4, 7),
        polynomial("ASIN", "asin(x) = x + x³ p(x²)", of_root(mp.asin), (0, 0.25), abs, 5, 12),
        polynomial("ATAN", "atan(x) = x + x³ p(x²)", of_root(mp.atan), (0, 1), abs, 8, 19),
        "# Piecewise polynomials in float32: an offset, and then every piece's centre and each of its coefficients.",
        "# The piece whose centre is 0 leaves out a term of x.",
        piecewise("ERF_PIECES", mp.erf, 0.3125, 5),
        piecewise("TANH_PIECES", mp.tanh, 1.0, 6),
    ]
    OUTPUT.write_text("\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
