"""`tvm.contrib.cc`."""

from tenloom.runtime.export import create_shared

__all__ = ["create_shared"]
