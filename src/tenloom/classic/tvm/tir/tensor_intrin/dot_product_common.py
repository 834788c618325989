"""`tvm.tir.tensor_intrin.dot_product_common`: four products of bytes in shared memory, added to a local accumulator."""

from tenloom.tir.intrinsics import dot_product, registered

__all__ = ["DP4A_INTRIN", "DP4A_S8S8S32_INTRIN", "DP4A_S8U8S32_INTRIN", "DP4A_U8S8S32_INTRIN", "DP4A_U8U8U32_INTRIN"]

dp4a_desc, dp4a_impl = _SIGNED = dot_product("int8", "int8", "int32")

DP4A_INTRIN = registered("dp4a", _SIGNED)
DP4A_S8S8S32_INTRIN = registered("dp4a_s8s8s32", _SIGNED)
DP4A_U8S8S32_INTRIN = registered("dp4a_u8s8s32", dot_product("uint8", "int8", "int32"))
DP4A_S8U8S32_INTRIN = registered("dp4a_s8u8s32", dot_product("int8", "uint8", "int32"))
DP4A_U8U8U32_INTRIN = registered("dp4a_u8u8u32", dot_product("uint8", "uint8", "uint32"))
