"""`tvm.contrib.cc`."""

import os
import shutil
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.runtime.export import create_shared

__all__ = ["create_shared", "cross_compiler", "get_cc"]


def get_cc() -> str | None:
    """Return the compiler that `CXX` or `CC` names, or else the first that is installed."""
    installed = filter(None, map(shutil.which, ("g++", "gcc", "clang++", "clang", "c++", "cc")))
    return os.environ.get("CXX") or os.environ.get("CC") or next(installed, None)


def cross_compiler(compile_func: str | Callable[..., Any], options: Sequence[str] | None = None) -> Callable[..., Any]:
    """Return an `fcompile` for `export_library` that links with a named program or a function, and these flags."""
    flags = list(options or ())

    def link(output: Any, objects: Any, options: Sequence[str] | None = None) -> None:
        if isinstance(compile_func, str):
            create_shared(output, objects, [*flags, *(options or ())], cc=compile_func)
        else:
            compile_func(output, objects, options=[*flags, *(options or ())])

    return link
