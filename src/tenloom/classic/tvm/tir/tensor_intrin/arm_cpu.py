"""`tvm.tir.tensor_intrin.arm_cpu`."""

from tenloom.classic import absent
from tenloom.classic.tvm.tir.tensor_intrin.dot_product_common import *  # noqa: F403
from tenloom.tir.intrinsics import dot_products, registered

neon_4x4_i8i8i32_desc, neon_4x4_i8i8i32_impl = _SIGNED = dot_products(4, "int8", "int8", "int32")

ARM_DOT_4x4_i8_NEON_INTRIN = registered("dot_4x4_i8i8s32_neon", _SIGNED)
ARM_DOT_4x4_i8_SDOT_INTRIN = registered("dot_4x4_i8i8s32_sdot", _SIGNED)
ARM_DOT_4x4_u8_UDOT_INTRIN = registered("dot_4x4_u8u8u32_udot", dot_products(4, "uint8", "uint8", "uint32"))
ARM_DOT_4x4_u8_HDOT_INTRIN = registered("dot_4x4_u8u8i32_hdot", dot_products(4, "uint8", "uint8", "int32"))

__getattr__ = absent.attributes(__name__)
