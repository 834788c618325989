"""The operators whose meaning in `ir.semantics` is not that of C's, in portable C."""

from tenloom.base.dtypes import BITS
from tenloom.codegen.c.dialect import Helper
from tenloom.ir.semantics import DOT_PRODUCTS


def _unary(body: str) -> Helper:
    return Helper("$T $name($T a)", body)


def _binary(body: str) -> Helper:
    return Helper("$T $name($T a, $T b)", body)


def ternary(body: str) -> Helper:
    """Return a helper of three operands."""
    return Helper("$T $name($T a, $T b, $T c)", body)


def _dot_product(first: str, second: str) -> Helper:
    product = f"(${first})(a >> at) * (${second})(b >> at)"
    loop = f"for (int at = 0; at < 32; at += {BITS[first]}) total += ($W)(($T){product});"
    return _binary(f"$W total = 0;\n{loop}\nreturn ($T)total;")


# `$W` is unsigned and at least as wide as int, so its arithmetic wraps. `$f` ends the name of a function of `$T`.
PORTABLE = {
    "add": _binary("return ($T)(($W)a + ($W)b);"),
    "sub": _binary("return ($T)(($W)a - ($W)b);"),
    "mul": _binary("return ($T)(($W)a * ($W)b);"),
    "abs": _unary("return a < 0 ? ($T)(0 - ($W)a) : a;"),
    "min": _binary("return a < b ? a : b;"),
    "max": _binary("return a > b ? a : b;"),
    "div": _binary("return b == 0 ? 0 : b == -1 ? ($T)(0 - ($W)a) : a / b;"),
    "mod": _binary("return b == 0 || b == -1 ? 0 : a % b;"),
    "floordiv": _binary(
        "if (b == 0 || b == -1) return ($T)(($W)a * ($W)b);\nreturn a / b - (a % b != 0 && (a < 0) != (b < 0));"
    ),
    "floormod": _binary(
        "if (b == 0 || b == -1) return 0;\n$T rest = a % b;\n"
        "return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;"
    ),
    "quotient": _binary("return b == 0 ? 0 : a / b;"),
    "remainder": _binary("return b == 0 ? 0 : a % b;"),
    "shl": _binary("return ($U)b < $bits ? ($T)(($W)a << b) : 0;"),
    "shr": _binary("return ($U)b < $bits ? a >> b : a > 0 || a == 0 ? 0 : ~($T)0;"),
    "popcount": _unary("$T count = 0;\nfor ($U left = a; left; left &= left - 1) ++count;\nreturn count;"),
    **{name: _dot_product(*taken) for name, taken in DOT_PRODUCTS.items()},
    "fmin": _binary("return a < b || a != a ? a : b;"),
    "fmax": _binary("return a > b || a != a ? a : b;"),
    "rsqrt": _unary("return 1 / sqrt$f(a);"),
    "sigmoid": _unary("$T small = exp$f(-fabs$f(a));\nreturn (a < 0 ? small : 1) / (1 + small);"),
    "truncate": Helper("$R $name($T a)", "return a != a ? 0 : a <= $low ? $least : a >= $high ? $greatest : ($R)a;"),
    "from_bfloat16": Helper("$float32 $name($uint16 a)", "return $as_float32(($uint32)a << 16);"),
    "to_bfloat16": Helper(
        "$uint16 $name($float32 a)",
        "$uint32 bits = $as_uint32(a);\nreturn a != a ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;",
    ),
    **{
        f"round_{dtype}": Helper(
            "$float32 $name($float32 a)", f"return tl_from_{dtype}(tl_to_{dtype}(a));", (f"from_{dtype}", f"to_{dtype}")
        )
        for dtype in ("float16", "bfloat16")
    },
}
