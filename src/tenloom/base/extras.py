"""Packages that only an extra installs."""

import importlib
from typing import Any

from tenloom.base.errors import TenloomError


def imported(module: str, extra: str) -> Any:
    """Return a module, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        raise TenloomError(f'this needs {missing.name}. Run: pip install "tenloom[{extra}]"') from missing
