"""The nodes of a graph. They are immutable and compare by identity; types are inferred on first use."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, user_line
from tenloom.ir.stmt import Requirement
from tenloom.relay.types import TensorType, TupleType, Type

if TYPE_CHECKING:
    from tenloom.relay.operator import Operator

_layer: ContextVar[str] = ContextVar("layer", default="")
_serials = itertools.count()


@contextlib.contextmanager
def layer(name: str) -> Iterator[None]:
    """Name the calls made inside, for errors and profiles. Otherwise a call is known by its source line."""
    token = _layer.set(name)
    try:
        yield
    finally:
        _layer.reset(token)


def current_layer() -> str:
    """Return what a node that is made now is known by."""
    return _layer.get() or user_line()


def next_serial() -> int:
    """Return a number above the serial of every node so far, and below that of every later one."""
    return next(_serials)


class Attributes(Mapping[str, Any]):
    """Named values, read by subscript or as attributes."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})
        self._key: Any = None  # Cached here by `attribute_key`.

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"there is no attribute {name!r}")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Attributes, (self._values,)  # Without the key, which holds addresses.


def _binary(name: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        if not isinstance(other, Expr):
            raise TypeError(f"{other!r} is not part of a graph. Wrap it in relay.const, which gives it a dtype.")
        return _call(name, other, self) if reflected else _call(name, self, other)

    return apply


def _call(name: str, *args: Any) -> Call:
    from tenloom.relay.operator import get_operator

    return get_operator(name)(*args)


class Expr:
    """A value in a graph."""

    __array_ufunc__ = None
    _type: Type | None = None
    _operands: tuple[Expr, ...] = ()
    _serial: int

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        node = super().__new__(cls)
        node._serial = next_serial()
        return node

    @property
    def checked_type(self) -> Any:
        """The value's type. Raises if it, or anything that it depends on, is malformed."""
        if self._type is None:
            from tenloom.relay.inference import infer

            infer(self)
        return self._type

    def _with_operands(self, operands: Sequence[Expr]) -> Expr:
        return self

    def astype(self, dtype: Any) -> Expr:
        """Convert the elements to another dtype."""
        return _call("cast", self, dtype)

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very node."""
        return self is other

    def __getitem__(self, index: int) -> Expr:
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Expr]:
        whole = self.checked_type
        if not isinstance(whole, TupleType):
            raise TypeError(f"a value of the type {whole} is not a tuple")
        return iter([self[index] for index in range(len(whole.fields))])

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __neg__(self) -> Expr:
        return _call("negative", self)

    def _as_function(self) -> Function:
        from tenloom.relay.visit import free_vars

        return self if isinstance(self, Function) else Function(free_vars(self), self)

    def _text(self, name: str = "") -> str:
        from tenloom.relay.printer import format_graph

        return format_graph(self, name)

    __repr__ = _text


def _checked(values: Iterable[Any], role: str) -> tuple[Expr, ...]:
    operands = tuple(values)
    for value in operands:
        if not isinstance(value, Expr):
            what = f"{role} is a {type(value).__name__}, not part of a graph"
            raise ProgramError.here(what, "Use relay.var for an input, and relay.const for data.")
    return operands


class Var(Expr):
    """An input. Without a type, it takes the one that an operator gives to its weights."""

    def __init__(self, name_hint: str, type_annotation: Type | None = None) -> None:
        self.name_hint, self._type = str(name_hint), type_annotation
        self._dtype: str | None = None  # Declared without a shape.

    @property
    def type_annotation(self) -> Any:
        """The declared type, or the inferred one once it is known."""
        return self._type


class Constant(Expr):
    """An array. It is not copied, so it must not change afterwards."""

    def __init__(self, data: Any) -> None:
        array = np.asarray(data)
        self._type = TensorType(array.shape, array.dtype)
        self._array = array.view()
        self._array.flags.writeable = False

    @property
    def _size(self) -> int:
        return math.prod(self.checked_type.concrete_shape)

    @property
    def data(self) -> Any:
        """The elements, as an `nd` array."""
        from tenloom.runtime import nd

        return nd.array(self._array)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return the elements, read-only and with no copy."""
        return self._array


class Call(Expr):
    """An operator applied to values. `attrs` holds its other arguments by name."""

    def __init__(self, op: Operator, args: Iterable[Expr], attrs: Mapping[str, Any] | None = None) -> None:
        self.op, self._operands = op, _checked(args, f"an argument of {op.name}")
        self.attrs = attrs if isinstance(attrs, Attributes) else op._attributes(attrs or {}, len(self._operands))
        self.origin = current_layer()

    @property
    def args(self) -> tuple[Expr, ...]:
        """The values that the operator is applied to."""
        return self._operands

    def _with_operands(self, operands: Sequence[Expr]) -> Expr:
        with layer(self.origin):
            return Call(self.op, operands, self.attrs)


class Tuple(Expr):
    """Several values as one."""

    def __init__(self, fields: Iterable[Expr]) -> None:
        self._operands = _checked(fields, "a field of a tuple")

    @property
    def fields(self) -> tuple[Expr, ...]:
        """The values."""
        return self._operands

    def _with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Tuple(operands)

    def __getitem__(self, index: int) -> Expr:
        return self._operands[index]

    def __len__(self) -> int:
        return len(self._operands)


class TupleGetItem(Expr):
    """One field of a tuple."""

    def __init__(self, tuple_value: Expr, index: int) -> None:
        self._operands, self.index = _checked([tuple_value], "what is indexed"), int(index)

    @property
    def tuple_value(self) -> Expr:
        """The tuple."""
        return self._operands[0]

    def _with_operands(self, operands: Sequence[Expr]) -> Expr:
        return TupleGetItem(operands[0], self.index)


class If(Expr):
    """One of two values of one type, chosen by a single boolean. What only the other needs does not run."""

    def __init__(self, cond: Expr, true_branch: Expr, false_branch: Expr) -> None:
        self._operands = _checked([cond, true_branch, false_branch], "a part of an If")
        self.cond, self.true_branch, self.false_branch = self._operands

    def _with_operands(self, operands: Sequence[Expr]) -> Expr:
        return If(*operands)


class Function(Expr):
    """A graph with its inputs. `requirements` are conditions on sizes that are checked when it runs.

    `definitions` are the nodes that define sizes as it runs, in order. They come before all that they do not read.
    """

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_type: Type | None = None,
        *,
        attrs: Mapping[str, Any] | None = None,
        requirements: Iterable[Requirement] = (),
        definitions: Iterable[Expr] = (),
    ) -> None:
        self.params = tuple(params)
        if not all(isinstance(param, Var) for param in self.params) or len(set(self.params)) < len(self.params):
            raise ProgramError.here("a function's parameters must be variables, each once")
        self._operands, self._declared = _checked([*definitions, body], "a function's body"), ret_type
        self.attrs, self.requirements = Attributes(attrs), tuple(requirements)

    @property
    def body(self) -> Expr:
        """The result."""
        return self._operands[-1]

    @property
    def definitions(self) -> tuple[Any, ...]:
        """The nodes that define sizes."""
        return self._operands[:-1]

    @property
    def ret_type(self) -> Any:
        """The type of the result."""
        return self.checked_type.ret_type

    def _with_operands(self, operands: Sequence[Expr]) -> Function:
        return self._with(self.params, operands, ret_type=self._declared)

    def _with(self, params: Iterable[Var], operands: Sequence[Expr] | None = None, **changes: Any) -> Function:
        """Return a function like this one. Its operands are its definitions, and then its body."""
        *definitions, body = operands or self._operands
        kept: dict[str, Any] = {"attrs": self.attrs, "requirements": self.requirements, "definitions": definitions}
        return Function(params, body, **(kept | changes))

    def with_attr(self, key: str, value: Any) -> Function:
        """Return this function with one attribute set."""
        return self._with(self.params, ret_type=self._declared, attrs={**self.attrs, key: value})

    def __call__(self, *args: Expr) -> Expr:
        """Return a copy of the body, on the given values."""
        return self._inlined(args)

    def _inlined(self, args: Sequence[Expr]) -> Expr:
        from tenloom.relay.visit import bind

        if len(args) != len(self.params):
            raise ProgramError.here(f"the function takes {len(self.params)} values, not {len(args)}")
        result: Expr = bind(self.body, dict(zip(self.params, _checked(args, "an argument"), strict=True)))
        return result


