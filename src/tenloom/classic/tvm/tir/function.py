"""`tvm.tir.function`."""

from tenloom.tir import IndexMap, PrimFunc, TensorIntrin

__all__ = ["IndexMap", "PrimFunc", "TensorIntrin"]
