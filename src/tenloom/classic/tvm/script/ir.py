"""`tvm.script.ir`."""

from tenloom.script.ir import ir_module

__all__ = ["ir_module"]
