"""`Page`: what `tenloom.view` returns, as one HTML file, in a notebook or in a terminal."""

import base64
import functools
import hashlib
import html
import json
import os
import string
from importlib import resources
from pathlib import Path
from typing import Any

from tenloom.base.files import replacing
from tenloom.base.text import printable
from tenloom.view.content import Content

# In the order that they are joined. Each uses only those before it.
_SCRIPTS = ("base", "state", "listing", "graph", "plots", "units", "history", "roofline", "overview", "tuning", "main")


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _packed(content: Content) -> dict[str, Any]:
    """Return a table of each distinct value once, since a step is mostly the same as the one before.

    A tuple is the number of its list of field names, or null, and then the row of each member.
    """
    table: list[Any] = []
    rows: dict[tuple[type, Any], int] = {}
    shapes: dict[tuple[str, ...], int] = {}

    def row(value: Any) -> int:
        found = rows.get((type(value), value))
        if found is None:
            entry = value
            if isinstance(value, tuple):
                names = getattr(value, "_fields", None)
                entry = [names and shapes.setdefault(names, len(shapes)), *map(row, value)]
            found = rows[type(value), value] = len(table)
            table.append(entry)
        return found

    row(content)
    return {"shapes": list(shapes), "table": table}


class Page:
    """A schedule's steps, a model's kernels or a tuning run. A notebook shows it as the page itself."""

    def __init__(self, content: Content) -> None:
        self._content = content

    @functools.cached_property
    def html(self) -> str:
        """The whole page. It loads nothing from anywhere."""
        script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
        data = json.dumps(_packed(self._content), separators=(",", ":"))
        return string.Template(_asset("page.html")).substitute(
            title=html.escape(printable(self._content.title)),
            style=_asset("page.css"),
            # With no `<` in it, no name can end the element that holds the data.
            data=data.replace("<", "\\u003c"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one file."""
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.html.encode())

    def show(self) -> None:
        """Print each step as a diff, in colour if the output is a terminal."""
        from rich.console import Console
        from rich.text import Text

        from tenloom.view.terminal import lines_of

        Console(soft_wrap=True).print(Text("\n").join(lines_of(self._content)))

    def __repr__(self) -> str:
        return f"<Page of {printable(', '.join([self._content.title, *self._content.facts]))}>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 680px; border: 1px solid #8886; border-radius: 6px"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'
