"""`tvm.ir.diagnostics`: a function that is shown each error of type inference before it is raised."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tenloom.base.errors import ProgramError

__all__ = ["Diagnostic", "DiagnosticContext", "get_renderer", "override_renderer"]


class Diagnostic(NamedTuple):
    """One error."""

    message: str


class DiagnosticContext(NamedTuple):
    """The errors in a module."""

    module: Any
    diagnostics: list[Diagnostic]


Renderer = Callable[[DiagnosticContext], Any]
_renderer: Renderer | None = None


def get_renderer() -> Renderer | None:
    """Return the renderer. By default there is none, since the exception has the whole message."""
    return _renderer


def override_renderer(render_func: Renderer | None) -> None:
    """Set the renderer."""
    global _renderer
    _renderer = render_func


@contextlib.contextmanager
def rendering(module: Any) -> Iterator[None]:
    """Show the renderer any error that is raised inside."""
    try:
        yield
    except ProgramError as error:
        if _renderer is not None:
            _renderer(DiagnosticContext(module, [Diagnostic(str(error))]))
        raise
