"""Words: int32 values that hold four 8-bit or two 16-bit integers, the first in the lowest bits.

The operators of `semantics.DOT_PRODUCTS` multiply two words part by part, and add the products.
"""

from collections.abc import Sequence

from tenloom.ir import ops
from tenloom.ir.expr import Expr, Load, constant_value

WORD_BITS = 32


def joined(parts: Sequence[Expr]) -> Expr:
    """Return the word that holds the low bits of some integers."""
    bits, (*leading, word) = WORD_BITS // len(parts), (ops.cast("int32", part) for part in parts)
    for part in reversed(leading):
        word = part & (1 << bits) - 1 | word << bits
    return word


def _parts(word: Expr, bits: int) -> list[Expr]:
    low, high = word.args if word.op == "or" else (word, word)
    masked = low.op == "and" and constant_value(low.args[1]) == (1 << bits) - 1
    if masked and high.op == "shl" and constant_value(high.args[1]) == bits:
        return [low.args[0], *_parts(high.args[0], bits)]
    return [word]


def joined_reads(word: Expr) -> list[Load]:
    """If an expression is a word whose parts are all read from one source, return those reads."""
    for bits in (8, 16) if (word.op, word.dtype) == ("or", "int32") else ():
        parts = _parts(word, bits)
        reads = [part.args[0] for part in parts if part.op == "cast" and isinstance(part.args[0], Load)]
        if len(reads) == len(parts) == WORD_BITS // bits and len({read.source for read in reads}) == 1:
            return reads if reads[0].dtype in ("int8", "uint8", f"int{bits}", f"uint{bits}") else []
    return []
