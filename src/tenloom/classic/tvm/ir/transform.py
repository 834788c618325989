"""`tvm.ir.transform`."""

from tenloom.base.context import PassContext

__all__ = ["PassContext"]
