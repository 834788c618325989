"""`tvm.tir.tensor_intrin`. Importing it registers ready-made intrinsics for `Schedule.tensorize`."""

from tenloom.classic.tvm.tir.tensor_intrin import arm_cpu, cuda, dot_product_common, hexagon, rocm, x86

__all__ = ["arm_cpu", "cuda", "dot_product_common", "hexagon", "rocm", "x86"]
