"""`tvm.ir.module`."""

from tenloom.ir.stmt import IRModule

__all__ = ["IRModule"]
