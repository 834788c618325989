"""CPUs and memory on macOS. `linux.py` says what each function must do, and `runtime/systems/macos.c` asks the same."""

import ctypes

from tenloom.base.system.posix import libc

# The performance cores of Apple silicon. An efficiency core would hold up every parallel loop.
_FASTEST = "hw.perflevel0"


def _sysctl(name: str) -> int:
    """Return a number of 32 or 64 bits, or 0 if there is none by that name."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    failed = libc.sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return 0 if failed else value.value


def usable_cores() -> int:
    return _sysctl(f"{_FASTEST}.physicalcpu") or _sysctl("hw.physicalcpu") or 1


def worker_cpus() -> frozenset[int] | None:
    """Threads cannot be bound to CPUs here."""
    return None


def unpin(process: int = 0) -> None:
    """See `worker_cpus`."""


def data_cache_bytes(level: int) -> int | None:
    name = "l1dcachesize" if level == 1 else f"l{level}cachesize"
    sharing = _sysctl(f"{_FASTEST}.cpusperl{level}") or 1  # A cluster of cores has one level-2 cache.
    return _sysctl(f"{_FASTEST}.{name}") // sharing or _sysctl(f"hw.{name}") or None


def has_capability(word: str, mask: int, sysctl: str) -> bool:
    return bool(_sysctl(sysctl))


def memory_bytes() -> tuple[int | None, int | None]:
    import psutil

    return psutil.virtual_memory().available, psutil.virtual_memory().total


def private_file_mappings() -> list[range]:
    return []
