"""Checked constructors for expressions: they convert operands, promote types and fold constants."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.base.limits import MAX_RANK
from tenloom.ir import semantics
from tenloom.ir.expr import (
    COMPARISONS,
    CONDITIONALS,
    FALSE,
    INDEX_DTYPES,
    ONE,
    TRUE,
    ZERO,
    Arithmetic,
    Expr,
    FloatImm,
    IntImm,
    constant_value,
    index_const,
    node,
)

FUSED_DTYPES = ("float32", "float64")
_BITWISE = frozenset({"and", "or", "xor", "not", "shl", "shr", "popcount"})
_ROUNDING = frozenset({"floor", "ceil", "trunc", "round"})
_DIVISIONS = frozenset({"div", "mod", "floordiv", "floormod"})
_RING = frozenset({"add", "sub", "mul"})
_CONSTANTS = (IntImm, FloatImm)
_KEEPS_BOOL = COMPARISONS | {"and", "or", "xor", "min", "max"}


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.generic)


def is_scalar(value: Any) -> bool:
    """Tell whether `value` is a number or stands for a scalar expression."""
    if isinstance(value, (Expr, int)):
        return True
    if isinstance(value, Arithmetic):
        return not getattr(value, "ndim", 0)
    return _is_number(value)


def const(value: Any, dtype: Any = None) -> Expr:
    """Return a constant. Without a dtype, an int is int32 if it fits and a float is float32."""
    if isinstance(value, IntImm | FloatImm):
        return value.asobject() if dtype is None else const(value.value, dtype)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not _is_number(value) or isinstance(value, np.flexible):
        raise ProgramError.here(
            f"{value!r} is not a number, so it cannot be a constant", "Convert an expression with .astype()."
        )
    if dtype is None:
        if isinstance(value, np.generic):
            dtype = value.dtype
        elif isinstance(value, bool):
            dtype = "bool"
        elif isinstance(value, int):
            dtype = "uint64" if value >= 2**63 else index_const(value).dtype
        else:
            dtype = "float32"
    dtype = dtypes.canonical(dtype)
    if dtype in dtypes.FLOATS:
        return FloatImm(dtype, value)
    low, high = dtypes.integer_range(dtype)
    if not low <= (value.item() if isinstance(value, np.generic) else value) <= high:
        raise ProgramError.here(f"the constant {value} does not fit {dtype}", f"Its range is {low} to {high}.")
    return IntImm(dtype, int(value))


def convert(value: Any) -> Expr:
    """Return the expression for a number, an axis or an expression."""
    if isinstance(value, Arithmetic):
        return value.asobject()
    if type(value) is int and -(2**31) <= value < 2**31:
        return IntImm("int32", value)
    if is_scalar(value):
        # NumPy gives these two to plain numbers, so `x / np.sqrt(2)` must not widen x.
        return const(value.item() if isinstance(value, np.float64 | np.int64) else value)
    raise ProgramError.here(f"{value!r} is not a scalar expression", "Use a number, an axis or an element of a tensor.")


def convert_index(value: Any, role: str) -> Expr:
    """Convert a size or a subscript, which must be an integer."""
    expr = convert(value)
    if expr.dtype not in dtypes.INTEGERS:
        raise ProgramError.here(f"{role} must be an integer, but `{expr}` is {expr.dtype}", 'Use .astype("int32").')
    return index_const(expr.value) if isinstance(expr, IntImm) else expr


def convert_shape(shape: Any, name: str) -> tuple[Expr, ...]:
    """Convert a shape to indices."""
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    if len(sizes) > MAX_RANK:
        raise ProgramError.here(f"{name} has {len(sizes)} dimensions, and the limit is {MAX_RANK}")
    extents = []
    for size in sizes:
        is_real = isinstance(size, float | np.floating) and np.isfinite(size)
        extent = convert_index(int(size) if is_real else size, f"a size of {name}")
        if not extent.is_index or extent.reads:
            raise ProgramError.here(f"the size `{extent}` of {name} depends on data", "Use constants and te.var.")
        if isinstance(extent, IntImm) and extent.value < 0:
            raise ProgramError.here(f"{name} has the negative size {extent}")
        extents.append(extent)
    return tuple(extents)


def as_index(expr: Expr) -> Expr:
    """Widen integer data into an exact index."""
    return expr if expr.is_index else node("index", "int64", expr)


def as_data(expr: Expr, dtype: str) -> Expr:
    """Wrap an exact index to int32 or int64, as storing it would."""
    return fold(node("cast" if dtype == "int32" else "reinterpret", dtype, expr)) if expr.is_index else expr


def still_wrapping(old: Expr, new: Expr) -> Expr:
    """Return `new`, an operation on data whose operands were replaced, such that it does not become exact.

    Otherwise inlining a tensor of positions, or deciding a condition, would change what overflows.
    """
    if old.op in CONDITIONALS:
        condition, *sides = new.args
        if old.dtype in INDEX_DTYPES and (new.is_index or isinstance(condition, IntImm) or sides[0] is sides[1]):
            return node(old.op, old.dtype, condition, *(as_data(side, old.dtype) for side in sides))
    elif on_indices(new) and not on_indices(old):
        dtype = operand_dtype(old)
        wrapped = node(old.op, old.dtype, *(as_data(arg, dtype) for arg in new.args))
        return as_data(fold(wrapped), dtype) if wrapped.is_index else wrapped
    return new


def on_indices(expr: Expr) -> bool:
    """Tell whether an expression is exact arithmetic on two indices, or a comparison of them."""
    return expr.op in semantics.INDEX_OPERATORS and expr.args[0].is_index and expr.args[1].is_index


def operand_dtype(expr: Expr) -> str:
    """Return the dtype in which an operation takes its operands. An index operand converts to it."""
    if expr.op in COMPARISONS:
        left, right = expr.args
        return "int64" if left.is_index and right.is_index else (right if left.is_index else left).dtype
    if expr.op in ("cast", "index", "checked"):
        return "int64" if expr.args[0].is_index else expr.args[0].dtype
    if expr.op == "reinterpret":
        return f"int{dtypes.BITS[expr.dtype]}" if expr.args[0].is_index else expr.args[0].dtype
    return expr.dtype


def fold(expr: Expr) -> Expr:
    """Evaluate one operation if its operands are constants, or drop it if it does nothing."""
    op, args = expr.op, expr.args
    if op in CONDITIONALS:
        if isinstance(args[0], IntImm):
            return args[1] if args[0].value else args[2]
        return args[1] if args[1] is args[2] else expr
    if expr.dtype == "bool" and op in ("and", "or"):
        neutral = TRUE if op == "and" else FALSE
        for one, other in (args, args[::-1]):
            if isinstance(one, IntImm):
                return other if one is neutral else one
        return expr
    constants = [arg.value for arg in args if isinstance(arg, _CONSTANTS)]
    if len(constants) < len(args):
        return _drop_identity(expr) if constants and expr.dtype in dtypes.INTEGERS else expr
    if on_indices(expr):
        return IntImm(expr.dtype, semantics.INDEX_OPERATORS[op](*constants))
    if op in ("cast", "reinterpret") or (op in semantics.OPERATORS and op not in semantics.APPROXIMATE):
        with np.errstate(all="ignore"):
            values = [semantics.convert(value, operand_dtype(expr)) for value in constants]
            result = semantics.apply(op, expr.dtype, *values)
        if expr.dtype not in dtypes.FLOATS:
            return IntImm(expr.dtype, int(result))
        # A constant cannot carry a NaN's payload, which a reinterpretation may depend on.
        return expr if op == "reinterpret" and np.isnan(result) else FloatImm(expr.dtype, float(result))
    return expr


def _drop_identity(expr: Expr) -> Expr:
    if expr.op not in ("add", "sub", "mul", "div", "floordiv"):
        return expr
    neutral = 0 if expr.op in ("add", "sub") else 1
    left, right = expr.args
    if constant_value(right) == neutral and left.dtype == expr.dtype:
        return left
    if expr.op in ("add", "mul") and constant_value(left) == neutral and right.dtype == expr.dtype:
        return right
    return expr


def cast(dtype: Any, value: Any) -> Expr:
    """Convert a value to a dtype. A float becomes an integer by truncation."""
    dtype = dtypes.canonical(dtype)
    # A plain float is rounded once, not by way of float32.
    expr = FloatImm("float64", value) if isinstance(value, float) else convert(value)
    return expr if expr.dtype == dtype else fold(node("cast", dtype, expr))


def reinterpret(dtype: Any, value: Any) -> Expr:
    """Read a value's bits as another dtype of the same width."""
    dtype, expr = dtypes.canonical(dtype), convert(value)
    if dtypes.BITS[dtype] != dtypes.BITS[expr.dtype] or "bool" in (dtype, expr.dtype):
        raise ProgramError.here(f"cannot reinterpret {expr.dtype} as {dtype}", "Both must be numbers of one width.")
    return fold(node("reinterpret", dtype, expr))


