"""The functions that define tensors."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, axes_being_defined
from tenloom.ir.stmt import Range
from tenloom.ir.vectors import Vector, split_dtype
from tenloom.ir.visit import subexpressions
from tenloom.te.axis import IterVar
from tenloom.te.formula import Formula
from tenloom.te.intrinsic_calls import IntrinsicCall
from tenloom.te.reduction import Reduce
from tenloom.te.tensor import ComputeOp, PlaceholderOp, Tensor, VectorTensor, is_defining

_OPERATOR_NAMES = {"sub": "subtract", "mul": "multiply", "truediv": "divide"}

_scope_tag: ContextVar[str | None] = ContextVar("tag_scope", default=None)


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give a tag to every operation that is defined in a `with` block, or in a decorated function."""
    token = _scope_tag.set(tag_for(tag))
    try:
        yield
    finally:
        _scope_tag.reset(token)


def tag_for(own: str) -> str:
    """Return the tag of an operation that asks for `own`."""
    enclosing = _scope_tag.get()
    if enclosing is not None and own:
        raise ProgramError.here(
            f"the tag {own!r} is given inside the scope of the tag {enclosing!r}", "Tags do not nest."
        )
    return enclosing or own


def _shape(shape: Any, name: str) -> tuple[Expr, ...]:
    return tuple(Analyzer().simplify(extent) if extent.args else extent for extent in ops.convert_shape(shape, name))


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """Declare an input, float32 unless `dtype` says otherwise."""
    dtype, lanes = split_dtype(dtype)
    if lanes is not None:
        return VectorTensor(placeholder((*_shape(shape, name), lanes), dtype, name))
    dtype = dtypes.canonical("float32" if dtype is None else dtype)
    return PlaceholderOp(name, _shape(shape, name), [dtype]).output(0)


def axis_names(fcompute: Callable[..., Any], rank: int, name: str) -> list[str]:
    """Return a name for each index, from the parameters of a function of them."""
    parameters = list(inspect.signature(fcompute).parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [parameter.name for parameter in positional[:rank]]
    required = sum(parameter.default is parameter.empty for parameter in positional)
    if required > rank or (len(names) < rank and all(p.kind != p.VAR_POSITIONAL for p in parameters)):
        raise ProgramError.here(
            f"{name} has {rank} dimensions, but its function takes {len(positional)} indices",
            "Give the function one parameter for each dimension.",
        )
    return names + [f"i{position}" for position in range(rank - len(names))]


def _check_reductions(body: tuple[Expr, ...], name: str) -> None:
    inner = [arg for value in body for arg in value.args]
    if any(isinstance(expr, Reduce) for expr in subexpressions(*inner)):
        raise ProgramError.here(
            f"a reduction in {name} is part of a larger expression",
            "A reduction must be the whole body of its compute. Give it a compute of its own.",
        )
    if any(isinstance(value, Reduce) for value in body):
        first = body[0]
        parts = [(v.combiner, v.value_index) if isinstance(v, Reduce) else None for v in body]
        if not isinstance(first, Reduce) or parts != [(first.combiner, n) for n in range(len(first.source))]:
            raise ProgramError.here(f"{name} must return all the values of one reduction, in order")


def _applied(fcompute: Callable[..., Any], extents: tuple[Expr, ...], name: str) -> tuple[list[IterVar], Any]:
    """Return the axes that a function takes, and its result. One that calls an intrinsic takes only the outer ones."""
    try:
        names = axis_names(fcompute, len(extents), name)
    except ProgramError:
        with contextlib.suppress(ProgramError, TypeError, AttributeError):
            count = len(inspect.signature(fcompute).parameters)
            if count < len(extents) and isinstance(
                (found := _applied(fcompute, extents[:count], name))[1], IntrinsicCall
            ):
                return found
        raise
    axes = [IterVar(axis_name, Range(ZERO, extent)) for axis_name, extent in zip(names, extents, strict=True)]
    token, inside = axes_being_defined.set(frozenset(axis.var for axis in axes)), is_defining.set(True)
    try:
        return axes, fcompute(*(axis.var for axis in axes))
    finally:
        axes_being_defined.reset(token)
        is_defining.reset(inside)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """Define the tensor whose element at each position is `fcompute(*position)`.

    A function that returns several values defines a tuple of tensors.
    `varargs_names` name the axes that it takes as `*args`.
    """
    extents = _shape(shape, name)
    axes, result = _applied(fcompute, extents, name)
    if varargs_names is not None:
        parameters = inspect.signature(fcompute).parameters.values()
        unnamed = axes[sum(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters) :]
        if len(unnamed) != len(varargs_names):
            raise ProgramError.here(f"{name} takes {len(unnamed)} indices as *args, but {len(varargs_names)} are named")
        for axis, given in zip(unnamed, varargs_names, strict=True):
            axis.var.name = str(given)
    outer, called = len(axes), None
    if isinstance(result, IntrinsicCall):
        axes += [IterVar(f"ax{at}", Range(ZERO, extent)) for at, extent in enumerate(extents[outer:], outer)]
        called, result = (result.intrinsic, outer, len(result.reduce_axis)), result.body(axes[outer:], name)
    elif isinstance(result, Vector):
        axes.append(IterVar("lane", Range(ZERO, result.lanes)))
        result = result.lane(axes[-1].var)
    body = tuple(map(ops.convert, result if isinstance(result, tuple | list) else [result]))
    if not body:
        raise ProgramError.here(f"the function of {name} returns no value")
    _check_reductions(body, name)
    op = ComputeOp(name, axes, Formula.of_body(body), [value.dtype for value in body], tag_for(tag), attrs)
    op.called = called
    return VectorTensor(op.output(0)) if len(axes) > len(extents) else op._results()


def broadcast(op: str, function: Callable[..., Expr], *operands: Any) -> Any:
    """Apply a scalar function to tensors and scalars, matching shapes from the right as NumPy does."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape: list[Expr] = [ONE] * max(tensor.ndim for tensor in tensors)
    for tensor in tensors:
        for position, extent in enumerate(tensor.shape, len(shape) - tensor.ndim):
            if shape[position] is ONE:
                shape[position] = extent
            elif extent is not ONE and extent is not shape[position]:
                shapes = " and ".join(f"{each.name} {list(each.shape)}" for each in tensors)
                raise ProgramError.here(
                    f"cannot broadcast {shapes}", "Each pair of sizes must be the same, or include a 1."
                )

    def element(operand: Any, position: tuple[Expr, ...]) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        own = zip(position[len(position) - operand.ndim :], operand.shape, strict=True)
        return operand(*(ZERO if extent is ONE else index for index, extent in own))

    name = f"T_{_OPERATOR_NAMES.get(op, op)}"
    tag = "" if _scope_tag.get() else "broadcast" if len(tensors) > 1 else "elemwise"
    return compute(shape, lambda *at: function(*(element(each, at) for each in operands)), name, tag)
