"""Fourier transforms. Their tables are a call of their own, which is folded into constants."""

from typing import Any

from tenloom import topi
from tenloom.relay.expr import Expr
from tenloom.relay.op.defining import from_topi
from tenloom.topi.fourier import dft_length, dft_tables
from tenloom.topi.sizes import constant

__all__ = ["dft", "stft"]

_tables = from_topi("dft_tables", dft_tables)
_dft = from_topi("dft", topi.dft)
_stft = from_topi("stft", topi.stft)


def dft(data: Expr, length: Any = None, inverse: bool = False, onesided: bool = False) -> Expr:
    """Transform [..., samples, 1 or 2 parts], cut or padded with zeros to `length`, into [..., frequencies, 2].

    `onesided` keeps the first `length // 2 + 1` frequencies. With `inverse` it takes those, and gives a real signal
    of [..., length, 1]. The inverse divides by `length`, which must be a number.
    """
    length = dft_length(data.checked_type.shape, length, inverse, onesided)
    return _dft(data, length, inverse, onesided, list(_tables(length, data.checked_type.dtype)))


def stft(data: Expr, length: Any, step: Any, window: Expr | None = None, onesided: bool = True) -> Expr:
    """Transform frames of `length` samples, `step` apart, of [..., samples, 1 or 2 parts], each times a window.

    The result is [..., frames, frequencies, 2]. Nothing is padded.
    """
    tables = _tables(constant("stft", "length", length, 1), data.checked_type.dtype)
    return _stft(data, length, step, window, onesided, list(tables))
