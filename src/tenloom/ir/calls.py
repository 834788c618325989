"""Calls out of a kernel, and assertions. The first operand of a call is the callee's name."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.base.files import extension
from tenloom.ir import ops, semantics
from tenloom.ir.expr import EFFECTS, FALSE, ZERO, Expr, IntImm, Load, Pointer, StringImm, node
from tenloom.ir.stmt import ROOT_ATTRS, Block, Buffer, For, PrimFunc
from tenloom.ir.visit import statements, subexpressions

NATIVE_CALLS = frozenset({"call_extern", "call_pure_extern"})
# Instructions of tensor cores. Each is a call by that name, and `matrices` says what it does.
MATRIX_INSTRUCTIONS = ("tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_mma_sync", "tvm_store_matrix_sync")
# A thread's stores to shared memory between a begin and a commit are a group. They may land as late as the first
# wait whose operand, the number of groups that can stay under way, leaves that group out.
BEGIN_COPIES, COMMIT_COPIES, WAIT_COPIES = COPY_MARKS = "begin_copies", "commit_copies", "wait_copies"
# Hopper's instructions, which `warpgroups` defines. Its products are waited for in groups, as copies are.
WARPGROUP_INSTRUCTIONS = ("copy_panel", "warpgroup_mma")
BEGIN_PRODUCTS, COMMIT_PRODUCTS, WAIT_PRODUCTS = PRODUCT_MARKS = "begin_products", "commit_products", "wait_products"
INSTRUCTIONS = (*MATRIX_INSTRUCTIONS, *WARPGROUP_INSTRUCTIONS)
# The loop pragma or block attribute that holds LLVM IR, or the path of a .ll file.
IMPORT_LLVM = "import_llvm"

# The LLVM intrinsics that every target has and that are defined on every value, by number of operands.
_FLOAT_INTRINSICS = {
    **dict.fromkeys(("sqrt", "fabs", "floor", "ceil", "trunc", "round", "rint", "nearbyint"), 1),
    **dict.fromkeys(("exp", "exp2", "log", "log2", "log10", "sin", "cos"), 1),
    **dict.fromkeys(("pow", "copysign", "minnum", "maxnum", "minimum", "maximum"), 2),
    **dict.fromkeys(("fma", "fmuladd"), 3),
}
_INTEGER_INTRINSICS = {
    **dict.fromkeys(("ctpop", "ctlz", "cttz", "abs", "bitreverse", "bswap"), 1),
    **dict.fromkeys(("smin", "smax", "umin", "umax", "sadd.sat", "ssub.sat", "uadd.sat", "usub.sat"), 2),
    **dict.fromkeys(("fshl", "fshr"), 3),
}


def _result_type(dtype: Any) -> str:
    return "void" if dtype in ("", "void", None) else "handle" if dtype == "handle" else dtypes.canonical(dtype)


def _operand(arg: Any) -> Expr:
    return arg.data if isinstance(arg, Buffer) else StringImm(arg) if isinstance(arg, str) else ops.convert(arg)


def _intrinsic(dtype: str, name: str, operands: list[Expr]) -> tuple[str, list[Expr]]:
    """Return an LLVM intrinsic's full name and operands. LLVM would end the process on a wrong one."""
    stem = re.sub(r"^llvm\.|\.[if]\d+$", "", name)
    table = _FLOAT_INTRINSICS if dtype in dtypes.FLOATS else _INTEGER_INTRINSICS if dtype in dtypes.INTEGERS else {}
    if stem not in table or (stem == "bswap" and dtypes.BITS[dtype] == 8):
        known = ", ".join(sorted(table or _FLOAT_INTRINSICS | _INTEGER_INTRINSICS))
        remedy = "For another, define a function that calls it with the import_llvm pragma."
        raise ProgramError.here(f"there is no LLVM intrinsic {name} of {dtype}", f"There are: {known}.", remedy)
    # These take a flag that would leave one result undefined. It is always defined here.
    flag: list[Expr] = [FALSE] if stem in ("ctlz", "cttz", "abs") else []
    values = operands[: table[stem]] if flag else operands
    if len(values) != table[stem] or any(value.dtype != dtype for value in values):
        raise ProgramError.here(f"{name} takes {table[stem]} operands of {dtype}")
    return f"llvm.{stem}.{'f' if dtype in dtypes.FLOATS else 'i'}{dtypes.BITS[dtype]}", [*values, *flag]


def _native_call(op: str, dtype: Any, name: str, args: tuple[Any, ...]) -> Expr:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", name):
        raise ProgramError.here(f"{name!r} is not the name of a native function")
    operands = [_operand(arg) for arg in args]
    if name in MATRIX_INSTRUCTIONS:  # A fragment's filling is converted back.
        operands = [ops.cast("float32", arg) if arg.dtype.endswith("float16") else arg for arg in operands]
    if {"float16", "bfloat16"} & {_result_type(dtype), *(arg.dtype for arg in operands)}:
        raise ProgramError.here(f"{name} cannot take or return a 16-bit float", 'Convert it with .astype("float32").')
    if name.startswith(("tenloom_", "tenloom.")):
        raise ProgramError.here(f"the name {name} is reserved for generated code")
    if name.startswith("llvm."):
        name, operands = _intrinsic(_result_type(dtype), name, operands)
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
    if not isinstance(name, str):
        raise ProgramError.here(
            f"call_packed is given {name!r}", "Give it the name of a function from register_func first."
        )
    operands: list[Expr] = []
    for arg in args:
        if isinstance(arg, Buffer):
            operands.append(node("array", "handle", Pointer(arg, [ZERO] * len(arg.shape), "rw"), *arg.shape))
        else:
            operands.append(_operand(arg))
    return node("call_packed", "int32", StringImm(name), *operands)


