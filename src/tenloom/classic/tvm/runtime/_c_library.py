"""A model in C as a classic library. Its executors run on a board: by default, this machine."""

import functools
import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, FormatError
from tenloom.base.files import extension
from tenloom.classic.tvm.runtime._models import Executor, Library, checked_notes, write_archive
from tenloom.micro.boards import HostBoard, Run
from tenloom.micro.boards.model import BoardFunction, BoardModel
from tenloom.runtime import Module
from tenloom.runtime.artifact import Artifact, find_artifacts
from tenloom.runtime.c.sources import Sources
from tenloom.runtime.export import link_library
from tenloom.runtime.model import Array
from tenloom.target import embedded
from tenloom.target.machine import host

# In an archive or a project, the file from which `restored` makes the module again.
STORED_NAME = "module.tenloom"
# On this machine a model may take as long as it needs, as one in LLVM may.
_A_DAY = 86400

Running = Callable[[Sequence[Array]], Run]


def _on_this_machine(sources: Sources) -> Running:
    session = functools.cache(lambda: HostBoard(timeout=_A_DAY).open(sources))

    def run(arrays: Sequence[Array]) -> Run:
        try:
            return session().run(arrays)
        except BaseException:
            session.cache_clear()  # It may have ended.
            raise

    return run


class CLibrary(Library):
    """`notes` are as for any library. `running` runs the model on inputs in order."""

    def __init__(
        self, sources: Sources, name: str, notes: Mapping[str, Any] | None = None, running: Running | None = None
    ) -> None:
        self._sources = sources
        if notes is not None:
            self.notes = checked_notes(notes)
        self._running = running or _on_this_machine(sources)
        super().__init__(BoardModel(sources, self._running), name)

    def create(self, *devices: Any) -> Executor:
        """Return an executor, whose `run` is timed by the board's counter."""
        executor = super().create(*devices)
        model = executor.model = BoardModel(self._sources, self._running)

        def run() -> Run:
            executor.run()
            return model.latest_run

        executor._functions["run"] = BoardFunction(run)
        return executor

    @property
    def _artifacts(self) -> Sequence[Artifact]:  # type: ignore[override]
        # There is no object code, so the notes take its place.
        return [Artifact(json.dumps(self.notes).encode(), embedded.TRIPLE, (), "", c=(self._sources,))]

    @property
    def imported_modules(self) -> list[Any]:
        """The module that holds the C, which classic programs look for here."""
        return [self]

    def export_library(
        self, file_name: str | os.PathLike[str], fcompile: Callable[..., Any] | None = None, **options: Any
    ) -> None:
        """Write a `.tar` of the sources, or compile them to a `.so`. `load_module` reads either, and needs `cc`."""
        path, sources = Path(file_name), self._sources
        if extension(path) == ".tar" and fcompile is None:
            if options:
                raise ArgumentError.here(f"{path.name} is not linked, so it takes no {min(options)}=", "Export a .so.")
            write_archive(path, {**sources.files, STORED_NAME: stored(self)})
            return
        with tempfile.TemporaryDirectory() as folder:
            files = [each for each in sources.write(folder) if each.suffix == ".c"]
            files.append(Path(folder, "stored-module.c"))
            files[-1].write_text(
                f"const unsigned char {sources.name}_module[] = {{{','.join(map(str, stored(self)))}}};\n"
            )
            link_library(path, files, host().triple, fcompile, options)


def all_sources(module: Any) -> list[Sources]:
    """Return the C of a model, or of each function of a module."""
    found = [each for artifact in module._artifacts for each in artifact.c] if isinstance(module, Module) else []
    if not found:
        remedy = 'Build it for a C target, such as tvm.target.target.micro("host").'
        raise ArgumentError.here(f"{module!r:.80} has no C", remedy)
    return found


def stored(module: Module) -> bytes:
    """Return a model in C, or a module of kernels, as bytes that can lie anywhere in a file."""
    return b"".join(artifact.to_bytes() for artifact in module._artifacts)


def restored(path: Path) -> Module:
    """Return the module that a file holds."""
    artifacts = list(find_artifacts(path.read_bytes(), str(path)))
    if not artifacts:
        raise FormatError.here(f"{path} holds no module from Tenloom", "Export it again.")
    if artifacts[0].triple != embedded.TRIPLE:
        return Module(artifacts)
    notes = json.loads(artifacts[0].code)
    return CLibrary(artifacts[0].c[0], notes["name"], notes)
