"""Has the CUDA driver describe a matrix for Hopper's copy engine.

The result must be written at a multiple of 64 bytes, which `cuda.bindings` does not see to. So the call is made here.
"""

import ctypes
from typing import Any

import numpy as np

from tenloom.runtime.gpu.driver import TensorMap

ENCODER, ENCODER_VERSION = "cuTensorMapEncodeTiled", 12000
_BYTES, _PANEL = 128, 64
# From the driver's enumerations.
_UINT16, _NOT_INTERLEAVED, _SWIZZLE_128B, _PROMOTE_128B, _FILL_WITH_ZEROS = 1, 0, 3, 2, 0

_INT, _POINTER = ctypes.c_int, ctypes.c_void_p
_ENCODE = ctypes.CFUNCTYPE(_INT, _POINTER, _INT, ctypes.c_uint32, *[_POINTER] * 5, *[_INT] * 4)


def encoded(entry: int, matrix: TensorMap) -> tuple[int, np.ndarray[Any, Any]]:
    """Call the encoder at an address. Return its status, and the bytes of the map."""
    room = np.zeros(2 * _BYTES, np.uint8)
    described, row = room[-room.ctypes.data % _BYTES :][:_BYTES], 2 * matrix.stride
    sides = (ctypes.c_uint64 * 2)(matrix.stride, max(1, -(-matrix.region.size // row)))
    layout = sides, (ctypes.c_uint64 * 1)(row), (ctypes.c_uint32 * 2)(_PANEL, _PANEL), (ctypes.c_uint32 * 2)(1, 1)
    modes = _NOT_INTERLEAVED, _SWIZZLE_128B, _PROMOTE_128B, _FILL_WITH_ZEROS
    return _ENCODE(entry)(described.ctypes.data, _UINT16, 2, matrix.region.place.address, *layout, *modes), described