def call_intrin(dtype: Any, func_name: str, *args: Any) -> Expr:
    """Apply a built-in function by its name, such as `tir.exp`."""
    op = {"fabs": "abs", "nearbyint": "round", "fmod": "mod"}.get(name := func_name.removeprefix("tir."), name)
    if op == "tvm_storage_sync" and [getattr(arg, "value", arg) for arg in args] in (
        ["shared"],
        ["shared.dyn"],
        ["warp"],
    ):
        return barrier()
    if op in INSTRUCTIONS:
        return call_extern("void", op, *args)
    if op == "reinterpret" and len(args) == 1:
        return ops.reinterpret(dtype, *args)
    if op == "if_then_else" and len(args) == 3:
        return ops.cast(dtype, ops.conditional(op, *args))
    functions = {*semantics.APPROXIMATE, "abs", "sqrt", "floor", "ceil", "trunc", "round", "popcount", "mod"}
    if op not in functions or len(args) != (2 if op in (*semantics.BINARY_FUNCTIONS, "mod") else 1):
        raise ProgramError.here(
            f"there is no built-in {func_name} of {len(args)} arguments", "For a C function, use call_extern."
        )
    return ops.cast(dtype, ops.binary(op, *args) if len(args) == 2 else ops.unary(op, *args))


def address_of(element: Any, access: str = "rw") -> Expr:
    """Return the address of a buffer's element."""
    if not isinstance(element, Load) or access not in ("", "r", "w", "rw"):
        raise ProgramError.here("address_of takes an element, such as A[i], and optionally an access mask")
    return Pointer(element.source, element.indices, access)


def assertion(condition: Any, message: str) -> Expr:
    """Stop the kernel with an error unless a condition holds."""
    return node("assert", "void", ops.cast("bool", condition), StringImm(message))


def ret(val: Any) -> Expr:
    """End the function, which returns a number."""
    value = ops.convert(val)
    if value.dtype not in dtypes.BITS:
        raise ProgramError.here(f"a function returns a number, and `{value}` is not one")
    return node("ret", "void", value)


def call_llvm_pure_intrin(dtype: Any, name: str, num_signature: Any, *args: Any) -> Expr:
    """Apply a portable LLVM intrinsic to scalars. `num_signature` is how many of them choose its overload."""
    count = ops.convert(num_signature)
    if not isinstance(count, IntImm) or not 0 <= count.value <= len(args):
        raise ProgramError.here(
            f"the operands of {name} must come after their number", 'Pass tir.const(n, "uint32") first.'
        )
    if not str(name).startswith("llvm."):
        raise ProgramError.here(f"{name!r} is not the name of an LLVM intrinsic", "For a C function, use call_extern.")
    if name in ("llvm.prefetch", "llvm.prefetch.p0") and args and isinstance(place := ops.convert(args[0]), Pointer):
        return node("prefetch", "void", Pointer(place.source, place.indices, ""))
    return _native_call("call_pure_extern", dtype, name, args)


call_llvm_intrin = call_llvm_pure_intrin


def barrier() -> Expr:
    """Wait until every thread of the block has come here, and see what they have written."""
    return node("barrier", "void")


def allreduce(op: str, value: Expr, tags: Iterable[str]) -> Expr:
    """Combine a value across the threads that differ only along some tags. It can only be the value of a `Let`."""
    return node("allreduce", value.dtype, StringImm(op), value, *map(StringImm, tags))


def identity_of(op: str, dtype: str) -> Expr:
    """Return an operator's identity element."""
    if op in ("min", "max"):
        return ops.extreme(dtype, greatest=op == "min")
    return ops.cast(dtype, {"mul": 1, "and": -1}.get(op, 0))


def has_effects(expr: Expr) -> bool:
    """Tell whether evaluating an expression does more than read memory and check indices."""
    return expr.reads and any(part.op in EFFECTS and part.op != "checked" for part in subexpressions(expr))


def text_of(operand: Expr) -> str:
    """Return the name or the message that is an operand of a call."""
    assert isinstance(operand, StringImm)
    return operand.value


def array_parts(operand: Expr) -> tuple[Pointer, tuple[Expr, ...], tuple[Expr, ...]] | None:
    """Return the first element, the shape and any strides of an array given to `call_packed`."""
    if operand.op not in ("array", "strided_array"):
        return None
    first, *sizes = operand.args
    assert isinstance(first, Pointer)
    rank = len(sizes) if operand.op == "array" else len(sizes) // 2
    return first, tuple(sizes[:rank]), tuple(sizes[rank:])


def _llvm_text(value: Any) -> str:
    value = value.value if isinstance(value, StringImm) else value
    if not isinstance(value, str | os.PathLike):
        raise ProgramError.here(f"import_llvm is given {value!r}", "Give it LLVM IR, or the path of a .ll file.")
    if isinstance(value, str) and ("\n" in value or extension(value) not in (".ll", ".bc")):
        return value
    try:
        return Path(value).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ProgramError.here(f"import_llvm cannot read {value} as LLVM IR text", str(error)) from None


def imported_llvm(function: PrimFunc) -> tuple[str, ...]:
    """Return the text of each piece of LLVM IR that a function imports."""
    given = list(function.attrs.get(IMPORT_LLVM, ()))
    for stmt in statements(Block("root", (), function.body, attrs=function.attrs.get(ROOT_ATTRS, {}))):
        annotations = stmt.pragmas if isinstance(stmt, For) else stmt.attrs if isinstance(stmt, Block) else {}
        given += [value for key, value in annotations.items() if key.removeprefix("pragma_") == IMPORT_LLVM]
    return tuple(dict.fromkeys(map(_llvm_text, given)))
