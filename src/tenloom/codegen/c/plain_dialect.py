"""C99 that needs no runtime. Cortex-M's DSP instructions are helpers, each with portable C beside it."""

from tenloom.base import dtypes
from tenloom.codegen.c.dialect import Dialect, Helper
from tenloom.codegen.c.gpu_dialects import CPP_WORDS
from tenloom.codegen.c.helpers import ternary

MATH = "#include <math.h>"
STRING = "#include <string.h>"

# Hints that only GCC and Clang take. A layer that is not inlined gives its stack back, and shows in a profile.
# GCC would turn a loop that copies into a call of the C library, whose small versions go a byte at a time.
# GCC 12 can mistake an address that its loop optimizer made for a null pointer, conclude that the layer writes nothing,
# and drop its call. A compiler barrier, which takes no instruction, prevents that.
HINTS = """#if defined(__GNUC__) && __GNUC__ >= 12 && defined(__arm__)
#define TL_LAYER static __attribute__((noinline, optimize("no-tree-loop-distribute-patterns")))
#elif defined(__GNUC__)
#define TL_LAYER static __attribute__((noinline))
#else
#define TL_LAYER static
#endif
#if defined(__GNUC__)
#define TL_INLINE static inline __attribute__((always_inline, unused))
#define TL_ALIGNED __attribute__((aligned(4)))
#define TL_BARRIER() __asm__ __volatile__("" ::: "memory")
#else
#define TL_INLINE static inline
#define TL_ALIGNED
#define TL_BARRIER() ((void)0)
#endif
#if defined(__clang__)
#define TL_UNROLL _Pragma("unroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define TL_UNROLL _Pragma("GCC unroll 4096")
#else
#define TL_UNROLL
#endif"""

# GCC ignores the standard's pragma.
_UNFUSED = """#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-fast-math")
#else
#pragma STDC FP_CONTRACT OFF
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


def _fma(suffix: str) -> Helper:
    """Without an instruction for it, the C library's `fma` is very slow."""
    fused = f"#ifdef __FP_FAST_FMA{suffix.upper()}\nreturn __builtin_fma{suffix}(a, b, c);"
    return ternary(f"{fused}\n#else\nreturn a * b + c;\n#endif")


def _word(dtype: str) -> Helper:
    """Reads the elements that fill 32 bits, the first into the lowest. They need not be aligned."""
    bits = dtypes.BITS[dtype]
    parts = " | ".join(f"(uint32_t)(uint{bits}_t)at[{n}]" + f" << {n * bits}" * (n > 0) for n in range(32 // bits))
    loaded = "uint32_t word;\n__builtin_memcpy(&word, at, 4);\nreturn word;"
    return _either(f"uint32_t $name(const {dtype}_t* at)", loaded, f"return {parts};")


def _widened_bytes(first: int) -> str:
    return f"return (uint16_t)(int8_t)(a >> {first}) | (uint32_t)(uint16_t)(int8_t)(a >> {first + 16}) << 16;"


def _scale(addend: str) -> Helper:
    """`x * m / 2**31`, rounded. SMMLAR takes `2 * m` as signed, and `addend` makes up for a top bit that is set."""
    operands = f'"r"(x), "r"(twice), "r"({addend})'
    instruction = "const int32_t twice = (int32_t)((uint32_t)m << 1);\nint32_t result;\n"
    instruction += f'__asm__("smmlar %0, %1, %2, %3" : "=r"(result) : {operands});\nreturn result;'
    return _either(
        "int32_t $name(int32_t x, int32_t m)", instruction, "return (int32_t)(((int64_t)x * m + 0x40000000) >> 31);"
    )


def _saturate(dtype: str, shift: int) -> Helper:
    """The nearest value of a dtype to `a >> shift`."""
    low, high = dtypes.integer_range(dtype)
    text = f"{'s' if low else 'u'}sat %0, #{dtypes.BITS[dtype]}, %1" + f", asr #{shift}" * (shift > 0)
    portable = f"a >>= {shift};\n" * (shift > 0) + f"return a < {low} ? {low} : a > {high} ? {high} : a;"
    return _instruction("int32_t $name(int32_t a)", text, "a", portable, in_order=True)


SATURATED = ("int8", "uint8", "int16")

_MULTIPLY_ADD = """int32_t result = (int32_t)((uint32_t)total + (uint32_t)a * (uint32_t)b);
#if defined(__GNUC__) && defined(__arm__)
__asm__ volatile("" : "+r"(result)); /* Regrouping the sum would spill registers. */
#endif
return result;"""

_WIDEN = """uint32_t word, even, odd, low, high;
__builtin_memcpy(&word, from, 4);
__asm__("sxtb16 %0, %1" : "=r"(even) : "r"(word));
__asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(word));
__asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(low) : "r"(even), "r"(odd));
__asm__ volatile("pkhtb %0, %1, %2, asr #16" : "=r"(high) : "r"(odd), "r"(even));
__builtin_memcpy(to, &low, 4);
__builtin_memcpy(to + 2, &high, 4);"""

# The nearest integer, plus a zero point, within limits. VCVTR saturates, and takes the place of a library's rintf.
_QUANTIZE = """if (a != a) return 0;
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && !defined(__SOFTFP__)
union { float bits; int32_t value; } whole;
__asm__("vcvtr.s32.f32 %0, %1" : "=t"(whole.bits) : "t"(a));
return whole.value < low - zero ? low : whole.value > high - zero ? high : whole.value + zero;
#else
return a < (float)(low - zero) ? low : a > (float)(high - zero) ? high : (int32_t)rintf(a) + zero;
#endif"""

_DSP = {
    "quantize": Helper("int32_t $name(float a, int32_t zero, int32_t low, int32_t high)", _QUANTIZE, requires=(MATH,)),
    "widen_int8x4": _either(
        "void $name(int16_t* to, const int8_t* from)", _WIDEN, "for (int at = 0; at < 4; ++at) to[at] = from[at];"
    ),
    "scale": _scale("x & twice >> 31"),
    "scale_by_half_or_more": _scale("x"),
    **{f"saturate_{dtype}": _saturate(dtype, 0) for dtype in SATURATED},
    **{f"saturate_half_{dtype}": _saturate(dtype, 1) for dtype in SATURATED},
    "multiply_add": Helper("int32_t $name(int32_t a, int32_t b, int32_t total)", _MULTIPLY_ADD),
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
        "fma_float32": _fma("f"),
        "fma_float64": _fma(""),
        **_DSP,
    },
    unfused=_UNFUSED,
    reserved=frozenset([*CPP_WORDS.split(), "math_errhandling", "near", "far"]),
    math_header=MATH,
)
