"""`tvm.tir.tensor_intrin.rocm`. Its dot product builds for any target that Tenloom has."""

from tenloom.classic import absent
from tenloom.classic.tvm.tir.tensor_intrin.dot_product_common import dp4a_desc, dp4a_impl
from tenloom.tir.intrinsics import registered

AMDGPU_SDOT4_INTRIN = registered("sdot4", (dp4a_desc, dp4a_impl))

__getattr__ = absent.attributes(__name__)
