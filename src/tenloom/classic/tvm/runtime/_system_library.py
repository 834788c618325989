"""The system library: the functions of this process that were built with `system-lib`, which need no loading."""

from typing import Any, TypeVar

from tenloom.base.errors import ArgumentError
from tenloom.target import Target

Built = TypeVar("Built")
_modules: list[Any] = []


def registered(module: Built, target: Target, runtime: Any) -> Built:
    """Return a new module, after adding it to the system library if its target or its runtime asks for that."""
    is_asked = "system-lib" in target.attrs or getattr(runtime, "_attrs", {}).get("system-lib")
    if is_asked and target.kind.name != "c" and str(runtime) != "crt":  # Plain C is linked statically, elsewhere.
        names = vars(module)["_functions"].keys()
        _modules[:] = [module, *(each for each in _modules if not each._functions.keys() <= names)]
    return module


class SystemLibrary:
    """Finds a function in the latest module that has one of its name, with a prefix if one is given."""

    def __init__(self, symbol_prefix: str = "") -> None:
        self._prefix = symbol_prefix

    @property
    def imported_modules(self) -> list[Any]:
        """The modules, the latest first."""
        return list(_modules)

    def implements_function(self, name: str) -> bool:
        """Tell whether there is a function of a name."""
        return any(self._prefix + name in module._functions for module in _modules)

    def __getitem__(self, name: str) -> Any:
        if not self.implements_function(name):
            remedy = "It has what this process built with system-lib. Load a file with load_module."
            raise ArgumentError.here(f"the system library has no function {self._prefix + name!r}", remedy)
        return next(module for module in _modules if self._prefix + name in module._functions)[self._prefix + name]

    get_function = __getitem__
