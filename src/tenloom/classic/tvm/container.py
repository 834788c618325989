"""`tvm.container`, the earlier home of `tvm.ir.container`."""

from tenloom.classic.tvm.ir.container import Array, Map

__all__ = ["Array", "Map"]
