"""The import hook behind the `tvm` and `vta` aliases."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tenloom.base.errors import TenloomError

_HOME = "tenloom.classic."


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in ("tvm", "vta"):
            return None
        if importlib.util.find_spec(_HOME + fullname) is None:
            message = f"No module named {fullname!r}: Tenloom lacks it. docs/classic.md lists what there is."
            raise ModuleNotFoundError(message, name=fullname)
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        # One module under two names, so that its classes and state exist once.
        sys.modules[module.__name__] = importlib.import_module(_HOME + module.__name__)


def install() -> None:
    """Put the alias ahead of any installed package of the same name."""
    if "tvm" in sys.modules:
        raise TenloomError("another tvm is already imported. Import tenloom.classic before it.")
    sys.meta_path.insert(0, _Alias())
