"""The types of a graph's values. A dimension is an index expression, so it may be symbolic."""

from __future__ import annotations

import math
import typing
from collections.abc import Iterable, Iterator

from tenloom.arith.analyzer import Analyzer
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.ir import ops
from tenloom.ir.expr import Expr, FloatImm, IntImm, SizeVar, index_const
from tenloom.relay import limits

_FINEST_SCALE = 1 << 10


def Any() -> SizeVar:
    """Return a new dimension whose size is known only when the model runs."""
    return SizeVar("any")


def normal_size(size: Expr) -> Expr:
    """Return a size in the one form that equal sizes share."""
    size = Analyzer().simplify(size) if size.args else size
    return index_const(size.value) if isinstance(size, IntImm) else size


def _in_integers(size: typing.Any) -> typing.Any:
    """Write a size that is scaled in floats, as `int32(round(n * 1.5))`, as `nn.upsampling` computes it."""
    if not (isinstance(size, Expr) and size.op == "cast" and size.args[0].op == "round"):
        return size
    product = size.args[0].args[0]
    for whole, scale in (product.args, product.args[::-1]) if product.op == "mul" else ():
        if isinstance(scale, FloatImm) and 0 < scale.value < math.inf:
            whole = whole.args[0] if whole.op == "cast" else whole
            top, bottom = scale.value.as_integer_ratio()
            if whole.is_index and bottom <= _FINEST_SCALE:
                return (2 * whole * top + bottom) // (2 * bottom)
    return size


class Type:
    """A type. Two are equal if they have the same structure."""

    __slots__ = ("_key",)
    _key: tuple[typing.Any, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class TensorType(Type):
    """A dense array."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: typing.Any, dtype: typing.Any = "float32") -> None:
        shape = list(map(_in_integers, shape)) if isinstance(shape, Iterable) else shape
        self.shape = tuple(map(normal_size, ops.convert_shape(shape, "a tensor type")))
        self.dtype = dtypes.canonical(dtype)
        # Expressions are interned, and `shape` keeps these alive.
        self._key = (self.dtype, *map(id, self.shape))

    @property
    def is_static(self) -> bool:
        """Whether every dimension is a constant."""
        return all(isinstance(size, IntImm) for size in self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        """The shape as Python integers."""
        if not self.is_static:
            raise ProgramError.here(f"the shape of {self} is symbolic", "Use .shape.")
        return tuple(size.value for size in self.shape if isinstance(size, IntImm))

    def _bytes(self) -> Expr:
        if self.is_static:
            return index_const(math.prod(self.concrete_shape) * dtypes.size_of(self.dtype))
        return normal_size(ops.product(self.shape) * dtypes.size_of(self.dtype))

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class TupleType(Type):
    """Several values."""

    __slots__ = ("_depth", "_parts", "fields")

    def __init__(self, fields: Iterable[Type]) -> None:
        self.fields = tuple(fields)
        self._key = ("tuple", *self.fields)
        inner = [field for field in self.fields if isinstance(field, TupleType)]
        self._depth: int = 1 + max((field._depth for field in inner), default=0)
        self._parts: int = len(self.fields) + sum(field._parts for field in inner)
        if self._depth > limits.MAX_TUPLE_DEPTH:
            raise limits.too_large(f"tuples are nested more than {limits.MAX_TUPLE_DEPTH} deep")
        if self._parts > limits.MAX_NODES:
            raise limits.too_large(f"a tuple holds more than {limits.MAX_NODES} values")

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.fields))})"


class FuncType(Type):
    """A function."""

    __slots__ = ("arg_types", "ret_type")

    def __init__(self, arg_types: Iterable[Type], ret_type: Type) -> None:
        self.arg_types, self.ret_type = tuple(arg_types), ret_type
        self._key = ("function", ret_type, *self.arg_types)

    def __repr__(self) -> str:
        return f"fn({', '.join(map(repr, self.arg_types))}) -> {self.ret_type}"


def tensor_types(whole: Type) -> Iterator[TensorType]:
    """Yield the tensors within a type, in order."""
    if isinstance(whole, TensorType):
        yield whole
    elif isinstance(whole, TupleType):
        for field in whole.fields:
            yield from tensor_types(field)
    else:
        raise ProgramError.here(f"a value of the type {whole} is not data", "Call the function.")


def nested(whole: Type, values: Iterator[typing.Any]) -> typing.Any:
    """Take a value for each tensor within a type, and put them in lists as its tuples are."""
    return [nested(field, values) for field in whole.fields] if isinstance(whole, TupleType) else next(values)
