"""Runs a GPU function's CPU code, which checks the arguments and says what to allocate and to launch."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime import callback
from tenloom.runtime.llvm import LinkedCode

# An array's address, shape and dtype, or the bytes and the dtype of a number.
Argument = tuple[int, tuple[int, ...], str] | tuple[bytes, None, str]


class Request(NamedTuple):
    """One of the calls that `code` describes."""

    name: str
    values: list[Any]


class Refusal(NamedTuple):
    """The position of a fault, counted from one, and its values."""

    status: int
    values: Sequence[int]


_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


def requests_of(code: LinkedCode, symbol: str, arguments: Sequence[Argument]) -> list[Request] | Refusal:
    """Call a function, with the structures that `docs/runtime.md` lays out."""
    made: list[Request] = []

    def record(context: int, description: bytes, words: Any) -> int:
        name, _, values = callback.decoded_call(description, words)
        made.append(Request(name, values))
        return 0

    held, rows = [], []
    for data, shape, dtype in arguments:
        held.append(np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.array(shape, np.int64))
        pointer = held[-1].ctypes.data
        rows.append(
            (pointer if isinstance(data, bytes) else data, pointer, len(shape or ()) | dtypes.dlpack_code(dtype) << 32)
        )
    table, server = np.array(list(itertools.chain(*rows)), np.uint64), callback.SERVER(record)
    context = np.array([0, 0, 0, 0, 0, 0, ctypes.cast(server, ctypes.c_void_p).value, 0], np.int64)
    if _ENTRY(code.addresses[symbol])(table.ctypes.data, len(arguments), context.ctypes.data):
        return Refusal(int(context[3]), context[4:6].tolist())
    return made
