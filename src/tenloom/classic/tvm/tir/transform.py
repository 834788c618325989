"""`tvm.tir.transform`."""

from collections.abc import Callable

from tenloom.classic import absent
from tenloom.ir.passes import Pass, PrimFuncPass, prim_func_pass
from tenloom.ir.stmt import PrimFunc

__all__ = ["Apply", "PrimFuncPass", "prim_func_pass"]


def Apply(ftransform: Callable[[PrimFunc], PrimFunc]) -> Pass:
    """Return the pass that applies a Python function to each function in a module."""
    made: Pass = prim_func_pass(lambda function, module, context: ftransform(function), name="Apply")
    return made


__getattr__ = absent.attributes(__name__)
