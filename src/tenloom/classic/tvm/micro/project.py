"""`tvm.micro.project`. A template stands for a board, and a project has a folder of firmware for each function."""

import contextlib
import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, TargetError
from tenloom.classic.tvm.runtime._c_library import STORED_NAME, all_sources, restored, stored
from tenloom.micro import boards
from tenloom.micro.boards.board import words
from tenloom.micro.report import checked_budget, report_of
from tenloom.runtime import Module
from tenloom.runtime.c.sources import Sources

__all__ = [
    "AutoTvmModuleLoader", "GeneratedProject", "TemplateProject", "generate_project", "generate_project_from_mlf",
]  # fmt: skip

Place = str | os.PathLike[str]

_PLATFORMS: dict[str, type[boards.HostBoard | boards.EmulatedBoard]] = {
    "crt": boards.HostBoard,
    "qemu": boards.EmulatedBoard,
}
_BUDGETS = ("memory_size_bytes", "workspace_size_bytes")
_FLAGS = ("compile_definitions", "warning_as_error")
_OPTIONS = (*_BUDGETS, *_FLAGS, "project_type", "verbose")
_OWN_BOARD = "For a board of your own, give a tenloom.micro.boards.CustomBoard as the template. See docs/boards.md."


def get_standalone_crt_dir() -> str:
    """Return the folder of the harness's sources. Generated C needs no runtime."""
    return str(resources.files(boards) / "firmware")


def get_microtvm_template_projects(platform: str) -> str:
    """Return the path that stands for a platform: `crt`, this machine, or `qemu`, the emulated Cortex-M4."""
    if platform not in _PLATFORMS:
        raise TargetError.here(f"there is no platform {platform!r}", f"There are: {', '.join(_PLATFORMS)}.", _OWN_BOARD)
    return os.path.join(get_standalone_crt_dir(), platform)


def _platform_of(template: Place) -> str:
    paths = {Path(get_microtvm_template_projects(name)): name for name in _PLATFORMS}
    paths[Path(get_standalone_crt_dir(), "template", "host")] = "crt"  # Where it was before v0.11.
    if not isinstance(template, str | os.PathLike) or Path(template) not in paths:
        remedy = 'Take one from get_microtvm_template_projects("crt").'
        raise ArgumentError.here(f"{template} is not one of Tenloom's templates", remedy, _OWN_BOARD)
    return paths[Path(template)]


def _board(template: Place | boards.Board, options: Mapping[str, Any]) -> boards.Board:
    for name in [name for name in options if name not in _OPTIONS]:
        raise ArgumentError.here(f"a project has no option {name!r}", f"It has: {', '.join(_OPTIONS)}.")
    if options.get("project_type", "host_driven") != "host_driven":
        remedy = "For firmware that runs by itself, take the C from export_model_library_format."
        raise ArgumentError.here(f"the project_type is {options['project_type']!r}, and must be host_driven", remedy)
    flags = words("compile_definitions", options.get("compile_definitions") or ())
    flags += ["-Wall", "-Werror"] if options.get("warning_as_error") else []
    if not isinstance(template, boards.Board):
        return _PLATFORMS[_platform_of(template)](flags=flags)
    if flags:
        raise ArgumentError.here(f"{' and '.join(_FLAGS)} do not reach a Board", "Give it the flags itself.")
    return template


class Transport(contextlib.AbstractContextManager["Transport"]):
    """What a `Session` takes. It connects to the firmware of one function at a time, flashing it if need be."""

    def __init__(self, project: "GeneratedProject") -> None:
        self.module, self._project = project._module, project
        self._session: boards.Session | None = None
        self._is_open = False

    def __enter__(self) -> "Transport":
        project = self._project
        if project._flashed is None:
            raise boards.BoardError.here("the project is not on its board", "Call build() and then flash().")
        self._is_open = True
        self.session_for(project._flashed)
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_open = False
        if self._session is not None:
            self._session.close()
        self._session = None

    def session_for(self, sources: Sources) -> boards.Session:
        """Return the connection to one function's firmware."""
        if not self._is_open:
            raise boards.BoardError.here("this session is not open", "Use it inside its `with` block.")
        project, board = self._project, self._project._board
        if self._session is None or self._session.sources is not sources:
            if self._session is not None:
                self._session.close()
            if project._flashed is not sources:
                project._flash(sources)
            self._session = board._session(sources, project._folder(sources))
        return self._session


