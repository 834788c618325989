"""C99 that needs no runtime. Cortex-M's DSP instructions are helpers, each with portable C beside it."""

from tenloom.base import dtypes
from tenloom.codegen.c.dialect import Dialect, Helper
from tenloom.codegen.c.gpu_dialects import CPP_WORDS

MATH = "#include <math.h>"
STRING = "#include <string.h>"

# Hints that only GCC and Clang take. A layer that is not inlined gives its stack back, and shows in a profile.
HINTS = """#if defined(__GNUC__)
#define TL_LAYER static __attribute__((noinline))
#define TL_INLINE static inline __attribute__((always_inline, unused))
#define TL_ALIGNED __attribute__((aligned(4)))
#else
#define TL_LAYER static
#define TL_INLINE static inline
#define TL_ALIGNED
#endif
#if defined(__clang__)
#define TL_UNROLL _Pragma("unroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define TL_UNROLL _Pragma("GCC unroll 4096")
#else
#define TL_UNROLL
#endif"""

_HAS_DSP = """#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)
#define TL_DSP 1
#else
#define TL_DSP 0
#endif"""


def _either(head: str, instruction: str, portable: str) -> Helper:
    return Helper(head, f"#if TL_DSP\n{instruction}\n#else\n{portable}\n#endif", requires=(_HAS_DSP,))


def _instruction(head: str, text: str, operands: str, portable: str, *, in_order: bool = False) -> Helper:
    """`in_order` keeps the compiler from moving loads far ahead of their uses, which would spill registers."""
    inputs = ", ".join(f'"r"({name})' for name in operands.split())
    line = f'__asm__{" volatile" * in_order}("{text}" : "=r"(result) : {inputs});'
    return _either(head, f"{head.split()[0]} result;\n{line}\nreturn result;", portable)


def _word(dtype: str) -> Helper:
    """Reads the elements that fill 32 bits, the first into the lowest. They need not be aligned."""
    bits = dtypes.BITS[dtype]
    parts = " | ".join(f"(uint32_t)(uint{bits}_t)at[{n}]" + f" << {n * bits}" * (n > 0) for n in range(32 // bits))
    loaded = "uint32_t word;\n__builtin_memcpy(&word, at, 4);\nreturn word;"
    return _either(f"uint32_t $name(const {dtype}_t* at)", loaded, f"return {parts};")


def _widened_bytes(first: int) -> str:
    return f"return (uint16_t)(int8_t)(a >> {first}) | (uint32_t)(uint16_t)(int8_t)(a >> {first + 16}) << 16;"


_DSP = {
    "arm_load_int8x4": _word("int8"),
    "arm_load_int16x2": _word("int16"),
    "arm_sxtb16": _instruction("uint32_t $name(uint32_t a)", "sxtb16 %0, %1", "a", _widened_bytes(0)),
    "arm_sxtb16_ror8": _instruction("uint32_t $name(uint32_t a)", "sxtb16 %0, %1, ror #8", "a", _widened_bytes(8)),
    "arm_smlad": _instruction(
        "int32_t $name(uint32_t a, uint32_t b, int32_t total)",
        "smlad %0, %1, %2, %3",
        "a b total",
        "const int32_t low = (int16_t)a * (int16_t)b, high = (int16_t)(a >> 16) * (int16_t)(b >> 16);\n"
        "return (int32_t)((uint32_t)total + (uint32_t)low + (uint32_t)high);",
        in_order=True,
    ),
}

_FROM_HALF = """const uint32_t sign = (uint32_t)(a & 0x8000) << 16, rest = a & 0x7fff;
if (rest >= 0x7c00) return $as_float32(sign | 0x7f800000u | rest << 13);
if (rest >= 0x400) return $as_float32(sign | ((rest << 13) + 0x38000000u));
return $as_float32(sign | $as_uint32((float)rest * 0x1p-24f));"""

_TO_HALF = """const uint32_t bits = $as_uint32(a), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffffu;
if (rest > 0x7f800000u) return (uint16_t)(sign | 0x7e00 | (rest >> 13 & 0x3ff));
if (rest >= 0x477ff000u) return (uint16_t)(sign | 0x7c00);
if (rest >= 0x38800000u) return (uint16_t)(sign | (rest - 0x38000000u + 0xfff + (rest >> 13 & 1)) >> 13);
return (uint16_t)(sign | ($as_uint32($as_float32(rest) + 0.5f) - 0x3f000000u));"""

# Rounding to odd on the way keeps the second rounding from adding to the first.
_DOUBLE_TO_HALF = """const float near = (float)a;
const uint32_t bits = $as_uint32(near), above = a < 0 ? (double)near < a : (double)near > a;
return tl_to_float16((double)near == a || a != a ? near : $as_float32((bits - above) | 1));"""

C99 = Dialect(
    name="C",
    types={"bool": "bool", "float32": "float", "float64": "double", **{each: f"{each}_t" for each in dtypes.INTEGERS}},
    long_suffix="ll",
    float_suffix="f",
    inline="TL_INLINE",
    unroll="TL_UNROLL",
    reinterpret=Helper("$R $name($T a)", "const union { $T from; $R to; } both = {a};\nreturn both.to;"),
    helpers={
        "from_float16": Helper("float $name(uint16_t a)", _FROM_HALF),
        "to_float16": Helper("uint16_t $name(float a)", _TO_HALF),
        "float64_to_float16": Helper("uint16_t $name(double a)", _DOUBLE_TO_HALF, ("to_float16",)),
        **_DSP,
    },
    reserved=frozenset([*CPP_WORDS.split(), "math_errhandling", "near", "far"]),
    math_header=MATH,
)
