"""`tvm.tir.tensor_intrin.x86`."""

from tenloom.tir.intrinsics import dot_products, registered

dot_product_16x4_u8i8i32_desc, dot_product_16x4_u8i8i32_vnni = _BOTH = dot_products(16, "uint8", "int8", "int32")
dot_product_16x4_u8i8i32_avx512 = dot_product_16x4_u8i8i32_vnni

VNNI_DOT_16x4_INTRIN = registered("dot_16x4_vnni", _BOTH)
AVX512_DOT_16x4_INTRIN = registered("dot_16x4_avx512", _BOTH)
