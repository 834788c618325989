"""The `T.` forms that only classic programs write. Each gives one of script's own."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from tenloom.base import dtypes
from tenloom.classic import absent
from tenloom.classic.tvm.tir import op
from tenloom.classic.tvm.tir.expr import Let
from tenloom.classic.tvm.tir.stmt import Prefetch
from tenloom.ir import ops, vectors
from tenloom.ir.equality import structural_equal
from tenloom.ir.expr import ZERO, Var, constant_value
from tenloom.ir.stmt import Buffer
from tenloom.script import buffers, forms, scalars, tir
from tenloom.script.source import refusal
from tenloom.tir.intrinsics import dot


def _iter_var(v: Any, dom: Any, iter_type: str, thread_tag: str) -> Var:
    if iter_type != "ThreadIndex" or not isinstance(v, Var):
        raise refusal("T.iter_var takes the variable of a thread", "Declare a block's axes with T.axis.")
    return forms.as_thread(v, thread_tag)


def _prefetch(*args: Any) -> Any:
    if not args or not isinstance(args[0], Buffer):
        return tir.prefetch(*args)
    return Prefetch(args[0], [buffers.span_between(*span) for span in args[1]])


def _array(
    data: Any, shape: Any, strides: Any, ndim: Any, arr_dtype: Any, elem_offset: Any, dtype: Any = None
) -> Buffer:
    """Return the buffer that a call is to be given as an array."""
    buffer, offset = buffers.pointee(data)
    is_whole = structural_equal(buffer.shape, shape) and buffers.whole(ndim) == len(shape)
    if not is_whole or offset + elem_offset is not ZERO or ops.convert(strides) is not ZERO:
        raise refusal(f"this array is not the whole of {buffer.name}", "Pass a view of it, from T.match_buffer.")
    if ops.convert(arr_dtype).dtype != buffer.dtype:
        raise refusal(f"{buffer.name} holds {buffer.dtype}")
    return buffer


def _lanes(value: Any, dtype: str) -> list[Any]:
    """Return the lanes that a vector's bits have as another dtype."""
    value = buffers.as_value(value)
    lanes = vectors.lanes_of(value)
    count = len(lanes) * dtypes.BITS[lanes[0].dtype] // dtypes.BITS[dtype]
    return lanes if lanes[0].dtype == dtype else vectors.lanes_of(vectors.reinterpret(f"{dtype}x{count}", value))


def _dot(first: str, second: str, total: str, accumulates: bool = True) -> Callable[..., Any]:
    """Return an instruction that adds neighbouring products into each lane, saturating if those have 16 bits."""

    def instruction(*operands: Any) -> Any:
        if len(operands) != 2 + accumulates:
            raise refusal(f"this instruction takes {2 + accumulates} operands")
        left, right = _lanes(operands[-2], first), _lanes(operands[-1], second)
        depth, wide = dtypes.BITS[total] // dtypes.BITS[first], "int32" if total == "int16" else total
        sums = [dot(left[at : at + depth], right[at : at + depth], wide) for at in range(0, len(left), depth)]
        if total == "int16":
            sums = [ops.cast(total, ops.binary("max", ops.binary("min", each, 32767), -32768)) for each in sums]
        if accumulates:
            sums = [start + each for start, each in zip(_lanes(operands[0], total), sums, strict=True)]
        return vectors.shuffle(sums, range(len(sums)))

    return instruction


# The machine instructions that hand-written intrinsics call, by their meaning. So they build for any target.
_INSTRUCTIONS = {
    r"x86\.avx512\.vpdpbusd\.\d+": _dot("uint8", "int8", "int32"),
    r"x86\.avx512\.vpdpwssd\.\d+": _dot("int16", "int16", "int32"),
    r"x86\.(avx512\.pmaddubs\.w\.512|avx2\.pmadd\.ub\.sw|ssse3\.pmadd\.ub\.sw\.128)": _dot(
        "uint8", "int8", "int16", False
    ),
    r"x86\.(avx512\.pmaddw\.d\.512|(avx2|sse2)\.pmadd\.wd)": _dot("int16", "int16", "int32", False),
    r"aarch64\.neon\.sdot(\..*)?": _dot("int8", "int8", "int32"),
    r"aarch64\.neon\.udot(\..*)?": _dot("uint8", "uint8", "uint32"),
}


def _llvm_intrinsic(*args: Any, dtype: Any = None) -> Any:
    result, (name, *operands) = scalars._result_first(args, dtype, "T.call_llvm_pure_intrin")
    for pattern, instruction in _INSTRUCTIONS.items():
        if isinstance(name, str) and re.fullmatch(rf"llvm\.{pattern}", name):
            return vectors.reinterpret(result, instruction(*operands[1:]))
    return tir.call_llvm_pure_intrin(*args, dtype=dtype)


def _dp4a(vec1: Any, vec2: Any, acc: Any = 0) -> Any:
    left, right = (vectors.lanes_of(buffers.as_value(each)) for each in (vec1, vec2))
    if len(left) != 4 or len(right) != 4:
        left, right = _lanes(vec1, "int8"), _lanes(vec2, "int8")
    return acc + dot(left, right, "int32")


def _let_expression(expr: Any, where: Mapping[Any, Any]) -> forms.Scoped:
    """Expressions are values, and equal ones are one object, so the value is put in the variable's place."""
    if not isinstance(where, Mapping) or len(where) != 1 or not isinstance(var := next(iter(where)), Var):
        raise refusal("T.Let takes one declared variable", "Write T.Let(x + 1, where={x: value}).")
    return forms.Scoped(Let(var, ops.convert(where[var]), expr), (var,))


def _let(v: Any, value: Any, body: Any = None) -> Any:
    return forms.let(value, var=v) if body is None else _let_expression(body, {v: value})


def _allocate(extents: Any, dtype: Any, scope: str = "global", condition: Any = None, annotations: Any = None) -> Any:
    """An allocation is never a call of the runtime, as `disable_lower_builtin` asks."""
    if condition is not None and constant_value(ops.convert(condition)) != 1:
        raise refusal("an allocation has no condition", "Put it under an `if`.")
    absent.options("script.tir.allocate", annotations=set(annotations or ()) - {"disable_lower_builtin"})
    return forms.allocate(extents, dtype, scope)


FORMS: dict[str, Any] = {
    "Let": _let_expression,
    "allocate": _allocate,
    "BufferLoad": lambda buffer, indices: buffers.subscripted(buffer, list(indices)),
    "Call": lambda dtype, op_name, args: op.call_intrin(dtype, op_name, *args),
    "buffer": tir.Buffer,
    "call_cpacked": tir.call_packed,
    "call_llvm_intrin": _llvm_intrinsic,
    "call_llvm_pure_intrin": _llvm_intrinsic,
    "dp4a": _dp4a,
    "iter_var": _iter_var,
    "let": _let,
    "llvm_lookup_intrinsic_id": str,  # A call takes the name itself.
    "prefetch": _prefetch,
    "range": tir.serial,
    "tvm_call_cpacked": tir.call_packed,
    "tvm_stack_make_array": _array,
    "tvm_stack_make_shape": lambda *sizes, dtype=None: ops.convert_shape(sizes, "the array"),
    "undef": op.undef,
    "void": None,
}
