"""Classic TVM spreads its names over many modules. Here those paths all lead to their package."""

import importlib
import sys
from types import ModuleType


def adopt(package: str, source: ModuleType) -> list[str]:
    """Give a module those public names of another that it has no version of, and return them."""
    own = vars(sys.modules[package])
    adopted = {name: getattr(source, name) for name in source.__all__ if name not in own}
    own.update(adopted)
    return list(adopted)


def imported(path: str) -> ModuleType:
    """Return a module of `tvm` that is imported only on first use."""
    return importlib.import_module(f"tenloom.classic.tvm.{path}")


def make_importable(path: str, module: ModuleType) -> None:
    """Make a module importable under a full name, and under that name's `tvm` alias."""
    sys.modules[path] = sys.modules[path.removeprefix("tenloom.classic.")] = module


def add_submodule(package: str, name: str, module: ModuleType) -> None:
    """Make a module importable as `package.name`, without hiding a function of that name."""
    make_importable(f"{package}.{name}", module)
    vars(sys.modules[package]).setdefault(name, module)


def add_submodules(package: str, names: str) -> None:
    """Make a package importable as each of some submodules of itself."""
    for name in names.split():
        add_submodule(package, name, sys.modules[package])
