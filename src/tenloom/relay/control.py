"""The nodes that a model's host program carries out itself: branches, loops, and sizes that are read from data.

Passes treat them as opaque. Their functions are closed: all that they read from outside, but constants, is a parameter.
A size that one of them defines may appear in any later type, so a `Function` lists it among its `definitions`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from tenloom.base.errors import ProgramError
from tenloom.ir.expr import Expr as Scalar
from tenloom.ir.expr import SizeVar
from tenloom.ir.expr import Var as Size
from tenloom.ir.expr_text import identifier
from tenloom.relay.expr import Expr, Function, Tuple, Var, current_layer
from tenloom.relay.types import TensorType, TupleType, Type, tensor_types
from tenloom.relay.visit import post_order, rebuilt, rewrite


def size_name(role: object) -> str:
    """Name a size after the layer that defines it, as expressions will print it."""
    return identifier(f"{identifier(current_layer()).strip('_')[-32:]}_{role}")


class HostOp(Expr):
    """`sizes` are the symbolic sizes that it defines."""

    name: str
    functions: tuple[Function, ...] = ()

    def __init__(self, operands: Iterable[Expr], result: Type, sizes: Iterable[Size] = ()) -> None:
        self._operands, self._type, self.sizes = tuple(operands), result, tuple(sizes)
        self.origin = current_layer()

    def _with_operands(self, operands: Sequence[Expr]) -> Self:
        other = copy.copy(self)
        other._operands = tuple(operands)
        return other


class ReadSizes(HostOp):
    """Defines each of `sizes` as an element of an int64 tensor. A plain variable is clamped to the range of sizes."""

    name = "read_sizes"

    def __init__(self, source: Expr, positions: dict[Size, int], subject: str) -> None:
        super().__init__([source], TupleType(()), positions)
        self.positions, self.subject = positions, subject


class Append(HostOp):
    """Writes rows into the spare capacity of a state's buffer, in place, and gives that buffer."""

    name = "append"

    def __init__(self, buffer: Expr, rows: Expr, axis: int, start: Scalar) -> None:
        super().__init__([buffer, rows], buffer.checked_type)
        self.axis, self.start = axis, start


class Overwrite(HostOp):
    """Replaces the rows at some positions of a state's buffer, in place, and gives that buffer."""

    name = "overwrite"

    def __init__(self, buffer: Expr, positions: Expr, rows: Expr) -> None:
        super().__init__([buffer, positions, rows], buffer.checked_type)


def results_of(function: Function) -> list[TensorType]:
    """Return the types of the tensors that a function gives."""
    return list(tensor_types(function.ret_type))


def sizes_defined_in(function: Function) -> set[Size]:
    """Return the sizes that have a value only inside a function."""
    return {size for node in function.definitions for size in node.sizes}


class Branch(HostOp):
    """Gives the tuple of one of two functions, which both take `arguments`.

    The condition is one on sizes, or a tensor of one boolean. A dimension on which the functions differ becomes a new
    size. A function whose requirements can never hold may give an empty tuple.
    """

    name = "branch"

    def __init__(
        self, condition: Scalar | Expr, if_true: Function, if_false: Function, arguments: Sequence[Expr]
    ) -> None:
        self.functions = if_true, if_false
        self.test = condition if isinstance(condition, Scalar) else None
        inner, new = sizes_defined_in(if_true) | sizes_defined_in(if_false), dict[tuple[int, ...], SizeVar]()

        def merged(options: Sequence[Scalar]) -> Scalar:
            if options[0] is options[-1] and inner.isdisjoint(options[0].free):
                return options[0]
            return new.setdefault(tuple(map(id, options)), SizeVar(size_name(f"size{len(new)}"), "int64"))

        fields = []
        for kinds in zip(*filter(None, map(results_of, self.functions)), strict=True):
            if len({(kind.dtype, len(kind.shape)) for kind in kinds}) > 1:
                raise ProgramError(f"the branches give {kinds[0]} and {kinds[1]}, which differ in dtype or rank")
            fields.append(
                TensorType(list(map(merged, zip(*(kind.shape for kind in kinds), strict=True))), kinds[0].dtype)
            )
        flags = [condition] if isinstance(condition, Expr) else []
        super().__init__([*flags, *arguments], TupleType(fields), new.values())


