"""Discrete Fourier transforms in n log n. A complex number is a last axis of two: its real and imaginary parts.

A length is split into radices, and each pass multiplies by the small matrix of one radix, so that it gets a GEMM's
schedule. The passes are Stockham's: after each, [offset, frequency, part] holds the transform of the samples at
`offset`, `offset + stride` and so on, in natural order. A length with a large prime factor becomes a circular
convolution of a longer one, by Bluestein's method.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenloom import te
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.te import Tensor
from tenloom.topi.sizes import as_size, constant, is_below, need_rank, need_shape, refuse, shapes
from tenloom.topi.stages import Position, converted, define, need_float, spans, working_dtype

__all__ = ["dft", "stft"]

# Beyond this prime, its matrix takes longer than two transforms of twice the length.
_LARGEST_RADIX = 256
# What a pass costs beside its matrix, in units of radix.
_PASS_COST = 24
# The first radix is the length of the runs that later passes read. They should fill whole vectors.
_RUN = 8

# The real or the imaginary part of one of a row's complex numbers: (row, index, part).
Signal = Callable[[Position, Any, Any], Expr]


@functools.cache
def _cheapest(length: int, is_first: bool = True) -> tuple[float, tuple[int, ...]]:
    """Return the cost and the radices of the best passes. The cost is infinite if a prime factor is too large."""
    options: list[tuple[float, tuple[int, ...]]] = [(math.inf, ())]
    for radix in range(min(2, length), min(length, _LARGEST_RADIX) + 1):
        if length % radix == 0:
            cost, rest = _cheapest(length // radix, False) if radix < length else (0, ())
            waste = -(-radix // _RUN) * _RUN / radix if is_first else 1
            options.append(((radix + _PASS_COST + cost) * waste, (radix, *rest)))
    return min(options)


def _convolution_length(length: int) -> int | None:
    """Return the length of Bluestein's convolution, if a transform needs one."""
    if _cheapest(length)[1]:
        return None
    lengths = (odd << (-(-(2 * length - 1) // odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9, 15))
    return min(lengths, key=lambda each: each * _cheapest(each)[0])


def _root(turns: Any, order: int, part: Any) -> Expr:
    """Return a part of exp(-2 pi i turns / order), in float64. Whole quarter turns are exact."""
    # Each part is a sine. Its angle is reduced in integers, in which a quarter turn is `order`.
    angle = (order - turns * 4 + part * (turns * 8 + order)) % (4 * order)
    within = angle % (2 * order)
    sine = te.sin(te.min(within, 2 * order - within).astype("float64") * (math.pi / 2 / order))
    return ops.conditional("select", angle < 2 * order, sine, -sine)


def _pass_tables(length: int, dtype: str) -> Iterator[Tensor]:
    """Yield each pass's matrix, and after the first its twiddle factors. Times i is three more quarter turns."""

    def first_matrix(radix: int) -> Tensor:
        def element(at: Position) -> Expr:
            sample, given, column = at
            return _root(column // 2 * sample * 4 + given * 3 * radix, 4 * radix, column % 2).astype(dtype)

        return define((radix, 2, 2 * radix), element, "dft_matrix")

    def matrix(radix: int) -> Tensor:
        return define((radix, radix, 2), lambda at: _root(at[0] * at[1], radix, at[2]).astype(dtype), "dft_matrix")

    def twiddles(radix: int, done: int) -> Tensor:
        def element(at: Position) -> Expr:
            sample, times_i, column = at
            order = radix * done
            return _root(column // 2 * sample * 4 + times_i * 3 * order, 4 * order, column % 2).astype(dtype)

        return define((radix, 3, 2 * done), element, "twiddles")

    done, *later = _cheapest(length)[1]
    yield first_matrix(done)
    for radix in later:
        yield from (matrix(radix), twiddles(radix, done))
        done *= radix


def _passes(
    rows: Sequence[Any], signal: Signal, parts: int, tables: Sequence[Tensor], wanted: int, result_parts: int = 2
) -> Signal:
    """Transform rows, of which the samples have `parts` parts. Only the first `wanted` frequencies are computed."""
    first, *later = tables
    done, *radices = (constant("dft", "a radix", each.shape[0]) for each in (first, *later[::2]))
    stride, (r, q) = math.prod(radices), spans([done, parts])
    samples = define([*rows, done * stride, parts], lambda at: signal(at[:-2], *at[-2:]), "samples")

    def opening(at: Position) -> Any:
        *row, offset, _, column = at
        return te.sum(samples(*row, r * stride + offset, q) * first(r, q, column), axis=[r, q])

    spectra = define([*rows, stride, 1, 2 * (done if later else wanted)], opening, "dft_pass")
    for radix, matrix, twiddles in zip(radices, later[::2], later[1::2], strict=True):
        stride //= radix
        kept = (radix, 2) if stride > 1 else (-(-wanted // done), result_parts)
        spectra, done = _next_pass(spectra, stride, matrix, twiddles, *kept), done * radix
    return lambda row, frequency, part: _read(spectra, [*row, 0], frequency * (result_parts if later else 2) + part)


def _read(spectra: Tensor, outer: Position, column: Any) -> Expr:
    """Read a pass's result as if its last two axes were one."""
    high, low = spectra.shape[-2:]
    return spectra(*outer, 0, column) if high == 1 else spectra(*outer, column // low, column % low)


def _next_pass(spectra: Tensor, stride: int, matrix: Tensor, twiddles: Tensor, count: int, parts: int) -> Tensor:
    """Join the transforms of interleaved subsequences, and keep `count` times as many frequencies as each has."""
    rows, (radix, _, columns) = spectra.shape[:-3], twiddles.shape

    def turn(at: Position) -> Expr:
        """The twiddled value, and that times i: what the real and the imaginary part of the matrix multiply."""
        *row, offset, sample, times_i, column = at
        column = column * (2 // parts)
        real, imaginary = (_read(spectra, [*row, sample * stride + offset], column // 2 * 2 + n) for n in (0, 1))
        return real * twiddles(sample, times_i, column) + imaginary * twiddles(sample, times_i + 1, column)

    turned, (r, q) = define([*rows, stride, radix, 2, columns // 2 * parts], turn, "twiddled"), spans([radix, 2])

    def join(at: Position) -> Any:
        *outer, high, column = at
        return te.sum(matrix(high, r, q) * turned(*outer, r, q, column), axis=[r, q])

    return define([*rows, stride, count, turned.shape[-1]], join, "dft_pass")


def _padded(signal: Signal, size: Any, length: int) -> Signal:
    """Follow `size` samples with zeros."""
    if is_below(length - 1, as_size(size)):
        return signal
    return lambda row, index, part: te.if_then_else(index < size, signal(row, index, part), 0.0)


def _negated_if(condition: Any, value: Expr) -> Expr:
    return ops.conditional("select", condition, -value, value)


def _conjugate(signal: Signal) -> Signal:
    return lambda row, index, part: _negated_if(part > 0, signal(row, index, part))


def _times(signal: Signal, table: Tensor, parts: int = 2) -> Signal:
    """Multiply each row by the complex numbers of a table of [part, index]."""
    if parts == 1:
        return lambda row, index, part: signal(row, index, 0) * table(part, index)

    def product(row: Position, index: Any, part: Any) -> Expr:
        crossed = signal(row, index, 1) * table(1 - part, index)
        return signal(row, index, 0) * table(part, index) + _negated_if(ops.convert(part).equal(0), crossed)

    return product


def dft_tables(length: int, dtype: str) -> list[Tensor]:
    """Return the constants that a transform multiplies by. A graph computes them while it is compiled."""
    dtype, longer = working_dtype(dtype), _convolution_length(length)
    if longer is None:
        return list(_pass_tables(length, dtype))

    def chirp(index: Any, part: Any) -> Expr:
        return _root(index * index, 2 * length, part)

    def taps(row: Position, index: Any, part: Any) -> Expr:
        distance = te.min(index, longer - index)
        return ops.conditional("select", distance < length, chirp(distance, part), 0.0)

    response = _passes([], _conjugate(taps), 2, list(_pass_tables(longer, "float64")), longer)
    return [
        define((2, length), lambda at: chirp(at[1], at[0]).astype(dtype), "chirp"),
        define((2, longer), lambda at: (response([], at[1], at[0]) / float(longer)).astype(dtype), "chirp_spectrum"),
        *_pass_tables(longer, dtype),
    ]


def _spectrum(
    rows: Sequence[Any], signal: Signal, parts: int, length: int, tables: Sequence[Tensor], kept: tuple[int, int]
) -> Signal:
    """Return the forward transform. `kept` is how many frequencies are needed, and how many parts of each."""
    longer = _convolution_length(length)
    if longer is None:
        return _passes(rows, signal, parts, tables, *kept)
    chirp, response, *own = tables
    product = _times(_passes(rows, _padded(_times(signal, chirp, parts), length, longer), 2, own, longer), response)
    return _times(_conjugate(_passes(rows, _conjugate(product), 2, own, kept[0])), chirp)


def _parts(name: str, data: Tensor) -> int:
    need_float(name, data)
    need_rank(name, data, 2, or_more=True)
    parts = as_size(data.shape[-1])
    if not isinstance(parts, int) or parts not in (1, 2):
        raise refuse(name, f"the last axis of {shapes(data)} must hold a real part, or that and an imaginary one")
    return parts


def dft_length(data_shape: Sequence[Any], length: Any, inverse: bool, onesided: bool) -> int:
    """Return the length of a transform, which by default follows from its input."""
    size = data_shape[-2] if len(data_shape) > 1 else 1
    usual = 2 * (size - 1) if inverse and onesided else size
    return constant("dft", "its length", as_size(usual) if length is None else length, 1)


def dft(
    data: Tensor, length: Any = None, inverse: bool = False, onesided: bool = False, tables: Sequence[Tensor] = ()
) -> Tensor:
    """Transform [..., samples, 1 or 2 parts], cut or padded with zeros to `length`, into [..., frequencies, 2].

    `onesided` keeps the first `length // 2 + 1` frequencies. With `inverse` it takes those, and gives a real signal
    of [..., length, 1]. The inverse divides by `length`. `tables` are those of `dft_tables`, if made beforehand.
    """
    parts, length = _parts("dft", data), dft_length(data.shape, length, inverse, onesided)
    (*rows, size, _), half, dtype = data.shape, length // 2 + 1, working_dtype(data.dtype)
    needed = half if inverse and onesided else length
    given = _padded(lambda row, index, part: data(*row, index, part).astype(dtype), size, needed)

    def backwards(row: Position, index: Any, part: Any) -> Expr:
        """The inverse is the conjugate of the conjugate's transform. A missing half mirrors the other's conjugate."""
        value = given(row, te.min(index, length - index) if onesided else index, part)
        return _negated_if(te.all(part > 0, index < needed), value)

    kept = (length, 1) if inverse and onesided else (half if onesided else length, 2)
    result = _spectrum(rows, backwards if inverse else given, parts, length, tables or dft_tables(length, dtype), kept)

    def element(at: Position) -> Expr:
        value = _conjugate(result)(at[:-2], *at[-2:]) / float(length) if inverse else result(at[:-2], *at[-2:])
        return value.astype(data.dtype)

    return define([*rows, *kept], element, "T_dft")


def stft(
    data: Tensor,
    length: Any,
    step: Any,
    window: Tensor | None = None,
    onesided: bool = True,
    tables: Sequence[Tensor] = (),
) -> Tensor:
    """Transform frames of `length` samples, `step` apart, of [..., samples, 1 or 2 parts], each times a window.

    The result is [..., frames, frequencies, 2]. Nothing is padded. The rest is as for `dft`.
    """
    parts, length, step = _parts("stft", data), constant("stft", "length", length, 1), constant("stft", "step", step, 1)
    (*rows, size, _), dtype = data.shape, working_dtype(data.dtype)
    if window is not None:
        need_shape("stft", window, [length])

    def element(at: Position) -> Expr:
        *row, frame, index, part = at
        value = data(*row, frame * step + index, part).astype(dtype)
        return value if window is None else value * window(index).astype(dtype)

    count = as_size((size - length) // step + 1)
    if is_below(count, 1):
        raise refuse("stft", f"{shapes(data)} is shorter than a frame of {length}")
    frames = define([*rows, count, length, parts], element, "frames")
    return converted(dft(frames, length, False, onesided, tables), data.dtype)
