"""`tvm.script.ir`."""

import sys
from collections.abc import Mapping
from typing import Any

from tenloom.classic import absent
from tenloom.script import ir
from tenloom.script.tir import meta_var

__all__ = ["ir_module", "meta_var", "module_attrs"]

_ATTRS = "__module_attrs__"


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Give attributes to the module in whose class this is called."""
    sys._getframe(1).f_locals.setdefault(_ATTRS, {}).update(attrs)


def ir_module(mod: Any = None, check_well_formed: bool = True) -> Any:
    """Make a module of a class whose methods are `@T.prim_func`s."""
    if mod is None:
        return lambda given: ir_module(given, check_well_formed)
    module = ir.ir_module(mod, check_well_formed)
    return module.with_attr(vars(mod)[_ATTRS]) if _ATTRS in vars(mod) else module


__getattr__ = absent.attributes(__name__)
