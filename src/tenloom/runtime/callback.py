"""How a kernel calls a registered Python function, from any thread.

The kernel passes a description of the call as JSON, `[name, whether the result is used, [argument, ...]]`,
and the arguments' values as 64-bit words. An argument is `["text", value]`, which takes no word; `["handle"]`,
`["float"]`, `["bool"]`, `["int"]` or `["uint"]`; or `["array", dtype, rank, writable]`, which takes its address,
then its extents, then its strides in elements. The result comes back in the first word.
"""

import ctypes
import functools
import itertools
import json
import numbers
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.runtime.device import cpu
from tenloom.runtime.nd import NDArray
from tenloom.runtime.registry import get_global_func

# By ticket: the context of the kernel's call, and what the function raised.
_raised: dict[int, tuple[int, BaseException]] = {}
_tickets = itertools.count(1)


def call_registered(name: str, args: list[Any], *, uses_result: bool) -> int:
    """Call a function on arrays whose memory lasts only for the call, and return its result as an int32."""
    try:
        result = get_global_func(name)(*args)
        if result is None or not uses_result:
            return 0
        if not isinstance(result, numbers.Integral | np.bool_) or dtypes.wrap(int(result), "int32") != result:
            raise ArgumentError(f"{name} returned {result!r}, but call_packed gives an int32")
        return int(result)
    except BaseException:
        _detach(args, always=True)  # A traceback may show them much later.
        raise
    finally:
        _detach(args, always=False)


def _detach(args: list[Any], *, always: bool) -> None:
    """Give memory of their own to the arrays that something has kept."""
    for arg in args:
        # The list, the loop and this call hold three references.
        if isinstance(arg, NDArray) and (always or sys.getrefcount(arg) > 3) and arg._data.base is not None:
            arg._data = arg._data.copy()


def array_at(address: int, dtype: str, shape: Sequence[int], strides: Sequence[int], writable: bool) -> NDArray:
    """Return an array over memory that is already there."""
    element = dtypes.to_numpy(dtype)
    reach = 0 if 0 in shape else 1 + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))
    memory: Any = (ctypes.c_char * (reach * element.itemsize)).from_address(address) if reach else bytearray()
    view: Any = np.ndarray(tuple(shape), element, memory, 0, [step * element.itemsize for step in strides])
    view.flags.writeable = writable
    return NDArray(view, cpu())


def _decoded(words: Iterator[int], kind: str, *details: Any) -> Any:
    if kind == "text":
        return details[0]
    word = next(words)
    if kind == "array":
        dtype, rank, writable = details
        return array_at(word, dtype, [*itertools.islice(words, rank)], [*itertools.islice(words, rank)], writable)
    if kind == "float":
        return struct.unpack("d", struct.pack("q", word))[0]
    return {"handle": ctypes.c_void_p(word), "bool": word != 0, "int": word, "uint": word % 2**64}[kind]


_described = functools.lru_cache(maxsize=1024)(json.loads)


def decoded_call(description: bytes, words: Any) -> tuple[str, bool, list[Any]]:
    """Return a call's name, whether its result is used, and its arguments."""
    name, uses_result, kinds = _described(description)
    values = (words[position] for position in itertools.count())
    return name, uses_result, [_decoded(values, *kind) for kind in kinds]


def _serve(context: int, description: bytes, words: Any) -> int:
    """Make the call. Return zero, or a ticket for the exception."""
    try:
        name, uses_result, args = decoded_call(description, words)
        words[0] = call_registered(name, args, uses_result=uses_result)
    except BaseException as error:  # Nothing can be raised through the kernel.
        ticket = next(_tickets)
        _raised[ticket] = context, error
        return ticket
    return 0


SERVER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64))
_native = SERVER(_serve)
ADDRESS = ctypes.cast(_native, ctypes.c_void_p).value


def claim_exception(ticket: int) -> BaseException:
    """Return the exception that stopped a kernel, and forget those that its other threads raised."""
    context, error = _raised[ticket]
    for other, (owner, _) in _raised.copy().items():
        if owner == context:
            _raised.pop(other, None)
    return error
