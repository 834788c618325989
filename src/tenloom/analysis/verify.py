"""The verifier: scopes, ranks, types, loop kinds that would break a reduction, and what blocks declare."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from tenloom.analysis.accesses import Place
from tenloom.analysis.claims import verify_claims
from tenloom.analysis.labels import reduction_variables
from tenloom.arith.linear import form_of
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, ScheduleError, explain
from tenloom.base.limits import deep_recursion
from tenloom.ir import ops
from tenloom.ir.expr import ONE, VSCALE, Expr, Load, Var
from tenloom.ir.stmt import (
    HAND_WRITTEN,
    PROVED_SAFE,
    THREAD_TAGS,
    Allocate,
    Block,
    Buffer,
    BufferRegion,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    View,
    While,
)
from tenloom.ir.visit import buffers_written, children, loads, own_expressions, statements

__all__ = ["map_unproved", "reduction_variables", "size_variables", "verify", "verify_structure"]


@dataclass(frozen=True)
class _Scope:
    variables: frozenset[Var]
    buffers: Mapping[Buffer, int]  # How many loops lie outside each one's allocation.
    loops: tuple[For, ...] = ()


def given_sizes(function: PrimFunc) -> frozenset[Var]:
    """Return the scalar parameters and the variables in the parameters' shapes."""
    parts = [part for param in function.params for part in (param.shape if isinstance(param, Buffer) else [param])]
    return frozenset().union(*(part.free for part in parts)) - VSCALE.free


def size_variables(function: PrimFunc) -> frozenset[Var]:
    """Return the variables that have a value on entry: those that a call gives, and the machine's `vscale`."""
    return given_sizes(function) | VSCALE.free


@deep_recursion()
def verify(function: PrimFunc) -> None:
    """Raise if a function is malformed, or if a block certainly does other than it declares."""

    def check(stmt: Stmt, place: Place) -> Stmt:
        verify_claims(stmt, place)
        return stmt

    verify_structure(function)
    map_unproved(function, check)


def map_unproved(function: PrimFunc, change: Callable[[Stmt, Place], Stmt]) -> PrimFunc:
    """Apply `change` to the body, or only to its hand-written blocks if the rest is proved safe."""
    if not function.attrs.get(PROVED_SAFE):
        return replace(function, body=change(function.body, Place.at_entry(function)))

    def is_hand_written(stmt: Stmt) -> bool:
        return isinstance(stmt, Block) and bool(stmt.attrs.get(HAND_WRITTEN))

    def visit(stmt: Stmt, place: Place) -> Stmt:
        if is_hand_written(stmt):
            return change(stmt, place)
        return place.map_inside(stmt, visit) if any(map(is_hand_written, statements(stmt))) else stmt

    if not any(map(is_hand_written, statements(function.body))):
        return function
    return replace(function, body=visit(function.body, Place.at_entry(function)))


def verify_structure(function: PrimFunc) -> None:
    """Raise if a name is used out of its scope, or a rank or a type is wrong."""
    buffers = {param: 0 for param in function.params if isinstance(param, Buffer)}
    if len({*map(id, function.params)}) < len(function.params):
        raise ProgramError.here("one buffer or variable is a parameter twice")
    scope = _Scope(size_variables(function), buffers)
    for requirement in function.requirements:
        _verify_expression(requirement.condition, scope)
    _verify_statement(function.body, scope)


def _verify_expression(expr: Expr, scope: _Scope) -> None:
    for var in expr.free - scope.variables:
        raise ProgramError(
            explain(
                f"nothing gives the variable {var} a value",
                "",
                "A size must appear in an argument's shape, or be an argument itself.",
            )
        )
    for load in loads(expr):
        _verify_access(load.source, load.indices, scope)


def _verify_integers(exprs: Iterable[Expr], role: str) -> None:
    for expr in exprs:
        if expr.dtype not in dtypes.INTEGERS:
            raise ProgramError.here(f"{role} must be an integer, but `{expr}` is {expr.dtype}")


def _verify_in_scope(buffer: Buffer, scope: _Scope) -> None:
    if buffer not in scope.buffers:
        raise ProgramError.here(f"{buffer.name} is used where it is neither an argument nor allocated")


def _verify_access(buffer: Buffer, indices: tuple[Expr, ...], scope: _Scope) -> None:
    _verify_in_scope(buffer, scope)
    if len(indices) not in (1, len(buffer.shape)):
        raise ProgramError.here(f"{Load(buffer, indices)} needs {len(buffer.shape)} indices")
    _verify_integers(indices, "an index")


def _verify_region(box: BufferRegion, scope: _Scope) -> None:
    _verify_in_scope(box.buffer, scope)
    if len(box.region) != len(box.buffer.shape):
        raise ProgramError.here(
            f"a region of {box.buffer.name} has {len(box.region)} dimensions, not {len(box.buffer.shape)}"
        )
    _verify_integers([end for span in box.region for end in (span.min, span.extent)], "the end of a region")


