"""`tvm.tir.transform`."""

from collections.abc import Callable

from tenloom.classic import absent
from tenloom.ir.passes import Pass, PrimFuncPass, prim_func_pass
from tenloom.ir.stmt import PrimFunc
from tenloom.passes.simplify import Simplifier, entry_analyzer

__all__ = ["Apply", "PrimFuncPass", "Simplify", "prim_func_pass"]


def _pass(name: str, change: Callable[[PrimFunc], PrimFunc]) -> Pass:
    made: Pass = prim_func_pass(lambda function, module, context: change(function), name=name)
    return made


def Apply(ftransform: Callable[[PrimFunc], PrimFunc]) -> Pass:
    """Return the pass that applies a Python function to each function in a module."""
    return _pass("Apply", ftransform)


def Simplify() -> Pass:
    """Return the pass that simplifies expressions with what their loops and conditions imply, and drops dead code."""
    return _pass("Simplify", lambda f: f.with_body(Simplifier().visit(f.body, entry_analyzer(f))))


__getattr__ = absent.attributes(__name__)