class Loop(HostOp):
    """Calls `body(*carried, *arguments)` for each value of `counter`, up to `trips` if that is given.

    The body gives the next carried values, and then rows that are collected along a new first axis. The loop gives
    the last carried values, and the collected ones. If `stops`, the first carried value is a boolean that ends it.
    A dimension of a carried value that changes is a size of its own in the body's parameters.
    """

    name = "loop"

    def __init__(
        self,
        body: Function,
        initial: Sequence[Expr],
        arguments: Sequence[Expr],
        counter: SizeVar,
        trips: Scalar | None,
        *,
        stops: bool,
    ) -> None:
        self.functions, self.carried = (body,), len(initial)
        self.counter, self.trips, self.stops = counter, trips, stops
        carried = [param.checked_type for param in body.params[: len(initial)]]
        self.changing = [
            size
            for kind, first in zip(carried, initial, strict=True)
            for size, start in zip(kind.shape, first.checked_type.shape, strict=True)
            if size is not start and isinstance(size, SizeVar)
        ]
        inner, rows = {counter, *self.changing, *sizes_defined_in(body)}, results_of(body)[len(initial) :]
        # The dimensions of rows that only the body knows, each under the size that stands for it outside.
        self.row_sizes: dict[SizeVar, Scalar] = {}

        def outside(size: Scalar) -> Scalar:
            if inner.isdisjoint(size.free):
                return size
            self.row_sizes[new := SizeVar(size_name(f"size{len(self.row_sizes)}"), "int64")] = size
            return new

        self.count = SizeVar(size_name("trips"), "int64") if rows and stops else None
        collected = [
            TensorType([trips if self.count is None else self.count, *map(outside, row.shape)], row.dtype)
            for row in rows
        ]
        sizes = *self.changing, *self.row_sizes, *([] if self.count is None else [self.count])
        super().__init__([*initial, *arguments], TupleType([*carried, *collected]), sizes)


def closed_over(functions: Sequence[Function], is_outer: Callable[[Expr], bool]) -> tuple[list[Function], list[Expr]]:
    """Give functions a further parameter for each outer value that any of them reads. Also return those values."""
    inside = [post_order(function, lambda node: not is_outer(node)) for function in functions]
    outer = dict.fromkeys(each for nodes in inside for node in nodes for each in node._operands if is_outer(each))
    closed = []
    for function, nodes in zip(functions, inside, strict=True):
        params = [Var(f"outer{position}", value.checked_type) for position, value in enumerate(outer)]
        done: dict[Expr, Expr] = dict(zip(outer, params, strict=True))
        for node in nodes[:-1]:
            done[node] = rebuilt(node, [done[operand] for operand in node._operands])
        closed.append(function._with([*function.params, *params], [done[each] for each in function._operands]))
    return closed, list(outer)


def throughout(function: Function, change: Callable[[Function], Function]) -> Function:
    """Apply a pass to the functions of every branch and loop, and then to the whole."""

    def rule(node: Expr, original: Expr) -> Expr:
        if isinstance(node, HostOp) and node.functions:
            node = copy.copy(node)
            node.functions = tuple(throughout(each, change) for each in node.functions)
        return node

    is_nested = any(isinstance(node, HostOp) and node.functions for node in post_order(function))
    return change(rewrite(function, rule) if is_nested else function)


def all_functions(function: Function) -> list[Function]:
    """Return a function, and those of the branches and loops within it."""
    nested = [each for node in post_order(function) if isinstance(node, HostOp) for each in node.functions]
    return [function, *(inner for each in nested for inner in all_functions(each))]


def flat_tuple(value: Expr) -> Tuple:
    """Return the tensors within a value as one tuple."""
    if not isinstance(value.checked_type, TupleType):
        return Tuple([value])
    return Tuple(leaf for field in value for leaf in flat_tuple(field).fields)
