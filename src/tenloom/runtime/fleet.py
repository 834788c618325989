"""Builds of a model for several CPUs, with one block of weights: choosing one, and loading only that."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tenloom.base import files
from tenloom.base.errors import FormatError, TargetError
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.module import obstacle
from tenloom.runtime.program import Program, read_builds
from tenloom.target.machine import Machine, arch_of, host, system_of


class Fleet(NamedTuple):
    """The names of the CPUs, and what gives every build with all the weights."""

    cpus: tuple[str, ...]
    builds: Callable[[], Sequence[Program]]


def merit(features: Collection[str]) -> tuple[int, ...]:
    """Return what is greater for better instructions: wider vectors, and then more features."""
    return "avx512f" in features, "avx" in features, len(features)


def best_of(candidates: Sequence[tuple[Artifact | Machine, str]]) -> int:
    """Return the position of the best code that runs here, given with its CPU's name. If none does, the nearest.

    Among equals, that is the one whose name is most like this CPU's, and then the first.
    """
    here = host()

    def preference(position: int) -> tuple[float, ...]:
        code, cpu = candidates[position]
        if obstacle(code):
            return 0, system_of(code.triple) == here.system, arch_of(code.triple) == here.arch, -len(code.features)
        return 1, *merit(code.features), difflib.SequenceMatcher(None, cpu, here.cpu).ratio()

    return max(range(len(candidates)), key=preference)


def chosen(builds: Sequence[Program]) -> tuple[Program, Fleet | None]:
    """Return the build to run here, and its fleet if there are others."""
    if len(builds) == 1:
        return builds[0], None
    best = builds[best_of([(each.entry, each.cpu) for each in builds])]
    return best, Fleet((best.cpu, *(each.cpu for each in builds if each is not best)), lambda: builds)


def _stamp(path: Path) -> tuple[int, ...] | None:
    status = path.stat() if path.exists() else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def loaded(path: Path, *, mapped: bool) -> tuple[Program, Fleet | None]:
    """Read the build of a saved model that runs here. The other builds' weights stay in the file."""
    source, stamp = path.absolute(), _stamp(path)
    program, fleet = chosen(read_builds(path, mapped=mapped))
    if why := obstacle(program.entry):
        raise TargetError(f"{path} cannot run here: {why}. Compile it again for this machine.")
    if fleet is None or mapped:
        return program, fleet

    def read_again() -> Sequence[Program]:
        if _stamp(source) != stamp:
            raise FormatError.here(f"{source} has changed or gone, and only it had the builds for other CPUs")
        return read_builds(source)

    constants = files.sparse_copy(program.constants, program.spans)
    return replace(program, constants=constants), fleet._replace(builds=read_again)
