"""The structural verifier: scopes, ranks, types, and loop kinds that would break a reduction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tenloom.base.errors import ProgramError, ScheduleError, explain
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.stmt import Allocate, Block, Buffer, For, If, Let, LoopKind, PrimFunc, Stmt, Store
from tenloom.ir.visit import buffers_written, children, loads, own_expressions


@dataclass(frozen=True)
class _Scope:
    variables: frozenset[Var]
    buffers: Mapping[Buffer, int]  # How many loops lie outside each one's allocation.
    loops: tuple[For, ...] = ()


def size_variables(function: PrimFunc) -> frozenset[Var]:
    """Return the scalar parameters and the variables in the parameters' shapes."""
    parts = [part for param in function.params for part in (param.shape if isinstance(param, Buffer) else [param])]
    return frozenset().union(*(part.free for part in parts))


def verify(function: PrimFunc) -> None:
    """Raise if a function is malformed."""
    buffers = {param: 0 for param in function.params if isinstance(param, Buffer)}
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


def _verify_access(buffer: Buffer, indices: tuple[Expr, ...], scope: _Scope) -> None:
    if buffer not in scope.buffers:
        raise ProgramError(f"{buffer.name} is used where it is neither an argument nor allocated")
    if len(indices) not in (1, len(buffer.shape)):
        raise ProgramError(f"{Load(buffer, indices)} needs {len(buffer.shape)} indices")


def _verify_statement(stmt: Stmt, scope: _Scope) -> None:
    for expr in own_expressions(stmt):
        _verify_expression(expr, scope)
    match stmt:
        case Store():
            _verify_access(stmt.buffer, stmt.indices, scope)
            converts = stmt.value.is_index and stmt.buffer.dtype in ("int32", "int64")
            if stmt.value.dtype != stmt.buffer.dtype and not converts:
                raise ProgramError(f"`{stmt}` stores {stmt.value.dtype} into {stmt.buffer.dtype}")
        case If() if stmt.condition.dtype != "bool":
            raise ProgramError(f"the condition `{stmt.condition}` is {stmt.condition.dtype}, not bool")
        case For():
            scope = replace(_binding(scope, stmt.var), loops=(*scope.loops, stmt))
        case Let():
            scope = _binding(scope, stmt.var)
        case Allocate():
            depths = dict.fromkeys(stmt.buffers, len(scope.loops))
            scope = replace(scope, buffers={**scope.buffers, **depths})
        case Block():
            _verify_reduction_loops(stmt, scope)
            scope = _binding(scope, *(axis.var for axis in stmt.axes))
    for child in children(stmt):
        _verify_statement(child, scope)


def _binding(scope: _Scope, *variables: Var) -> _Scope:
    for var in scope.variables.intersection(variables):
        raise ProgramError(f"the variable {var} is bound twice, one inside the other")
    return replace(scope, variables=scope.variables.union(variables))


def reduction_variables(block: Block) -> frozenset[Var]:
    """Return the variables that move a block along its reduction but not to another cell."""
    reducing = frozenset().union(*(axis.value.free for axis in block.axes if axis.reduces))
    return reducing.difference(*(axis.value.free for axis in block.axes if not axis.reduces))


def _verify_reduction_loops(block: Block, scope: _Scope) -> None:
    reducing = reduction_variables(block)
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
