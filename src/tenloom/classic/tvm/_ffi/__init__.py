"""`tvm._ffi`."""

from tenloom.classic.tvm._ffi import base
from tenloom.runtime.registry import get_global_func, register_func

__all__ = ["base", "get_global_func", "register_func"]
