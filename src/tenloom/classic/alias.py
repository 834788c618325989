"""The import hook behind the `tvm`, `topi` and `vta` aliases."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tenloom.base.errors import TenloomError

_HOME = "tenloom.classic."


def _own_name(alias: str) -> str:
    return _HOME + ("tvm." if alias.partition(".")[0] == "topi" else "") + alias


def _is_alias(name: str) -> bool:
    top, dot, _ = name.partition(".")
    if top != "topi":
        return top in ("tvm", "vta")
    # Only programs from before v0.7 mean `tvm.topi`, so any other package of that name comes first.
    return sys.modules[top].__name__ == _own_name(top) if dot else PathFinder.find_spec(top) is None


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not _is_alias(fullname):
            return None
        if _own_name(fullname) not in sys.modules and importlib.util.find_spec(_own_name(fullname)) is None:
            message = f"No module named {fullname!r}: Tenloom lacks it. docs/classic.md lists what there is."
            raise ModuleNotFoundError(message, name=fullname)
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        # One module under two names, so that its classes and state exist once.
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))
        if module.__name__ == "topi":  # Importing `topi.nn.pad` afresh would hide the function of that name.
            inside = [name for name in sys.modules if name.startswith(_own_name("topi."))]
            sys.modules.update({name.removeprefix(f"{_HOME}tvm."): sys.modules[name] for name in inside})


def install() -> None:
    """Put the alias ahead of any installed package of the same name."""
    if "tvm" in sys.modules:
        raise TenloomError("another tvm is already imported. Import tenloom.classic before it.")
    sys.meta_path.insert(0, _Alias())
