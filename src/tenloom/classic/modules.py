"""Classic TVM's further members of modules and arrays: imports, options of timing, and views."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError
from tenloom.classic import absent
from tenloom.runtime import Device, Module, NDArray, cpu, timing
from tenloom.runtime.device import require
from tenloom.runtime.nd import DeviceArray
from tenloom.runtime.registry import get_global_func

_FLUSH = "cache_flush_cpu_non_first_arg"
_BEYOND_CACHES = 1 << 27
_own_export, _own_imports = Module.export_library, vars(Module)["imported_modules"].fget


class SavedKernels(NamedTuple):
    """A file of GPU kernels, which classic programs load apart from the module that launches them."""

    format: str
    content: bytes


def _with_imports(module: Module) -> Iterator[Module]:
    yield module
    for each in vars(module).get("_imports", ()):
        yield from _with_imports(each)


def import_module(module: Module, other: Any) -> None:
    """Make another module of kernels part of this one. Saved GPU kernels must be those that it holds already."""
    if type(module) is Module and type(other) is Module:
        if module in _with_imports(other):
            raise ArgumentError.here("a module cannot import one that imports it")
        vars(module).setdefault("_imports", []).append(other)
        return
    if not isinstance(other, SavedKernels):
        what = f"a {type(module).__name__} cannot import a {type(other).__name__}"
        raise ArgumentError.here(what, "Only modules from tvm.build can be joined.")
    if not any(other.format in x._formats and x._stored(other.format) == other.content for x in _own_imports(module)):
        raise ArgumentError("a module holds its own GPU kernels, and no others can be imported. Build it again.")


def imported_modules(module: Module) -> list[Any]:
    """Return the GPU kernels that a module launches, and then the modules that it imported."""
    return [*_own_imports(module), *vars(module).get("_imports", ())]


def implements_function(module: Module, name: str, query_imports: bool = False) -> bool:
    """Tell whether `get_function` finds a function."""
    return any(name in each._functions for each in (_with_imports(module) if query_imports else [module]))


def get_function(module: Module, name: str, query_imports: bool = False) -> Any:
    """Return a function of a module, or with `query_imports` also of one that it imported."""
    return next((x for x in _with_imports(module) if query_imports and name in x._functions), module)[name]


def export_library(module: Module, *args: Any, **options: Any) -> None:
    """Write one library of a module and of those that it imported."""
    parts = list(dict.fromkeys(_with_imports(module)))
    names = [name for each in parts for name in each._functions]
    if len(set(names)) < len(names):
        raise ArgumentError.here(f"the functions {names} cannot be in one library", "Build each with its own name=.")
    _own_export(Module([artifact for each in parts for artifact in each._artifacts]), *args, **options)


def _preparation(name: str) -> Callable[..., Any]:
    if name != _FLUSH:
        return get_global_func(name) if name else lambda *args: None
    ballast = np.ones(_BEYOND_CACHES // 8)
    return lambda *args: ballast.sum()


def before_repeat(cooldown_interval_ms: float, repeats_to_cooldown: int, f_preproc: str = "") -> Callable[..., None]:
    """Return what rests after every few repeats, and then calls the registered function `f_preproc`."""
    if not (0 <= cooldown_interval_ms < math.inf and repeats_to_cooldown >= 1):
        raise ArgumentError.here(f"cannot rest for {cooldown_interval_ms} ms after every {repeats_to_cooldown} repeats")
    prepare = _preparation(f_preproc)

    def before(done: int, args: Sequence[Any]) -> None:
        if cooldown_interval_ms and done and done % repeats_to_cooldown == 0:
            time.sleep(cooldown_interval_ms / 1e3)
        prepare(*args)

    return before


def time_evaluator(
    module: Module,
    func_name: str,
    dev: Device | None = None,
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float = 0,
    *,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    f_preproc: str = "",
    limit_zero_time_iterations: int = 100,
    cache_flush_bytes: int = 0,
) -> Callable[..., timing.BenchmarkResult]:
    """Return a function that takes a kernel's arguments, and gives `repeat` means of `number` runs.

    The clock sees every run, so there are no repeats of a zero time for `limit_zero_time_iterations` to bound.
    """
    absent.options("runtime.time_evaluator", cache_flush_bytes=cache_flush_bytes)
    require(dev or cpu())
    before = before_repeat(cooldown_interval_ms, repeats_to_cooldown, f_preproc)
    return timing.evaluator(get_function(module, func_name, True), number, repeat, min_repeat_ms, before)


def assign(array: NDArray, where: Any, value: Any) -> None:
    """Carry out `array[:] = value`."""
    if not isinstance(where, slice) or where != slice(None):
        raise ArgumentError.here("only the whole of an array can be assigned", "Write array[:] = value.")
    array.copyfrom(value)


def create_view(array: NDArray, shape: Sequence[int], dtype: Any = None, relative_byte_offset: int = 0) -> NDArray:
    """Return an array over some of another's bytes."""
    sizes, dtype = tuple(map(int, shape)), dtypes.canonical(dtype or array.dtype)
    start, element = int(relative_byte_offset), dtypes.size_of(dtype)
    stop, held = start + math.prod(sizes) * element, math.prod(array.shape) * dtypes.size_of(array.dtype)
    if min(start, *sizes, 0) < 0 or stop > held:
        raise ArgumentError.here(f"{dtype}{list(sizes)} from byte {start} on does not lie in an array of {held} bytes")
    if isinstance(array, DeviceArray):
        return array.view_at(start, sizes, dtype)
    if not np.asarray(array).flags.c_contiguous:
        raise ArgumentError.here("only a dense array in row-major order has views", "Copy it with nd.array.")
    data = np.asarray(array).reshape(-1).view(np.uint8)[start:stop]
    return NDArray(data.view(dtypes.to_numpy(dtype)).reshape(sizes), array.device)
