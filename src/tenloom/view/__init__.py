"""Shows what a schedule did, step by step. Calling this package calls its `view`."""

import sys
from types import ModuleType
from typing import Any

from tenloom.view.page import Page
from tenloom.view.subjects import view

__all__ = ["Page", "view"]


class _CallablePackage(ModuleType):
    """Importing any module in here makes `tenloom.view` the package, so the package has to be the function."""

    __call__: Any = staticmethod(view)


sys.modules[__name__].__class__ = _CallablePackage
