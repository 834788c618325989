"""The native half of the runtime: the one thread pool, the workspace and the call from Python."""

import contextlib
import ctypes
import functools
import string
import struct
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.base import dtypes, system
from tenloom.runtime import cache, callback
from tenloom.runtime.llvm import LinkedCode
from tenloom.runtime.nd import NDArray
from tenloom.runtime.signature import POOL_KEEPS, Parameter, Signature
from tenloom.runtime.systems import system_for
from tenloom.target.machine import MAX_THREADS, Machine, host, thread_count

# What `call.ll` returns.
Launcher = Callable[[tuple[Any, ...]], bool | tuple[int, int, int] | None]

_CONTIGUOUS, _WRITEABLE = 0x1, 0x400  # NumPy's array flags.
_EXPORTS = (
    "prepare_pool",
    "reset_pool",
    "set_threads",
    "prepare_workspace",
    "reset_alarm",
    "connect",
    "connect_openmp",
    "call_method",
    "address_method",
    "reserve",
    "nanoseconds",
    "parallel_for",
    "call",
    "acquire",
    "release",
)
_TAKES_COUNT = ctypes.CFUNCTYPE(None, ctypes.c_int64)

_RESERVES = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
# For each architecture: the instruction that marks a spin loop, and its declaration.
_PAUSES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"),
    "aarch64": ("call void @llvm.aarch64.isb(i32 15)", "declare void @llvm.aarch64.isb(i32)"),
    "arm": ("call void @llvm.arm.hint(i32 1)", "declare void @llvm.arm.hint(i32)"),
    "riscv64": ("fence acquire", ""),  # `pause` is an extension.
}

# The files that need no Python.
STANDALONE = ("pool.ll", "teams.ll", "workspace.ll", "regions.ll")
WITH_PYTHON = (*STANDALONE, "signals.ll", "openmp.ll", "call.ll")

# The most threads that a call made in this context may use.
thread_limit = ContextVar("thread_limit", default=MAX_THREADS)

_starting = threading.Lock()
_masks: list[bytes] = []  # The pool keeps their addresses.


def runtime_source(machine: Machine, files: Sequence[str]) -> str:
    """Return the LLVM IR of some of the runtime's files, with those of a machine's operating system."""
    pause, declaration = _PAUSES[machine.arch]
    own, texts = system_for(machine.triple), [Path(__file__).with_name(name).read_text("utf-8") for name in files]
    filled = string.Template("\n".join([own.source(".ll"), *texts])).substitute(
        own.constants,
        MAX_THREADS=MAX_THREADS,
        POOL_KEEPS=POOL_KEEPS,
        PAUSE=pause,
        SPIN_NANOSECONDS=1_000_000,
        ARENA_BYTES=64 << 20,
        HUGE_PAGE=2 << 20,
        ALARM_MICROSECONDS=200_000,
        INTERRUPTED="call i1 @interrupted()" if "signals.ll" in files else "freeze i1 false",
        OBJECT_HEADER=object.__basicsize__,
    )
    return f'target triple = "{machine.triple}"\n{declaration}\n{filled}'


def _reset_pool(address: int) -> None:
    bits = sum(1 << cpu for cpu in system.worker_cpus() or ())
    _masks.append(mask := bits.to_bytes(-(-bits.bit_length() // 64) * 8, "little"))
    reset = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64)(address)
    reset(thread_count(), mask or None, len(mask))


@functools.cache
def _load() -> dict[str, int]:
    machine = host()
    source = runtime_source(machine, WITH_PYTHON)
    artifact = cache.compiled(source, machine, optimize=False)
    code = LinkedCode(artifact.code, [f"tenloom_{name}" for name in _EXPORTS])
    code.keep_forever()  # Workers run this code until the process ends.
    addresses = dict(zip(_EXPORTS, code.addresses.values(), strict=True))
    ctypes.CFUNCTYPE(None)(addresses["prepare_pool"])()
    _reset_pool(addresses["reset_pool"])
    system.register_at_fork(after_in_child=lambda: _reset_pool(addresses["reset_pool"]))
    reset_alarm = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(addresses["reset_alarm"])
    reset_alarm(threading.main_thread().ident)
    system.register_at_fork(after_in_child=lambda: reset_alarm(threading.get_ident()))
    ctypes.CFUNCTYPE(None)(addresses["prepare_workspace"])()
    connect = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(addresses["connect"])
    connect(id(np.ndarray), id(NDArray), callback.ADDRESS, id(thread_limit))
    return addresses


def address_of(name: str) -> int:
    """Return where one of the runtime's functions is."""
    with _starting:
        return _load()[name]


def reserve(region: np.ndarray[Any, Any], size: int) -> bool:
    """Make the region at the start of some words hold a number of bytes, or free it for -1. Tell whether it does."""
    return bool(_RESERVES(_load()["reserve"])(region.ctypes.data, size, 0))


def set_thread_count(threads: int) -> None:
    """Change how many threads the pool has from now on."""
    _TAKES_COUNT(address_of("set_threads"))(max(1, min(threads, MAX_THREADS)))


def use_openmp_of(library: Path) -> None:
    """From now on, run calls by address on the OpenMP threads of a loaded library, if it has any."""
    with contextlib.suppress(OSError, AttributeError):
        loaded = system.loaded_library(library)
        functions = loaded.GOMP_parallel, loaded.omp_get_max_threads, loaded.omp_get_thread_num
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address_of("connect_openmp"))(*functions)


# Takes the address of a `PyMethodDef`, its `self`, and an object to keep alive.
new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def launcher(code: LinkedCode, symbol: str, parameters: Sequence[Parameter]) -> Launcher:
    """Return the builtin that calls a kernel on a tuple of arrays. It keeps the code loaded."""
    words = [code.addresses[symbol], len(parameters)]
    for parameter in parameters:
        needs = _CONTIGUOUS | (_WRITEABLE if parameter.is_output else 0)
        words += [id(dtypes.to_numpy(parameter.dtype)), dtypes.dlpack_code(parameter.dtype), needs]
    builtin: Launcher = new_builtin(address_of("call_method"), struct.pack(f"{len(words)}Q", *words), code)
    return builtin


def address_launcher(code: LinkedCode, signature: Signature) -> Callable[[bytes], tuple[int, int, int] | None]:
    """Return the builtin that calls a kernel on arguments which are already described."""
    words = struct.pack("2Q", code.addresses[signature.symbol], len(signature.parameters))
    builtin: Callable[[bytes], tuple[int, int, int] | None] = new_builtin(address_of("address_method"), words, code)
    return builtin