class GeneratedProject:
    """A module's firmware in a folder: `build`, `flash`, and then give `transport()` to a `Session`."""

    def __init__(self, module: Module, board: boards.Board, folder: Place, options: Mapping[str, Any]) -> None:
        self._module, self._board, self._root, self.options = module, board, Path(folder).absolute(), dict(options)
        self._sources = all_sources(module)
        self._is_built = False
        self._flashed: Sources | None = None
        for each in self._sources:
            for budget in filter(None, map(options.get, _BUDGETS)):
                report_of(each).require(checked_budget("ram", budget), None)

    @classmethod
    def from_directory(cls, project_dir: Place, options: Mapping[str, Any] | None = None) -> "GeneratedProject":
        """Open a project that was generated from `crt` or `qemu`. What was built there is built again."""
        root = Path(project_dir)
        marks = {"crt": "host.c", "qemu": "mps2.c"}
        platforms = [name for name, mark in marks.items() if any(root.glob(f"*/{mark}"))]
        if not platforms or not (root / STORED_NAME).is_file():
            raise ArgumentError.here(f"{root} is not a project that was generated from crt or qemu")
        board = _board(get_microtvm_template_projects(platforms[0]), options or {})
        return cls(restored(root / STORED_NAME), board, root, options or {})

    def _folder(self, sources: Sources) -> Path:
        return self._root / sources.name

    def _say(self, doing: str, sources: Sources) -> None:
        if self.options.get("verbose"):
            print(f"{doing} {self._folder(sources)} for {self._board.name}")

    def _write(self) -> None:
        if self._root.is_file() or (self._root.is_dir() and any(self._root.iterdir())):
            raise ArgumentError.here(f"{self._root} exists already", "Name a new folder, or an empty one.")
        for each in self._sources:
            self._folder(each).mkdir(parents=True)
            self._board._write(each, self._folder(each))
        (self._root / STORED_NAME).write_bytes(stored(self._module))

    def build(self) -> None:
        """Compile the firmware."""
        self._board._require()
        for each in self._sources:
            self._say("Building", each)
            self._board._build(self._folder(each), each)
        self._is_built = True

    def _flash(self, sources: Sources) -> None:
        self._say("Flashing", sources)
        self._flashed = None
        self._board._flash(self._folder(sources))
        self._flashed = sources

    def flash(self) -> None:
        """Put the firmware on the board, after building it if that has not been done."""
        if not self._is_built:
            self.build()
        self._flash(self._sources[0])

    def transport(self) -> Transport:
        """Return what a `Session` connects through."""
        return Transport(self)


class TemplateProject:
    """A platform, or a board."""

    def __init__(self, template: Place | boards.Board) -> None:
        self._template = template

    @classmethod
    def from_directory(cls, template_project_dir: Place | boards.Board) -> "TemplateProject":
        """Return the template that a path stands for."""
        _board(template_project_dir, {})
        return cls(template_project_dir)

    def generate_project(self, module: Any, project_dir: Place, options: Any = None) -> GeneratedProject:
        """Write a project for a module."""
        return generate_project(self._template, module, project_dir, options)

    def generate_project_from_mlf(self, archive: Place, project_dir: Place, options: Any = None) -> GeneratedProject:
        """Write a project for the module in an archive."""
        return generate_project_from_mlf(self._template, project_dir, archive, options)


def generate_project(
    template_project_dir: Place | boards.Board,
    module: Any,
    generated_project_dir: Place,
    options: Mapping[str, Any] | None = None,
) -> GeneratedProject:
    """Write the firmware of a model or of kernels, built for a `c` target, into a new folder."""
    options = options or {}
    project = GeneratedProject(module, _board(template_project_dir, options), generated_project_dir, options)
    project._write()
    return project


def generate_project_from_mlf(
    template_project_dir: Place | boards.Board, project_dir: Place, mlf_path: Place, options: Any = None
) -> GeneratedProject:
    """Write a project for what `export_model_library_format` wrote."""
    return generate_project(template_project_dir, restored(Path(mlf_path)), project_dir, options)


class AutoTvmModuleLoader:
    """Has an AutoTVM runner measure on a template's board."""

    def __init__(self, template_project_dir: Place | boards.Board, project_options: Any = None) -> None:
        options = dict(project_options or {})
        for name in [name for name in (*_BUDGETS, "verbose") if options.get(name)]:
            raise ArgumentError.here(f"{name} applies to a project, and the tuner keeps none", "Leave it out.")
        self.board = _board(template_project_dir, options)
