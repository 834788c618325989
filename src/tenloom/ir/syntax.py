"""What script's operators and literals mean. The parser builds with these, and the printer checks its text by them."""

from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops, semantics
from tenloom.ir.expr import COMPARISONS, CONDITIONALS, EFFECTS, Expr, StringImm, node

# Operations that lowering makes, which script spells `T.<name>(operands)`: their dtype and least number of operands.
LOWERED = {
    "index": ("int64", 1),
    "checked": ("int64", 3),
    "offset_pointer": ("handle", 2),
    "array": ("handle", 1),
    "prefetch": ("void", 1),
    "sort": ("void", 4),
    "barrier": ("void", 0),
    "begin_copies": ("void", 0),
    "commit_copies": ("void", 0),
    "wait_copies": ("void", 1),
    "begin_products": ("void", 0),
    "commit_products": ("void", 0),
    "wait_products": ("void", 1),
}
_BINARY = frozenset({*semantics.INDEX_OPERATORS, "and", "or", "xor", "shl", "shr", *semantics.BINARY_FUNCTIONS})
_BINARY |= {*semantics.WORD_OPERATORS, *semantics.FLOAT32_OPERATORS}
_CONVERSIONS = frozenset({"cast", "reinterpret", "argument"})


def arity(op: str) -> int | None:
    """Return how many operands an arithmetic operation takes, or None for any other operation."""
    if op in CONDITIONALS or op == "fma":
        return 3
    return 2 if op in _BINARY else 1 if op in semantics.OPERATORS else None


def _like(value: Any, other: Any) -> Any:
    value = value.item() if isinstance(value, np.float64 | np.int64) else value  # What NumPy makes of plain numbers.
    if type(value) not in (int, float) or type(other) in (int, float, bool):
        return value
    dtype = ops.convert(other).dtype
    if dtype in dtypes.INTEGERS and isinstance(value, int):
        low, high = dtypes.integer_range(dtype)
        return ops.const(value, dtype) if low <= value <= high else value
    return ops.const(value, dtype) if dtype in dtypes.FLOATS else value


def number(value: Any) -> Any:
    """Return a value, having checked that arithmetic can be done on it."""
    if type(value) not in (int, float) and (expr := ops.convert(value)).dtype not in dtypes.BITS:
        raise ProgramError.here(f"`{expr}` is not a number")
    return value


def binary(op: str, left: Any, right: Any) -> Expr:
    """Build an operation on two values. A literal takes the other operand's type if that holds it."""
    return ops.binary(op, _like(number(left), number(right)), _like(right, left))


def conditional(op: str, condition: Any, if_true: Any, if_false: Any) -> Expr:
    """Build a choice between two values, typing a literal as `binary` does."""
    return ops.conditional(op, number(condition), _like(number(if_true), number(if_false)), _like(if_false, if_true))


def exact_node(op: str, dtype: str, *operands: Any) -> Expr:
    """Build an operation as it is given, with no conversion and no folding."""
    args = [StringImm(each) if isinstance(each, str) else ops.convert(each) for each in operands]
    dtype = dtype if dtype in ("void", "handle") else dtypes.canonical(dtype)
    if op in LOWERED:
        fits = dtype == LOWERED[op][0] and len(args) >= LOWERED[op][1]
        counts = dtype == "int64" or op in ("wait_copies", "wait_products")
        fits = fits and all(arg.dtype in (dtypes.INTEGERS if counts else ("handle",)) for arg in args[:1])
    elif op == "ret":
        fits = dtype == "void" and len(args) == 1 and args[0].dtype in dtypes.BITS
    elif op in _CONVERSIONS:
        fits = len(args) == 1 and {dtype, args[0].dtype} <= dtypes.BITS.keys()
    elif arity(op):
        types = {arg.dtype for arg in args[op in CONDITIONALS :] if not arg.is_index}
        fits = len(args) == arity(op) and len(types if op in COMPARISONS else types | {dtype}) <= 1
        fits = fits and types | {dtype} <= dtypes.BITS.keys() and (dtype == "bool" or op not in COMPARISONS)
        fits = fits and (dtype == "int32" or op not in semantics.WORD_OPERATORS)
        fits = fits and (dtype == "float32" or op not in semantics.FLOAT32_OPERATORS)
        fits = fits and (dtype in ops.FUSED_DTYPES or op != "fma")
    else:
        text = args[op == "assert" :][:1]  # A callee's name, or an assertion's message.
        fits = (op in EFFECTS or op == "call_pure_extern") and [type(arg) for arg in text] == [StringImm]
    if not fits:
        given = ", ".join(arg.dtype for arg in args)
        raise ProgramError.here(f"there is no operation {op!r} from ({given}) to {dtype}")
    return node(op, dtype, *args)
