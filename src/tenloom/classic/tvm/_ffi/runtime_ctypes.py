"""`tvm._ffi.runtime_ctypes`."""

from tenloom.classic.tvm.runtime import DataType, DataTypeCode, Device

__all__ = ["DataType", "DataTypeCode", "Device"]
