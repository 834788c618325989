"""Arithmetic on sizes, which may be symbolic, and the checks on shapes that operators share."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenloom.arith.analyzer import Analyzer
from tenloom.arith.linear import Linear, factors, form_of
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm
from tenloom.te import Tensor

# An int where it is constant, so that `size == 1` is true exactly for a constant 1.
Size: TypeAlias = int | Expr


def refuse(name: str, what: str, *details: str) -> ProgramError:
    """Return the error for an operator that cannot take its arguments."""
    return ProgramError.here(f"{name}: {what}", *details)


def shapes(*tensors: Tensor) -> str:
    """Name tensors with their shapes, for a message."""
    return " and ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors)


def as_size(value: Any, analyzer: Analyzer | None = None) -> Size:
    """Return an integer as an int if it is constant, and else in its simplest form."""
    if isinstance(value, int | np.integer | IntImm):
        return int(value)
    expr = ops.convert_index(int(value) if isinstance(value, float) and value.is_integer() else value, "a size")
    if expr.args:
        expr = (analyzer or Analyzer()).simplify(expr)
    return expr.value if isinstance(expr, IntImm) else expr


def is_sequence(value: Any) -> bool:
    """Tell whether an argument holds several values, rather than being one."""
    return isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)


def as_sizes(values: Any) -> list[Size]:
    """Return one size or several as a list."""
    return [as_size(value) for value in (values if is_sequence(values) else [values])]


def shape_of(tensor: Tensor) -> list[Size]:
    """Return a tensor's shape, with ints for the constants."""
    return [extent.value if isinstance(extent, IntImm) else extent for extent in tensor.shape]


def volume(sizes: Iterable[Any]) -> Size:
    """Multiply sizes."""
    return as_size(math.prod(map(as_size, sizes)))


def same_size(a: Any, b: Any) -> bool:
    """Tell whether two sizes are equal whatever values their symbols have."""
    return a is b or bool(as_size(as_size(a) - as_size(b)) == 0)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Tell whether two shapes are equal whatever values their symbols have."""
    return len(a) == len(b) and all(map(same_size, a, b))


def is_below(a: Size, b: Size) -> bool:
    """Tell whether `a < b` whatever values their symbols have."""
    gap = as_size(b - a)
    return isinstance(gap, int) and gap > 0


def least(a: Any, b: Any) -> Any:
    """Return the smaller of two numbers or expressions."""
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else ops.binary("min", a, b)


def greatest(a: Any, b: Any) -> Any:
    """Return the larger of two numbers or expressions."""
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else ops.binary("max", a, b)


def ceildiv(a: Any, b: Any) -> Any:
    """Divide by a positive integer, rounding up."""
    return (a + (b - 1)) // b


def divisor(size: Size) -> Size:
    """Return a size to divide by. Where it is zero there are no elements, so any other number serves."""
    return 1 if size == 0 else size


def _factored(sizes: Iterable[Size]) -> tuple[int, Counter[Expr]]:
    coefficient, symbols = 1, Counter[Expr]()
    for size in sizes:
        if isinstance(size, int):
            coefficient *= size
            continue
        form = form_of(size)
        common = math.gcd(form.const, *form.terms.values())
        rest = Linear(form.const // common, {atom: n // common for atom, n in form.terms.items()}).to_expr()
        coefficient *= common
        symbols.update(factors(rest) if rest in form.terms else [rest])
    return coefficient, symbols


def lowest_terms(dividend: Iterable[Size], by: Iterable[Size]) -> tuple[Size, Size]:
    """Return the ratio of two products of sizes, without the numbers and symbols that they share."""
    (top, above), (bottom, below) = _factored(dividend), _factored(by)
    common = math.gcd(top, bottom) or 1
    return volume([top // common, *(above - below).elements()]), volume([bottom // common, *(below - above).elements()])


def share(name: str, data: Tensor, axis: int, parts: Size) -> Size:
    """Return the size of each of some equal parts of an axis."""
    each = as_size(data.shape[axis] // parts)
    if not same_size(each * parts, data.shape[axis]):
        raise refuse(name, f"axis {axis} of {shapes(data)} does not divide into {parts} equal parts")
    return each


def constant(name: str, role: str, value: Any, minimum: int | None = None) -> int:
    """Return an argument that has to be a constant integer."""
    try:
        number = operator.index(value)
    except TypeError:
        raise refuse(name, f"{role} must be a constant integer, but is {value!r}") from None
    if minimum is not None and number < minimum:
        raise refuse(name, f"{role} must be at least {minimum}, but is {number}")
    return number


def per_axis(name: str, role: str, value: Any, count: int, minimum: int = 1) -> list[Size]:
    """Return an argument that is one size for each of `count` axes, or one for them all."""
    sizes = as_sizes(value)
    if len(sizes) not in (1, count):
        raise refuse(name, f"{role} has {len(sizes)} entries for {count} axes", "Give one for each, or one for all.")
    if any(is_below(size, minimum) for size in sizes):
        raise refuse(name, f"{role} must be at least {minimum}, but is {sizes}")
    return sizes * count if len(sizes) == 1 else sizes


def axis_of(name: str, axis: Any, data: Tensor, added: int = 0) -> int:
    """Return an axis counted from the front, among those of `data` and `added` new ones."""
    rank, number = data.ndim + added, constant(name, "an axis", axis)
    if not -rank <= number < rank:
        raise refuse(
            name, f"axis {number} is out of range for {shapes(data)}", f"There are {rank} axes to choose from."
        )
    return number % rank


def axes_of(name: str, axes: Any, data: Tensor, added: int = 0) -> list[int]:
    """Return distinct axes counted from the front, in the order given. None means all."""
    if axes is None:
        return list(range(data.ndim))
    found = [axis_of(name, axis, data, added) for axis in (axes if is_sequence(axes) else [axes])]
    if len(set(found)) < len(found):
        raise refuse(name, f"the axes {list(axes)} name one axis of {shapes(data)} twice")
    return found


def need_rank(name: str, data: Tensor, rank: int, *, or_more: bool = False) -> None:
    """Refuse a tensor with the wrong number of dimensions."""
    if data.ndim < rank or (data.ndim > rank and not or_more):
        raise refuse(name, f"{shapes(data)} must have {'at least ' if or_more else ''}{rank} dimensions")


def need_shape(name: str, tensor: Tensor, shape: Sequence[Any]) -> None:
    """Refuse a tensor that may have another shape."""
    if not same_shape(tensor.shape, shape):
        raise refuse(name, f"{shapes(tensor)} must have the shape {list(shape)}")


def need_same(name: str, role: str, a: Any, b: Any, *tensors: Tensor) -> None:
    """Refuse two sizes that may differ."""
    if not same_size(a, b):
        symbolic = isinstance(as_size(a), Expr) or isinstance(as_size(b), Expr)
        remedy = ["Sizes that are always equal must be written with the same symbol."] if symbolic else []
        raise refuse(name, f"{shapes(*tensors)} disagree on {role}: {a} against {b}", *remedy)


def need_choice(name: str, role: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse an option that is not one of the choices."""
    allowed = list(choices)
    if value not in allowed:
        raise refuse(name, f"unknown {role} {value!r}", f"The choices are: {', '.join(map(str, allowed))}.")


