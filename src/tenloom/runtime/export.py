"""Writes compiled code as an object file, an archive or a shared library."""

import io
import itertools
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tenloom.base.errors import ArgumentError, TenloomError, explain, user_line
from tenloom.base.files import extension, refuse_foreign_source, replacing
from tenloom.runtime import llvm
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.c.host import compiler_command, with_callers
from tenloom.runtime.systems import LIBRARY_SUFFIXES
from tenloom.target.machine import arch_of, host, system_of

_SPARE_METADATA = 1 << 30  # A number that no node of a kernel's IR has.


def object_file(artifact: Artifact) -> bytes:
    """Return an object file that defines the functions and embeds the artifact, for loading back."""
    stored = artifact.to_bytes()
    escaped = "\\" + stored.hex("\\")
    manifest = f'@{artifact.signatures[0].symbol}.artifact = constant [{len(stored)} x i8] c"{escaped}"'
    if system_of(artifact.triple) == "windows":
        exports = ", ".join(f'!"-export:{each.symbol}"' for each in artifact.signatures)
        manifest += f"\n!llvm.linker.options = !{{!{_SPARE_METADATA}}}\n!{_SPARE_METADATA} = !{{{exports}}}"
    return llvm.emit(f"{artifact.source}\n{manifest}\n", artifact.triple, artifact.features)


def _as_c(files: Sequence[str], options: Sequence[str]) -> list[str]:
    """Return a driver's arguments, such that one for C++, as cross compilers often are, still reads `.c` files as C."""
    not_cpp = ".c", ".o", ".a", *LIBRARY_SUFFIXES
    if all(extension(file) in not_cpp for file in (*files, *filter(os.path.isfile, options))):
        options = [option for option in options if not re.fullmatch(r"--?std=\w+\+\+\w+", str(option))]
    named = (("-x", "c", file, "-x", "none") if extension(file) == ".c" else (file,) for file in files)
    return [*itertools.chain.from_iterable(named), *options]


def create_shared(output: Any, objects: Any, options: Sequence[str] | None = None, cc: str | None = None) -> None:
    """Link object files into a shared library with the system's C compiler driver, or with `cc`."""
    driver = compiler_command(cc)
    if shutil.which(driver[0]) is None:
        raise TenloomError(
            f"a shared library needs a linker, and {driver[0]} was not found. Install one, or export a .tar."
        )
    files = [os.path.abspath(path) for path in ([objects] if isinstance(objects, str | os.PathLike) else objects)]
    with replacing(Path(output).absolute()) as scratch:
        command = [*driver, "-shared", "-fPIC", "-o", str(scratch), *_as_c(files, options or ()), "-lm"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            raise TenloomError(f"linking {output} failed:\n{result.stderr}")


def link_library(
    path: Path, files: Sequence[Path], triple: str, link: Callable[..., Any] | None, options: dict[str, Any]
) -> None:
    """Make a shared library with the user's function, or else with `create_shared`."""
    if link is None and (unknown := options.keys() - {"cc", "options"}):
        raise ArgumentError(
            explain(f"export_library has no option {min(unknown)}=", user_line(), "The options are cc= and options=.")
        )
    if link is None and not options.get("cc") and (arch_of(triple), system_of(triple)) != (host().arch, host().system):
        raise TenloomError(f"this code is for {triple}. Pass its linker as cc=, or export a .tar.")
    refuse_foreign_source(path)
    (link or create_shared)(str(path), list(map(str, files)), **options)


def export(artifacts: Sequence[Artifact], path: Path, link: Callable[..., Any] | None, options: dict[str, Any]) -> None:
    """Write a library, in the form that the path's suffix names."""
    objects = {f"kernels{position}.o": object_file(artifact) for position, artifact in enumerate(artifacts)}
    if any(artifact.c for artifact in artifacts):
        if link is None and extension(path) == ".o":
            raise TenloomError(f"{path.name} cannot hold C. Export a .so or a .tar, or use sources.write.")
        objects |= {name: text.encode() for artifact in artifacts for name, text in with_callers(artifact.c).items()}
    if link is None and extension(path) in (".o", ".tar"):
        if options or (extension(path) == ".o" and len(objects) > 1):
            raise TenloomError(f"{path.name} is not linked, so it takes no linker options and one build. Export a .so.")
        with replacing(path) as scratch:
            scratch.write_bytes(objects["kernels0.o"] if extension(path) == ".o" else _archive(objects))
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, code in objects.items():
            Path(folder, name).write_bytes(code)
        link_library(path, [Path(folder, name) for name in objects], artifacts[0].triple, link, options)


def _archive(files: dict[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()
