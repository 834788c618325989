"""Ways to define a stage, and the conversions of elements, that operators share."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tenloom import te
from tenloom.base import dtypes
from tenloom.ir import ops
from tenloom.ir.expr import Expr, StringImm
from tenloom.ir.expr import node as raw_node
from tenloom.te import IterVar, Tensor
from tenloom.topi.sizes import broadcast_index, broadcast_shape, refuse

# Tags say what kind of stage it is. Hand-written schedules look for them.
ELEMWISE, BROADCAST, INJECTIVE = "elemwise", "broadcast", "injective"
COMM_REDUCE, COMM_REDUCE_IDX = "comm_reduce", "comm_reduce_idx"

Position = list[Any]


def define_all(
    shape: Sequence[Any], element: Callable[[Position], Any], name: str, tag: str, axes: Sequence[str] = ()
) -> Any:
    """Like `te.compute`, for a function of the whole position. The axes are `ax0`, `ax1`... unless named."""

    def function(*at: Expr) -> Any:
        return element(list(at))

    names = axes or [f"ax{position}" for position in range(len(shape))]
    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in names]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return te.compute(shape, function, name, tag)


def define(
    shape: Sequence[Any], element: Callable[[Position], Any], name: str, tag: str = INJECTIVE, axes: Sequence[str] = ()
) -> Tensor:
    """Define one tensor by a function of the whole position."""
    tensor: Tensor = define_all(shape, element, name, tag, axes)
    return tensor


def mapped(x: Tensor, function: Callable[[Expr], Any], name: str) -> Tensor:
    """Apply a scalar function to each element."""
    return define(x.shape, lambda at: function(x(*at)), name, ELEMWISE)


def stretched(operand: Any, at: Sequence[Any]) -> Any:
    """Return the element of a tensor that broadcasts to a position. A scalar is the same everywhere."""
    return operand(*broadcast_index(operand.shape, at)) if isinstance(operand, Tensor) else operand


def combined(name: str, function: Callable[..., Any], *operands: Any) -> Tensor:
    """Apply a scalar function to tensors and scalars, broadcasting them."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape = broadcast_shape(name, [tensor.shape for tensor in tensors], *tensors)
    return define(shape, lambda at: function(*(stretched(each, at) for each in operands)), f"T_{name}", BROADCAST)


def chosen(index: Expr, starts: Sequence[Any], values: Sequence[Expr]) -> Expr:
    """Return the value whose range holds an index, by bisection."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return te.if_then_else(
        index < starts[half], chosen(index, starts[:half], values[:half]), chosen(index, starts[half:], values[half:])
    )


def spans(sizes: Sequence[Any], names: Sequence[str] = ()) -> list[IterVar]:
    """Make a reduction axis for each size, named `k0`, `k1`... unless told otherwise."""
    return [te.reduce_axis((0, size), names[n] if names else f"k{n}") for n, size in enumerate(sizes)]


def scalar(value: Any, dtype: str) -> Expr:
    """Return a number, an expression or a tensor of one element as an expression of a dtype."""
    if isinstance(value, Tensor):
        if any(size != 1 for size in value.shape):
            raise refuse("a scalar argument", f"{value.name} {list(value.shape)} must have one element")
        value = value(*[0] * value.ndim)
    return ops.const(value, dtype) if isinstance(value, int | float) else ops.cast(dtype, value)


def as_subscript(value: Expr) -> Expr:
    """Return an element of a tensor of indices as an exact index."""
    return ops.as_index(value if value.dtype in dtypes.INTEGERS else value.astype("int64"))


def checked_index(value: Expr, limit: Any, fault: str) -> Expr:
    """Return an element as an index. Unless it is from 0 to below `limit`, the kernel stops and says `fault`."""
    return raw_node("checked", "int64", as_subscript(value), ops.convert(limit), StringImm(fault))


def working_dtype(dtype: str) -> str:
    """Return the dtype in which to accumulate. A sum of ones in 16-bit floats would stop at 2,048, or at 256."""
    return "float32" if dtype in dtypes.HALVES else dtype


def result_dtype(out_dtype: Any, default: str) -> str:
    """Return the dtype that an `out_dtype` argument asks for."""
    return (
        default if out_dtype is None or (isinstance(out_dtype, str) and not out_dtype) else dtypes.canonical(out_dtype)
    )


def converted(x: Tensor, dtype: str, name: str = "T_cast") -> Tensor:
    """Return a tensor in a dtype, with no new stage if it has it already."""
    return x if x.dtype == dtype else mapped(x, lambda value: value.astype(dtype), name)


def need_float(name: str, data: Tensor) -> None:
    """Refuse a tensor of integers."""
    if data.dtype not in dtypes.FLOATS:
        raise refuse(name, f"{data.name} is {data.dtype}, not a floating-point type", "Cast it first.")
