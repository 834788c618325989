"""`tvm.contrib.pickle_memoize`. Despite the name, results are kept as `.npz` files, and nothing is unpickled."""

import atexit
import contextlib
import copy
import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tenloom.base.files import read_arrays, replacing
from tenloom.ir.expr import FloatImm, IntImm
from tenloom.runtime.cache import cache_folder

__all__ = ["memoize"]

FORMAT_VERSION = 1
MAX_STORED_BYTES = 1 << 30

_PLAIN = (bool, int, float, str, type(None))


class _Opaque(Exception):
    """A value cannot be stored, or told from another by its content."""


def _described(value: Any, seen: set[int]) -> Any:
    """Return plain data that differs whenever the value does."""
    if isinstance(value, (*_PLAIN, bytes, complex, frozenset, range, slice, type(...), IntImm, FloatImm, np.dtype)):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, [_described(item, seen) for item in items]
    if isinstance(value, ModuleType | type | np.ufunc):
        return value.__name__
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _described(value.co_consts, seen)
    if not isinstance(value, FunctionType):
        raise _Opaque
    if id(value) in seen:
        return value.__name__
    seen.add(id(value))
    try:
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:
        raise _Opaque from None
    names = _names(value.__code__)
    used = [value.__globals__[name] for name in names if name in value.__globals__]
    # A module or a class goes by its name, but its settings, as in `config.SIZE`, can change.
    owners = [vars(each) for each in (*enclosed, *used) if isinstance(each, ModuleType | type)]
    members = [owner[name] for owner in owners for name in names if name in owner]
    settings = [each for each in members if not (callable(each) or isinstance(each, ModuleType))]
    return _described([value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used, settings], seen)


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *[name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]]


def _outline(value: Any, arrays: list[Any]) -> Any:
    """Return a result as JSON, with its arrays moved to a list."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        arrays.append(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if type(value) in (list, tuple, dict):
        return {type(value).__name__: [_outline(x, arrays) for x in (value.items() if type(value) is dict else value)]}
    if type(value) not in _PLAIN:
        raise _Opaque
    return value


def _restored(outline: Any, arrays: Any) -> Any:
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind in ("array", "scalar"):
        return arrays[f"arr_{content}"] if kind == "array" else arrays[f"arr_{content}"][()]
    return {"list": list, "tuple": tuple, "dict": dict}[kind](_restored(item, arrays) for item in content)


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        stored = read_arrays(file, path)
    header = json.loads(str(stored["outline"]))
    if header["version"] != FORMAT_VERSION:
        raise ValueError(f"{path} is of another version")
    return _restored(header["result"], stored)


def _save(path: Path, result: Any) -> None:
    arrays: list[Any] = []
    with contextlib.suppress(_Opaque, OSError):  # The result is then computed again next time.
        outline = json.dumps({"version": FORMAT_VERSION, "result": _outline(result, arrays)})
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, *arrays, outline=outline)
        room = MAX_STORED_BYTES
        for entry in sorted(path.parent.glob("[!.]*.npz"), key=lambda each: -each.stat().st_mtime):
            room -= entry.stat().st_size
            if room < 0:
                entry.unlink()


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Keep a function's results in the cache folder, by its code, its arguments and the values that it can see.

    A function that uses or returns anything but arrays, numbers, text and collections of them simply runs each time.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        unsaved: dict[Path, Any] = {}

        @functools.wraps(function)
        def remembered(*args: Any, **keywords: Any) -> Any:
            try:
                recipe = key, _described([function, args, keywords], set())
            except (_Opaque, RecursionError):
                return function(*args, **keywords)
            path = cache_folder() / "memoized" / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()}.npz"
            if path in unsaved:
                return copy.deepcopy(unsaved[path])
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                return _load(path)
            result = function(*args, **keywords)
            if save_at_exit:
                unsaved[path] = copy.deepcopy(result)
                atexit.register(_save, path, unsaved[path])
            else:
                _save(path, result)
            return result

        return remembered

    return decorate
