"""Keeps whole compiled models in the compile cache, so that a file which was compiled before is not even parsed."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tenloom.base.errors import FormatError, user_line
from tenloom.base.extensions import is_extended
from tenloom.frontend.origins import Origin, is_beside, stamp_of
from tenloom.model.kernels import settings_key
from tenloom.runtime import cache
from tenloom.runtime.model import Model
from tenloom.runtime.program import Program, read_program
from tenloom.target.target import Target

# Stands, in the stored messages of faults, for the line that compiles the model.
_CALLER = "<caller>"


def _is_plain(value: Any) -> bool:
    """Tell whether a value's `repr` says all that there is to know of it."""
    if isinstance(value, Mapping):
        return type(value) is dict and all(map(_is_plain, value.items()))
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in (int, str, type(None))


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def key_of_content(digest: Callable[[], str], choices: Any, target: Target) -> str | None:
    """Return all that the code of a model with some digest depends on, or None if that cannot be told."""
    if target.kind.name != "llvm" or is_extended():
        return None
    settings = settings_key(target.machine)
    return None if settings is None or not _is_plain(choices) else repr((settings, choices, digest()))


def key_of(source: Any, choices: Any, target: Target) -> str | None:
    """Return the key of a model's file, which leaves out its external data."""
    if not isinstance(source, str | os.PathLike) or not (path := Path(source)).is_file():
        return None
    return key_of_content(lambda: f"{path.suffix} {_digest(path)}", choices, target)


def _naming(program: Program, old: str, line: str) -> Program:
    return replace(program, kernels=tuple(each.with_lines({old: line}) for each in program.kernels))


class _RecalledModel(Model):
    """The cache holds no schedules, so this is compiled again if it is to be shown."""

    compile_again: Callable[[], Model]

    def _with_schedules(self) -> Model:
        return self.compile_again()


def recall(key: str, path: Path, compile_again: Callable[[], Model]) -> tuple[Model, Origin] | None:
    """Return the model that is stored under a key, if its external data is still the same, and where it came from.

    A missing or damaged entry is simply not there.
    """
    with contextlib.suppress(OSError, FormatError):
        program = read_program(cache.model_path(key))
        notes = dict(program.notes)
        others, relaxes = notes.pop("origin")
        origin = Origin(
            path, [(each, stamp_of(each)) for each in (path, *(path.parent / name for name in others))], relaxes=relaxes
        )
        if all(is_beside(path, name) and _digest(path.parent / name) == digest for name, digest in others.items()):
            model = _RecalledModel(replace(_naming(program, _CALLER, user_line()), notes=notes))
            model.compile_again = compile_again
            return model, origin
    return None


def remember(key: str, model: Model, origin: Origin) -> None:
    """Store a model under a key, unless its files have changed since they were read."""
    program, (path, *others) = _naming(model._program, user_line(), _CALLER), origin.files
    with contextlib.suppress(OSError):
        digests = {os.path.relpath(each, path.parent): _digest(each) for each in others}
        if origin.is_unchanged() and program.constants.size < cache.room_for_models():
            cache.store(
                cache.model_path(key),
                replace(program, notes={**program.notes, "origin": [digests, origin.relaxes]}).write,
            )


def recalled_or_built(key: str | None, build: Callable[[], Model]) -> Model:
    """Return the model that is stored under a key which says all about it, or else build it and store it."""
    with contextlib.suppress(OSError, FormatError):
        if key:
            recalled = _RecalledModel(_naming(read_program(cache.model_path(key)), _CALLER, user_line()))
            recalled.compile_again = build
            return recalled
    model = build()
    with contextlib.suppress(OSError):
        if key and model._program.constants.size < cache.room_for_models():
            cache.store(cache.model_path(key), _naming(model._program, user_line(), _CALLER).write)
    return model
