"""CPUs and memory on Linux. `runtime/systems/linux.c` asks the same for an exported library."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tenloom.base.system.posix import libc

_ROOT = Path("/")
_AUXILIARY_WORDS = {"AT_HWCAP": 16, "AT_HWCAP2": 26}
_CPUS = "sys/devices/system/cpu"
# With any of these, an OpenMP runtime, such as PyTorch's, may pin the main thread to one core.
_OPENMP_BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""  # Some kernels and containers leave these files out.


def _affinity(thread: int) -> frozenset[int]:
    return frozenset(os.sched_getaffinity(thread))


def _openmp_binds() -> bool:
    return any(os.environ.get(name, "").lower() not in ("", "false") for name in _OPENMP_BINDINGS)


@functools.cache
def _before_openmp(cpus: frozenset[int]) -> frozenset[int]:
    """Undo OpenMP's pinning to the first of its places, which it chose among the CPUs that the process had."""
    import threadpoolctl  # Rarely needed.

    for library in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        openmp, places = library.dynlib, []
        for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
            numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, numbers)
            places.append(frozenset(numbers))
        if places and places[0] == cpus:
            return cpus.union(*places)
    return cpus


def usable_cpus() -> frozenset[int]:
    """Return the numbers of the CPUs that the process may run on."""
    cpus = _affinity(os.getpid())
    return _before_openmp(cpus) if _openmp_binds() else cpus


def worker_cpus() -> frozenset[int] | None:
    """Return the CPUs to give a new thread, or None if it can keep those that it inherits."""
    cpus = usable_cpus()
    return cpus if _openmp_binds() or cpus != _affinity(0) else None


def unpin(process: int = 0) -> None:
    """Give a new process, or else this new thread, the CPUs that workers should have."""
    if cpus := worker_cpus():
        with contextlib.suppress(OSError):  # It may have ended already.
            os.sched_setaffinity(process, cpus)


def _quotas(root: Path) -> Iterator[int]:
    """Yield the whole CPUs that the process's control groups, of version 1 and 2, and their ancestors allow."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A container may see only its own group, at the mount itself.
        for group in (own := PurePosixPath(path.lstrip("/"))), *own.parents:
            with contextlib.suppress(ValueError):  # The quota is "max", or there is no such file.
                quota, period = map(int, " ".join(_text(mount / group / name) for name in names).split())
                if quota > 0 and period > 0:
                    yield max(1, quota // period)


@functools.cache
def cores_among(cpus: frozenset[int], root: Path = _ROOT) -> int:
    """Return how many physical cores some CPUs are on, within the process's quota."""
    cores = {_text(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    return min([len(cores), *_quotas(root)])


def usable_cores() -> int:
    """Return how many physical cores the process can keep busy."""
    return cores_among(usable_cpus())


def data_cache_bytes(level: int) -> int | None:
    """Return the size of the first CPU's data cache at a level, if it is known."""
    for folder in sorted((_ROOT / _CPUS / "cpu0/cache").glob("index*")):
        found, kind, size = (_text(folder / name) for name in ("level", "type", "size"))
        if found == str(level) and kind != "Instruction" and size.endswith("K"):
            return int(size[:-1]) * 1024
    return None


def has_capability(word: str, mask: int, sysctl: str) -> bool:
    """Tell whether the CPU has a feature, given as a `Capability` of `target/capabilities.py`."""
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc))
    return bool(getauxval(_AUXILIARY_WORDS[word]) & mask == mask)


def memory_bytes() -> tuple[int | None, int | None]:
    """Return the bytes of memory that programs can still take, and that the machine has, if they are known."""
    fields = dict(line.split()[:2] for line in _text(_ROOT / "proc/meminfo").splitlines())
    available, total = (int(fields[name]) * 1024 if name in fields else None for name in ("MemAvailable:", "MemTotal:"))
    return available, total


def private_file_mappings() -> list[range]:
    """Return the addresses at which files are known to be mapped copy-on-write."""
    lines = (line.split() for line in _text(_ROOT / "proc/self/maps").split("\n") if line)
    spans = (span.split("-") for span, mode, _, _, inode, *_ in lines if mode.endswith("p") and inode != "0")
    return [range(int(start, 16), int(end, 16)) for start, end in spans]