def _verify_value(value: Expr, dtype: str, stmt: Stmt) -> None:
    if value.dtype != dtype and not (value.is_index and dtype in ("int32", "int64")):
        doing = f"`{stmt}` stores" if isinstance(stmt, Store) else "a let puts"
        raise ProgramError.here(f"{doing} {value.dtype} into {dtype}", "Convert the value with .astype().")


def _verify_condition(condition: Expr) -> None:
    if condition.dtype != "bool":
        raise ProgramError.here(f"the condition `{condition}` is {condition.dtype}, not bool")


def _verify_statement(stmt: Stmt, scope: _Scope) -> None:
    for expr in own_expressions(stmt):
        _verify_expression(expr, scope)
    match stmt:
        case Store():
            _verify_access(stmt.buffer, stmt.indices, scope)
            _verify_value(stmt.value, stmt.buffer.dtype, stmt)
        case If() | While():
            _verify_condition(stmt.condition)
        case For():
            _verify_loop(stmt)
            scope = replace(_binding(scope, stmt.var), loops=(*scope.loops, stmt))
        case Let():
            if not stmt.var.is_index or stmt.value.dtype not in dtypes.INTEGERS:
                _verify_value(stmt.value, stmt.var.dtype, stmt)
            scope = _binding(scope, stmt.var)
        case Allocate():
            scope = _declaring(scope, dict.fromkeys(stmt.buffers, len(scope.loops)))
        case View():
            scope = _inside_view(stmt, scope)
        case Block():
            scope = _inside_block(stmt, scope)
    for child in children(stmt):
        _verify_statement(child, scope)


def _verify_loop(loop: For) -> None:
    _verify_integers((loop.var, loop.min, loop.extent), "a loop's counter")
    if loop.kind is LoopKind.THREAD and loop.thread not in THREAD_TAGS:
        raise ProgramError.here(
            f"the loop {loop.var} is bound to {loop.thread!r}", f"The threads are: {', '.join(THREAD_TAGS)}."
        )


def _inside_view(view: View, scope: _Scope) -> _Scope:
    buffer, source = view.buffer, view.source
    _verify_region(source, scope)
    what = f"{buffer.name} does not match its region of {source.buffer.name}"
    if buffer.dtype != source.buffer.dtype:
        raise ProgramError.here(what, f"It holds {buffer.dtype}, and {source.buffer.name} holds {source.buffer.dtype}.")
    extents = [span.extent for span in source.region]
    shape = [ONE] * (len(extents) - len(buffer.shape)) + list(buffer.shape)
    gaps = [
        form_of(ops.as_index(size)) - form_of(ops.as_index(extent))
        for size, extent in zip(shape, extents, strict=False)
    ]
    if len(shape) > len(extents) or any(gap.const and not gap.terms for gap in gaps):
        raise ProgramError.here(what, f"Its shape is {list(buffer.shape)}, and the region's is {extents}.")
    layout = (*buffer.shape, *buffer.strides, buffer.elem_offset)
    scope = replace(scope, variables=scope.variables.union(part for part in layout if isinstance(part, Var)))
    for part in layout:
        _verify_expression(part, scope)
    return _declaring(scope, {buffer: scope.buffers[source.buffer]})


def _inside_block(block: Block, scope: _Scope) -> _Scope:
    _verify_condition(block.predicate)
    _verify_reduction_loops(block, scope)
    scope = _binding(scope, *(axis.var for axis in block.axes))
    _verify_integers([part for axis in block.axes for part in (axis.var, axis.value)], "a block's axis")
    for box in (*(block.reads or ()), *(block.writes or ())):
        _verify_region(box, scope)
    return scope


def _declaring(scope: _Scope, depths: Mapping[Buffer, int]) -> _Scope:
    for buffer in depths:
        if buffer in scope.buffers:
            raise ProgramError.here(f"the buffer {buffer.name} is declared twice, one inside the other")
    return replace(scope, buffers={**scope.buffers, **depths})


def _binding(scope: _Scope, *variables: Var) -> _Scope:
    for var in scope.variables.intersection(variables):
        raise ProgramError(f"the variable {var} is bound twice, one inside the other")
    return replace(scope, variables=scope.variables.union(variables))


def _verify_reduction_loops(block: Block, scope: _Scope) -> None:
    reducing = reduction_variables(block)
    if not reducing:
        return
    shared_from = min([scope.buffers.get(buffer, len(scope.loops)) for buffer in buffers_written(block)], default=0)
    for loop in scope.loops[shared_from:]:
        if loop.var in reducing and loop.kind in (LoopKind.PARALLEL, LoopKind.VECTORIZED):
            raise ScheduleError(
                explain(
                    f"the {loop.kind.value} loop {loop.var} is a reduction loop of {block.name}",
                    loop.origin,
                    "Its iterations accumulate into one cell, so they would race.",
                    "To spread the reduction, rfactor it first.",
                )
            )
