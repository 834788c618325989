"""Modules in script. Import this as `I`."""

from tenloom.script.decorators import ir_module

__all__ = ["ir_module"]
