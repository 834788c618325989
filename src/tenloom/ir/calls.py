"""Calls out of a kernel, and assertions. The first operand of a call is the callee's name."""

import re
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, explain, user_line
from tenloom.ir import ops, semantics
from tenloom.ir.expr import ZERO, Expr, Load, Pointer, StringImm, node
from tenloom.ir.stmt import Buffer


def _refuse(what: str, *details: str) -> ProgramError:
    return ProgramError(explain(what, user_line(), *details))


def _result_type(dtype: Any) -> str:
    return "void" if dtype in ("", "void", None) else dtypes.canonical(dtype)


def _native_call(op: str, dtype: Any, name: str, args: tuple[Any, ...]) -> Expr:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", name):
        raise _refuse(f"{name!r} is not the name of a native function")
    operands = [arg.data if isinstance(arg, Buffer) else ops.convert(arg) for arg in args]
    # An index takes the width that it was written with, whatever simplification makes of it.
    operands = [node("argument", arg.dtype, arg) if arg.is_index else arg for arg in operands]
    return node(op, _result_type(dtype), StringImm(name), *operands)


def call_extern(dtype: Any, func_name: str, *args: Any) -> Expr:
    """Call a C function: one that this process has loaded, or that an `import_llvm` pragma defines."""
    return _native_call("call_extern", dtype, func_name, args)


def call_pure_extern(dtype: Any, func_name: str, *args: Any) -> Expr:
    """Call a C function that has no effects, so that the call may be moved or repeated."""
    return _native_call("call_pure_extern", dtype, func_name, args)


def call_packed(name: str, *args: Any) -> Expr:
    """Call a registered Python function. It is given buffers as arrays, and numbers and strings as they are."""
    operands: list[Expr] = []
    for arg in args:
        if isinstance(arg, Buffer):
            operands.append(node("array", "handle", Pointer(arg, [ZERO] * len(arg.shape), "rw"), *arg.shape))
        else:
            operands.append(StringImm(arg) if isinstance(arg, str) else ops.convert(arg))
    return node("call_packed", "int32", StringImm(name), *operands)


def call_intrin(dtype: Any, func_name: str, *args: Any) -> Expr:
    """Apply a built-in function by its name, such as `tir.exp`."""
    op = {"fabs": "abs", "nearbyint": "round", "fmod": "mod"}.get(name := func_name.removeprefix("tir."), name)
    if op == "if_then_else" and len(args) == 3:
        return ops.cast(dtype, ops.conditional(op, *args))
    functions = {*semantics.APPROXIMATE, "abs", "sqrt", "floor", "ceil", "trunc", "round", "popcount", "mod"}
    if op not in functions or len(args) != (2 if op in ("pow", "atan2", "mod") else 1):
        raise _refuse(
            f"there is no built-in {func_name} of {len(args)} arguments", "For a C function, use call_extern."
        )
    return ops.cast(dtype, ops.binary(op, *args) if len(args) == 2 else ops.unary(op, *args))


def address_of(element: Any, access: str = "rw") -> Expr:
    """Return the address of a buffer's element."""
    if not isinstance(element, Load) or access not in ("", "r", "w", "rw"):
        raise _refuse("address_of takes an element, such as A[i], and optionally an access mask")
    return Pointer(element.source, element.indices, access)


def assertion(condition: Any, message: str) -> Expr:
    """Stop the kernel with an error unless a condition holds."""
    return node("assert", "void", ops.cast("bool", condition), StringImm(message))
