"""Where a model was read from, so that it is read again only if that is still the same."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from tenloom.base.errors import FormatError

_Opened = TypeVar("_Opened")


def stamp_of(path: Path) -> Hashable:
    """Return what changes whenever a file is written, replaced or removed."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def is_beside(model: Path, location: str) -> bool:
    """Tell whether a file that a model names lies in its folder or below, and so may be read."""
    folder = model.parent.resolve()
    path = Path(os.path.realpath(folder / location))
    # In a download cache the model and its data are both links, into one other folder.
    return path.is_relative_to(folder) or path.parent == model.resolve().parent


class Origin:
    """A model in memory, or its path. `files` are its own and then those of its weights, with their stamps.

    `relaxes` says that importing it for other sizes may drop an assumption.
    """

    def __init__(
        self,
        model: Any,
        files: Iterable[tuple[Path, Hashable]] = (),
        *,
        relaxes: bool = False,
        digest: Callable[[], Hashable] = tuple,
    ) -> None:
        self._model, self.files, self.relaxes = model, dict(files), relaxes
        self._digest, self._first_digest = digest, digest()

    def is_unchanged(self) -> bool:
        """Tell whether the model is as it was read."""
        return (
            all(stamp_of(path) == stamp for path, stamp in self.files.items()) and self._digest() == self._first_digest
        )

    def reopened(self, opened: Callable[[Any], _Opened]) -> _Opened:
        """Read the model again."""
        if not self.is_unchanged():
            what = f"these inputs need another build, but {next(iter(self.files), 'the model')} has changed or is gone"
            raise FormatError.here(what, "Compile it again. With assumptions=False, one build takes all sizes.")
        return opened(self._model)