def broadcast_shape(name: str, each_shape: Sequence[Sequence[Any]], *tensors: Tensor) -> list[Size]:
    """Match shapes from the right, as NumPy does. A symbolic size never stands for a 1 that stretches."""
    result: list[Size] = [1] * max(map(len, each_shape), default=0)
    for shape in each_shape:
        for position, size in enumerate(as_sizes(shape), len(result) - len(shape)):
            if result[position] == 1:
                result[position] = size
            elif size != 1 and not same_size(size, result[position]):
                raise refuse(
                    name,
                    f"cannot broadcast {shapes(*tensors)}: {result[position]} against {size}",
                    "Each pair of sizes must be the same, or include a 1.",
                )
    return result


def broadcast_index(shape: Sequence[Expr], at: Sequence[Any]) -> list[Any]:
    """Return the position, in something of this shape, that stretches to `at`."""
    return [ZERO if size is ONE else index for index, size in zip(at[len(at) - len(shape) :], shape, strict=True)]


def ravel(at: Sequence[Any], shape: Sequence[Any]) -> Expr:
    """Return a position's number in row-major order."""
    return ops.row_major(map(ops.convert, at), map(ops.convert, shape))


def unravel(number: Any, shape: Sequence[Any]) -> list[Any]:
    """Return the position with this number in row-major order. The first index is not wrapped."""
    sizes, at = as_sizes(shape), list[Any]()
    first = next((axis for axis, size in enumerate(sizes) if size != 1), 0)
    for size in reversed(sizes[first + 1 :]):
        at.insert(0, ZERO if size == 1 else number % divisor(size))
        number = number // divisor(size)
    return [*[ZERO] * first, number, *at] if sizes else []


def replaced(items: Sequence[Any], position: int, *new: Any) -> list[Any]:
    """Return a shape or a position with one entry replaced by any number of others."""
    return [*items[:position], *new, *items[position + 1 :]]


def updated(items: Sequence[Any], positions: Iterable[int], new: Iterable[Any]) -> list[Any]:
    """Return a shape or a position with some entries changed."""
    changes = dict(zip(positions, new, strict=True))
    return [changes.get(position, item) for position, item in enumerate(items)]
