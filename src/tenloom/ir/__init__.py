"""The intermediate representation: immutable expressions, statements, blocks and buffers."""

from tenloom.ir.expr import Expr
from tenloom.ir.stmt import IRModule, PrimFunc

__all__ = ["Expr", "IRModule", "PrimFunc"]
