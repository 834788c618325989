"""`tvm.ir`."""

from tenloom.classic.tvm.ir import transform
from tenloom.ir.expr import Expr as PrimExpr
from tenloom.ir.stmt import IRModule

__all__ = ["IRModule", "PrimExpr", "transform"]
