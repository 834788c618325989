"""Keeps whole compiled models in the compile cache, so that a file which was compiled before is not even parsed."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tenloom.base.errors import FormatError
from tenloom.base.extensions import is_extended
from tenloom.relay.kernels import settings_key
from tenloom.runtime import cache
from tenloom.runtime.model import Model
from tenloom.runtime.program import read_program
from tenloom.target.target import Target

# A larger model would push everything else out of the cache.
_LARGEST_FILE_BYTES = cache.MAX_CACHE_BYTES // 2


def _is_plain(value: Any) -> bool:
    """Tell whether a value's `repr` says all that there is to know of it."""
    if isinstance(value, Mapping):
        return type(value) is dict and all(map(_is_plain, value.items()))
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in (int, str, type(None))


def key_of(source: Any, shapes: Any, target: Target) -> str | None:
    """Return all that a model's code depends on, or None if that cannot be told from its file and the settings."""
    if not isinstance(source, str | os.PathLike) or target.kind.name != "llvm" or is_extended():
        return None
    path, settings = Path(source), settings_key(target.machine)
    if settings is None or not _is_plain(shapes) or not path.is_file() or path.stat().st_size > _LARGEST_FILE_BYTES:
        return None
    with path.open("rb") as stream:
        return repr((settings, shapes, path.suffix, hashlib.file_digest(stream, "sha256").hexdigest()))


class _RecalledModel(Model):
    """The cache holds no schedules, so this is compiled again if it is to be shown."""

    compile_again: Callable[[], Model]

    def _with_schedules(self) -> Model:
        return self.compile_again()


def recall(key: str, compile_again: Callable[[], Model]) -> Model | None:
    """Return the model that is stored under a key. A missing or damaged entry is simply not there."""
    with contextlib.suppress(OSError, FormatError):
        model = _RecalledModel(read_program(cache.model_path(key)))
        model.compile_again = compile_again
        return model
    return None


def remember(key: str, model: Model) -> None:
    """Store a model under a key."""
    cache.store(cache.model_path(key), model._program.write)