def var(name_hint: str, type_annotation: Any = None, shape: Any = None, dtype: Any = None) -> Var:
    """Make an input of a type, or of a shape and a dtype, which is float32 by default."""
    if type_annotation is not None and shape is not None:
        raise ProgramError.here(f"{name_hint} is given both a type and a shape", "Give one.")
    if shape is not None:
        type_annotation = TensorType(shape, "float32" if dtype is None else dtype)
    elif isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    elif not isinstance(type_annotation, Type | None):
        raise ProgramError.here(f"the type of {name_hint} is {type_annotation!r}", "Use shape=.")
    made = Var(name_hint, type_annotation)
    made._dtype = None if dtype is None else dtypes.canonical(dtype)
    return made


def const(value: Any, dtype: Any = None) -> Constant:
    """Make a constant from a copy of some data. Without a dtype, float64 and int64 become 32 bits wide."""
    from tenloom.runtime.nd import NDArray

    array = np.asarray(value)
    if dtype is None:
        narrower = {} if isinstance(value, NDArray) else {"float64": "float32", "int64": "int32"}
        dtype = narrower.get(array.dtype.name, array.dtype)
        if dtype == "int32" and not np.array_equal(array, array.astype(dtype)):
            raise ProgramError.here("this constant does not fit int32", 'Pass dtype="int64".')
    return Constant(array.astype(dtypes.to_numpy(dtypes.canonical(dtype))))
