"""`tvm.ir`."""

from tenloom.classic.tvm.ir import base, transform
from tenloom.classic.tvm.ir.base import *  # noqa: F403
from tenloom.ir.expr import Expr as PrimExpr
from tenloom.ir.stmt import IRModule

__all__ = ["IRModule", "PrimExpr", "base", "transform"]
__all__ += base.__all__
