"""`tvm.tir.tensor_intrin.hexagon`. Its dot products build for any target that Tenloom has."""

from tenloom.tir.intrinsics import dot_products, registered

VRMPY_u8u8i32_INTRIN = registered("dot_32x4_u8u8i32_vrmpy", dot_products(32, "uint8", "uint8", "int32"))
VRMPY_u8i8i32_INTRIN = registered("dot_32x4_u8i8i32_vrmpy", dot_products(32, "uint8", "int8", "int32"))
VDMPY_i16i16i32_INTRIN = registered("dot_32x2_i16i16i32_vdmpy", dot_products(32, "int16", "int16", "int32"))
VRMPY_u8u8i32_VTCM_INTRIN = registered(
    "dot_32x4_u8u8i32_vtcm_vrmpy", dot_products(32, "uint8", "uint8", "int32", "global.vtcm")
)
VRMPY_u8i8i32_VTCM_INTRIN = registered(
    "dot_32x4_u8i8i32_vtcm_vrmpy", dot_products(32, "uint8", "int8", "int32", "global.vtcm")
)
