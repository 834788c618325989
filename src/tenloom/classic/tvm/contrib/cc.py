"""`tvm.contrib.cc`."""

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.runtime.export import create_shared

__all__ = ["create_shared", "cross_compiler"]


def cross_compiler(compile_func: str | Callable[..., Any], options: Sequence[str] | None = None) -> Callable[..., Any]:
    """Return an `fcompile` for `export_library` that links with a named program or a function, and these flags."""
    flags = list(options or ())

    def link(output: Any, objects: Any, options: Sequence[str] | None = None) -> None:
        if isinstance(compile_func, str):
            create_shared(output, objects, [*flags, *(options or ())], cc=compile_func)
        else:
            compile_func(output, objects, options=[*flags, *(options or ())])

    return link
