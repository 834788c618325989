"""Specializes a function: gives its symbolic dimensions and scalar parameters values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.equality import structural_equal
from tenloom.ir.expr import FALSE, TRUE, VSCALE, ZERO, Expr, IntImm, SizeVar, Var, index_const
from tenloom.ir.stmt import Buffer, PrimFunc
from tenloom.ir.visit import expressions, map_layout, replace_buffers, substitute, substitute_in


@deep_recursion()
def with_values(function: PrimFunc, values: Mapping[Var, Expr]) -> PrimFunc:
    """Replace variables throughout a function, and drop those that are parameters."""
    buffers = {
        param: map_layout(param, lambda part: substitute(part, values))
        for param in function.params
        if isinstance(param, Buffer)
    }
    params = tuple(
        buffers[each] if isinstance(each, Buffer) else each for each in function.params if each not in values
    )
    body = replace_buffers(substitute_in(function.body, values), {a: b for a, b in buffers.items() if a is not b})
    requirements = [replace(each, condition=substitute(each.condition, values)) for each in function.requirements]
    for each in requirements:
        if each.condition is FALSE:
            raise ProgramError.here(each.message)
    kept = tuple(each for each in requirements if each.condition is not TRUE)
    return PrimFunc(params, body, kept, function.attrs)


def with_vector_scale(function: PrimFunc, vector_bytes: int) -> PrimFunc:
    """Give `vscale()` its value for vector registers of a width."""
    shapes = [extent for param in function.params if isinstance(param, Buffer) for extent in param.shape]
    used = [*shapes, *(each.condition for each in function.requirements), *expressions(function.body)]
    if not any(VSCALE in expr.free for expr in used):
        return function
    return with_values(function, {VSCALE: index_const(max(1, vector_bytes // 16))})


def _layout_pairs(param: Buffer, given: Any) -> list[tuple[Expr, Expr]]:
    if not isinstance(given, Buffer) or (given.dtype, len(given.shape)) != (param.dtype, len(param.shape)):
        what = f"{param.name} must be given a buffer of {param.dtype} with {len(param.shape)} dimensions"
        raise ProgramError.here(what, "Make one with tir.decl_buffer.")
    pairs = [*zip(param.shape, given.shape, strict=True), *zip(param.strides, given.strides, strict=False)]
    return pairs + [(param.elem_offset, given.elem_offset)] * (param.elem_offset is not ZERO)


def _scalar(var: Var, given: Any) -> Expr:
    value = ops.const(given, var.dtype) if isinstance(given, int | float | IntImm) else ops.convert(given)
    if value.reads or (value.dtype != var.dtype and not (value.is_index and var.is_index)):
        raise ProgramError.here(f"{var.name} cannot be `{value}`", f"It needs a constant or a size of {var.dtype}.")
    if isinstance(var, SizeVar) and isinstance(value, IntImm) and value.value < 0:
        raise ProgramError.here(f"the size {var.name} cannot be {value}")
    return value if var.is_index else ops.as_data(value, var.dtype)


def specialized(function: PrimFunc, param_map: Mapping[Any, Any]) -> PrimFunc:
    """Return a function with some parameters or sizes fixed. A buffer fixes the sizes of its parameter."""
    buffers = [param for param in function.params if isinstance(param, Buffer)]
    layouts = [part for each in buffers for part in (*each.shape, *each.strides, each.elem_offset)]
    known = {*function.params, *(var for part in layouts for var in part.free)}
    pairs: list[tuple[Expr, Any]] = []
    for key, given in param_map.items():
        if key not in known:
            raise ProgramError.here(f"{getattr(key, 'name', key)!r} is neither a parameter nor a size of this function")
        pairs += _layout_pairs(key, given) if isinstance(key, Buffer) else [(key, _scalar(key, given))]
    values: dict[Var, Expr] = {}
    for declared, given in pairs:
        if isinstance(declared, Var) and declared is not given:
            values.setdefault(declared, given)
    for declared, given in pairs:
        found = substitute(declared, values)
        if not structural_equal(ops.cast("int64", found), ops.cast("int64", given)) and declared is not given:
            raise ProgramError.here(f"`{declared}` cannot be both {found} and {given}")
    result = with_values(function, values)
    for param in result.params:
        if isinstance(param, Buffer):
            ops.convert_shape(param.shape, param.name)
    return result.with_body(result.body)
