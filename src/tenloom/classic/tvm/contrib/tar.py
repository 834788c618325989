"""`tvm.contrib.tar`."""

import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from tenloom.base.errors import ArgumentError
from tenloom.classic.tvm.runtime._models import write_archive

__all__ = ["tar", "untar"]


def tar(output: str | os.PathLike[str], files: Sequence[str | os.PathLike[str]]) -> None:
    """Write some files into an archive, under their base names. It is also an `fcompile` for `export_library`."""
    members = {Path(each).name: Path(each).read_bytes() for each in files}
    if len(members) < len(files):
        raise ArgumentError.here("two of the files have the same name")
    write_archive(Path(output), members)


def untar(tar_file: str | os.PathLike[str], directory: str | os.PathLike[str]) -> None:
    """Unpack an archive. No member may lie outside the directory."""
    with tarfile.open(tar_file) as archive:
        archive.extractall(directory, filter="data")


vars(tar)["output_format"] = "tar"
