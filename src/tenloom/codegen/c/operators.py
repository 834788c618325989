"""The constants, conversions and operators of `ir.semantics`, on the text of values."""

import math
import re

import numpy as np

from tenloom.base import dtypes
from tenloom.codegen.c.source import Code, SourceFile, call, held_as, infix, prefix, stored_as

SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
COMPARISON_SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOAT_FUNCTIONS = {"abs": "fabs", "round": "rint", "mod": "fmod"}
_FLOAT_HELPERS = {"fma": "fma", "min": "fmin", "max": "fmax", "rsqrt": "rsqrt", "sigmoid": "sigmoid"}


def constant(source: SourceFile, value: float, dtype: str) -> Code:
    """Return a literal."""
    if dtype == "bool":
        return Code("true" if value else "false")
    if dtype in dtypes.FLOATS:
        return _float_constant(source, value, held_as(dtype))
    if value < 0 and value == dtypes.integer_range(dtype)[0] and dtypes.BITS[dtype] >= 32:
        return infix(constant(source, value + 1, dtype), "-", Code("1"))  # Its magnitude is no literal of its type.
    suffix = "u" * (dtype in ("uint32", "uint64")) + source.dialect.long_suffix * (dtypes.BITS[dtype] == 64)
    magnitude = Code(f"{abs(value)}{suffix}")
    return prefix("-", magnitude) if value < 0 else magnitude


def _float_constant(source: SourceFile, value: float, dtype: str) -> Code:
    number, unsigned = np.array(value, dtype), f"uint{dtypes.BITS[dtype]}"
    if not math.isfinite(value):
        bits = f"{int(number.view(unsigned)):#x}u{source.dialect.long_suffix * (dtype == 'float64')}"
        return call(source.reinterpreter(unsigned, dtype), f"{bits} /* {value} */")
    source.type_of(dtype)
    magnitude = Code(str(abs(number)) + "f" * (dtype == "float32"))
    return prefix("-", magnitude) if math.copysign(1, value) < 0 else magnitude


def _converted(source: SourceFile, value: Code, dtype: str) -> Code:
    return prefix(f"({source.type_of(dtype)})", value)


def _rounded(source: SourceFile, value: Code, dtype: str) -> Code:
    return value if held_as(dtype) == dtype else call(source.helper(f"round_{dtype}"), value)


def from_memory(source: SourceFile, stored: Code, dtype: str) -> Code:
    """Return the value that some stored bits stand for."""
    if dtype == "bool":
        return infix(stored, "!=", Code("0"))
    return stored if stored_as(dtype) == dtype else call(source.helper(f"from_{dtype}"), stored)


def to_memory(source: SourceFile, value: Code, dtype: str) -> Code:
    """Return the bits that store a value."""
    if held_as(dtype) == dtype:
        return value
    # Encoding rounds anyway, and undoes decoding.
    outer = re.fullmatch(rf"tl_(round|from)_{dtype}\((.*)\)", value.text) if value.is_atom else None
    if outer is not None and outer[1] == "from":
        return Code(outer[2])
    return call(source.helper(f"to_{dtype}"), value if outer is None else outer[2])


def cast(source: SourceFile, value: Code, dtype: str, goal: str) -> Code:
    """Convert a value."""
    if dtype == goal or held_as(dtype) == goal:
        return value
    if goal == "bool":
        return infix(value, "!=", Code("0"))
    if dtype in dtypes.FLOATS and goal in dtypes.INTEGERS:
        first = dtypes.truncation_type(goal)
        least, greatest = dtypes.integer_range(first)
        limits = {"least": constant(source, least, first), "greatest": constant(source, greatest, first)}
        limits |= {
            "low": constant(source, least, held_as(dtype)),
            "high": constant(source, greatest + 1, held_as(dtype)),
        }
        return cast(source, call(source.helper("truncate", held_as(dtype), first, **limits), value), first, goal)
    if (dtype, goal) == ("float64", "float16"):
        return from_memory(source, call(source.helper("float64_to_float16"), value), goal)
    return _rounded(source, value if held_as(dtype) == held_as(goal) else _converted(source, value, goal), goal)


def reinterpret(source: SourceFile, value: Code, dtype: str, goal: str) -> Code:
    """Give a value's bits another dtype."""
    bits, origin, stored = to_memory(source, value, dtype), stored_as(dtype), stored_as(goal)
    if origin != stored:
        between_integers = origin in dtypes.INTEGERS and stored in dtypes.INTEGERS
        bits = (
            _converted(source, bits, stored) if between_integers else call(source.reinterpreter(origin, stored), bits)
        )
    return from_memory(source, bits, goal)


def apply(source: SourceFile, op: str, dtype: str, *operands: Code) -> Code:
    """Apply an operator to operands of one dtype. Each is evaluated once."""
    if op in COMPARISON_SYMBOLS:
        return infix(operands[0], COMPARISON_SYMBOLS[op], operands[1])
    if dtype in dtypes.FLOATS:
        return _float(source, op, dtype, *operands)
    if dtype == "bool":
        symbol = {"and": "&&", "min": "&&", "or": "||", "max": "||", "xor": "!="}.get(op)
        return prefix("!", operands[0]) if symbol is None else infix(operands[0], symbol, operands[1])
    return _integer(source, op, dtype, *operands)


def _float(source: SourceFile, op: str, dtype: str, a: Code, *rest: Code) -> Code:
    if op in SYMBOLS:
        return _rounded(source, infix(a, SYMBOLS[op], rest[0]), dtype)
    if op == "neg":
        return prefix("-", a)
    if op in _FLOAT_HELPERS:
        result = call(source.helper(_FLOAT_HELPERS[op], held_as(dtype)), a, *rest)
    else:
        source.require(source.dialect.math_header)
        result = call(_FLOAT_FUNCTIONS.get(op, op) + source.dialect.float_suffix * (dtype != "float64"), a, *rest)
    return result if op in ("min", "max", "abs") else _rounded(source, result, dtype)


def _integer(source: SourceFile, op: str, dtype: str, a: Code, *rest: Code) -> Code:
    unsigned, narrow = dtype in dtypes.UNSIGNED, dtypes.BITS[dtype] < 32
    if op == "not":
        return _converted(source, prefix("~", a), dtype) if narrow else prefix("~", a)
    if op in ("and", "or", "xor") or (op in ("add", "sub", "mul") and unsigned and not narrow):
        return infix(a, SYMBOLS[op], rest[0])
    if op == "neg":
        return _integer(source, "sub", dtype, constant(source, 0, dtype), a)
    if unsigned and op == "abs":
        return a
    if unsigned and op.endswith(("div", "mod")):
        op = "quotient" if op.endswith("div") else "remainder"
    return call(source.helper(op, dtype), a, *rest)