def _unify(left: Any, right: Any) -> tuple[Expr, Expr]:
    a, b = convert(left), convert(right)
    if a.dtype == b.dtype:
        return a, b
    dtype = dtypes.promote(a.dtype, b.dtype)
    return cast(dtype, left), cast(dtype, right)


def binary(op: str, left: Any, right: Any) -> Expr:
    """Build an operation on two values, promoting them to one type."""
    a, b = _unify(left, right)
    if op in _RING and a.is_index and b.is_index:  # Most of all calls. Folding first saves making a node.
        if isinstance(b, IntImm):
            if isinstance(a, IntImm):
                return IntImm(a.dtype, semantics.INDEX_OPERATORS[op](a.value, b.value))
            if b.value == (op == "mul"):
                return a
        elif isinstance(a, IntImm) and op != "sub" and a.value == (op == "mul"):
            return b
        return node(op, a.dtype, a, b)
    is_float = a.dtype in dtypes.FLOATS
    if op == "truediv":
        if not is_float:
            raise ProgramError.here(
                f"`{a} / {b}` divides integers, which could mean several things",
                "Use // to round down, te.truncdiv to round to zero, or .astype() for a float result.",
            )
        op = "div"
    if op in semantics.APPROXIMATE and not is_float:
        a, b = cast("float32", a), cast("float32", b)
    elif a.dtype == "bool" and op not in _KEEPS_BOOL:
        a, b = cast("int32", a), cast("int32", b)
    if op in _BITWISE and is_float:
        raise ProgramError.here(f"bitwise `{op}` needs integers or booleans, but its operands are {a.dtype}")
    if op in semantics.WORD_OPERATORS and a.dtype != "int32":
        raise ProgramError.here(f"`{op}` takes int32 words, but its operands are {a.dtype}")
    if op in semantics.FLOAT32_OPERATORS and a.dtype != "float32":
        raise ProgramError.here(f"`{op}` takes float32, but its operands are {a.dtype}")
    constant = constant_value(b)
    if op in _DIVISIONS and constant == 0:
        raise ProgramError.here(f"`{a}` is divided by zero")
    if a.is_index and constant is not None and constant >= 0:
        # These stay indices, so their ranges can be proved.
        if op in ("shl", "shr") and constant < dtypes.BITS[a.dtype] - 1:
            op, b = "mul" if op == "shl" else "floordiv", IntImm(a.dtype, 1 << constant)
        elif op == "and" and constant & (constant + 1) == 0 and constant < dtypes.integer_range(a.dtype)[1]:
            op, b = "floormod", IntImm(a.dtype, constant + 1)
    return fold(node(op, "bool" if op in COMPARISONS else a.dtype, a, b))


