"""`tvm.tir.ir_builder`."""

from tenloom.tir.ir_builder import BufferVar, IRBuilder, create

__all__ = ["BufferVar", "IRBuilder", "create"]
