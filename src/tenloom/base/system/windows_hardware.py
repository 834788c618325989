"""CPUs and memory on Windows. `linux.py` says what each function must do."""

import ctypes
import functools
import struct

from tenloom.base.system.windows import call, region_at

# A SYSTEM_LOGICAL_PROCESSOR_INFORMATION: its CPUs' mask and its relation, and a cache's level, bytes and type.
_RELATION = struct.Struct("<QI4xB3xII4x")
_CORE, _CACHE = 0, 2
_INSTRUCTION_CACHE = 1
_MAPPED, _COPY_ON_WRITE = 0x40000, 0x08


@functools.cache
def _relations() -> list[tuple[int, ...]]:
    """These describe one processor group, of up to 64 CPUs. Before Windows 11, a process's threads stay in it."""
    size = ctypes.c_ulong()
    call("GetLogicalProcessorInformation", None, ctypes.byref(size), checked=False)
    call("GetLogicalProcessorInformation", table := ctypes.create_string_buffer(size.value), ctypes.byref(size))
    return list(_RELATION.iter_unpack(table.raw))


def usable_cores() -> int:
    own, every = ctypes.c_size_t(), ctypes.c_size_t()
    call("GetProcessAffinityMask", ctypes.c_void_p(-1), ctypes.byref(own), ctypes.byref(every))
    usable = own.value or -1  # It is zero once the process has threads in several groups.
    return max(1, sum(relation == _CORE and mask & usable != 0 for mask, relation, *_ in _relations()))


def worker_cpus() -> frozenset[int] | None:
    """A new thread gets the process's CPUs, and not those of the thread that starts it."""
    return None


def unpin(process: int = 0) -> None:
    """See `worker_cpus`."""


def data_cache_bytes(level: int) -> int | None:
    for mask, relation, found, size, kind in _relations():
        if mask & 1 and (relation, found) == (_CACHE, level) and kind != _INSTRUCTION_CACHE:
            return size
    return None


def has_capability(word: str, mask: int, sysctl: str) -> bool:
    """Only x86-64 is supported here, and LLVM finds its features."""
    return False


def memory_bytes() -> tuple[int | None, int | None]:
    import psutil

    return psutil.virtual_memory().available, psutil.virtual_memory().total


def private_file_mappings() -> list[range]:
    found, address = [], 0
    while region := region_at(address):
        address = region.start + region.size
        if (region.kind, region.first_protection) == (_MAPPED, _COPY_ON_WRITE):
            found.append(range(region.start, address))
    return found