def unary(op: str, value: Any) -> Expr:
    """Build an operation on one value. A function of the reals takes an integer as float32."""
    expr = convert(value)
    if expr.dtype in dtypes.FLOATS:
        if op in _BITWISE:
            raise ProgramError.here(f"bitwise `{op}` needs an integer or a boolean, but `{expr}` is {expr.dtype}")
    elif op in _ROUNDING or (op == "abs" and expr.dtype not in dtypes.SIGNED):
        return expr
    elif op == "neg":
        return binary("sub", const(0, expr.dtype), expr)
    elif op == "abs" and expr.is_index:
        return binary("max", expr, -expr)
    elif op in semantics.APPROXIMATE or op == "sqrt":
        expr = cast("float32", expr)
    return fold(node(op, expr.dtype, expr))


def fma(a: Any, b: Any, c: Any) -> Expr:
    """Return `a * b + c`, which in float32 and float64 may be computed with one rounding."""
    product, addend = _unify(binary("mul", a, b), c)
    if product.op != "mul" or product.dtype not in FUSED_DTYPES:
        return product + addend
    return node("fma", product.dtype, *product.args, addend)


def conditional(op: str, condition: Any, if_true: Any, if_false: Any) -> Expr:
    """Build `if_then_else`, which evaluates one side, or `select`, which may evaluate both."""
    a, b = _unify(if_true, if_false)
    return fold(node(op, a.dtype, cast("bool", condition), a, b))


def all_of(conditions: Iterable[Any]) -> Expr:
    """Return the conjunction of conditions. Each is evaluated only if those before it hold."""
    return functools.reduce(lambda a, b: binary("and", a, cast("bool", b)), conditions, convert(True))


def any_of(conditions: Iterable[Any]) -> Expr:
    """Return the disjunction of conditions. Each is evaluated only if those before it fail."""
    return functools.reduce(lambda a, b: binary("or", a, cast("bool", b)), conditions, convert(False))


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """Yield the conditions that `condition` joins with `and`."""
    if condition.op == "and":
        for arg in condition.args:
            yield from conjuncts(arg)
    elif condition is not TRUE:
        yield condition


def ceildiv(a: Any, b: Any) -> Expr:
    """Divide by a positive integer, rounding up."""
    return binary("floordiv", convert(a) + (convert(b) - 1), b)


def product(factors: Iterable[Expr]) -> Expr:
    """Multiply sizes."""
    return functools.reduce(lambda a, b: a * b, factors, convert(ONE))


def row_major(indices: Iterable[Expr], shape: Iterable[Expr]) -> Expr:
    """Return the position of an element in a dense row-major array."""
    position: Expr = ZERO
    for index, extent in zip(indices, shape, strict=True):
        position = as_index(index) if position is ZERO else position * extent + as_index(index)
    return position


def extreme(dtype: str, *, greatest: bool) -> Expr:
    """Return the identity of `min` (the greatest value) or of `max`. For floats it is infinite."""
    if dtype in dtypes.FLOATS:
        return FloatImm(dtype, float("inf" if greatest else "-inf"))
    return IntImm(dtype, dtypes.integer_range(dtype)[greatest])
