"""`tvm._ffi.base`."""

from tenloom.base.errors import TenloomError as TVMError

__all__ = ["TVMError"]
