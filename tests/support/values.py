"""Arrays that find faults: edge values, poisoned outputs, and memory that traps a stray access."""

import ctypes
import mmap
import sys

import ml_dtypes
import numpy as np

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def edge_values(dtype):
    """The values at which arithmetic on a dtype, or a cast from it, tends to go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, 2049, 65519, 65520, 2**24 + 1, 2**31, 2**53 + 1]
        values = {info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max, *sizes, *(-size for size in sizes)}
        return np.array(sorted(value for value in values if info.min <= value <= info.max), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 127.9, 255.5, 300, 65519.9, 65520, 2**31, 2**32, 2**63, 2**64, np.inf]
    sizes += [info.smallest_subnormal, info.smallest_normal, info.max, 1 + float(info.eps), 1 + 2**-11 + 2**-40]
    with np.errstate(over="ignore"):
        return np.array([np.nan, *(sign * float(size) for size in sizes for sign in (1, -1))]).astype(dtype)


def every_pair(values):
    """Two arrays that hold each pair of values."""
    return np.repeat(values, len(values)), np.tile(values, len(values))


def poisoned(shape, dtype="float32"):
    """An output filled with what no test computes."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xA5
    return array


def _forbid(address, size):
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(address, size, 1, ctypes.byref(ctypes.c_ulong()))  # PAGE_NOACCESS
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def fenced(array, *, at_start=False):
    """A copy that ends, or starts, right beside a page that cannot be touched."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        _forbid(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page))
    start = page if at_start else page + room - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def assert_identical(actual, expected, what="", inputs=()):
    """Same dtype and same bits, but for the sign and payload of a NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), (
        f"{what} of {[each[wrong][:4] for each in inputs]} is {actual[wrong][:4]}, not {expected[wrong][:4]}"
    )
