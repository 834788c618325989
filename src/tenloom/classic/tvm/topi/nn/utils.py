"""Helpers for the padding of windows."""

from typing import Any

from tenloom.classic.tvm.topi.utils import get_const_int
from tenloom.topi.nn.padding import window_padding
from tenloom.topi.sizes import Size, as_sizes

__all__ = ["get_const_int", "get_pad_tuple", "get_pad_tuple1d", "get_pad_tuple3d", "get_pad_tuple_generic"]


def get_pad_tuple_generic(padding: Any, kernel: Any) -> tuple[list[Size], list[Size]]:
    """Return the padding before each axis of a window, and that after."""
    return window_padding("get_pad_tuple", padding, as_sizes(kernel))


def _flat(padding: Any, kernel: Any, rank: int) -> tuple[Size, ...]:
    before, after = get_pad_tuple_generic(padding, kernel if isinstance(padding, str) else [1] * rank)
    return (*before, *after)


def get_pad_tuple1d(padding: Any, kernel: Any) -> tuple[Size, ...]:
    """Return a padding as (left, right)."""
    return _flat(padding, kernel, 1)


def get_pad_tuple(padding: Any, kernel: Any) -> tuple[Size, ...]:
    """Return a padding as (top, left, bottom, right)."""
    return _flat(padding, kernel, 2)


def get_pad_tuple3d(padding: Any, kernel: Any) -> tuple[Size, ...]:
    """Return a padding as (front, top, left, back, bottom, right)."""
    return _flat(padding, kernel, 3)
