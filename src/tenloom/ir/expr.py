"""Expressions: immutable and interned, so two with the same structure are the same object.

An *index* is an integer expression made of variables and constants alone. It is exact: it never
wraps, whatever its nominal dtype, until it meets data or is stored. `is_index` marks these.

`==` builds a comparison, so compare nodes with `is`.
"""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import re
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol, Self

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ProgramError, is_users
from tenloom.base.limits import MAX_EXPRESSION_DEPTH
from tenloom.ir import semantics

INDEX_DTYPES = ("int32", "int64")
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
CONDITIONALS = frozenset({"select", "if_then_else"})
# Operations that can fail or have effects, so they are never moved, dropped or evaluated needlessly.
EFFECTS = frozenset(
    {"checked", "assert", "call_extern", "call_packed", "barrier", "allreduce", "sort", "ret"}
    | {"begin_copies", "commit_copies", "wait_copies", "begin_products", "commit_products", "wait_products"}
)
_INDEX_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "mod", "floordiv", "floormod", "min", "max"})

_NO_VARS: frozenset[Var] = frozenset()
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_reference_to = _interned.data.get  # type: ignore[attr-defined]  # Twice as quick as its own `get`.
_serials = itertools.count()
# The axes of the compute whose function is running. Classic programs rely on `n == 1` being false for a size.
axes_being_defined: ContextVar[frozenset[Var]] = ContextVar("axes_being_defined", default=_NO_VARS)


# NumPy's names for Python's operators: the method of the left operand, and that of the right.
_UFUNC_METHODS = {
    "add": ("add", "radd"), "subtract": ("sub", "rsub"), "multiply": ("mul", "rmul"), "divide": ("truediv", "rtruediv"),
    "floor_divide": ("floordiv", "rfloordiv"), "remainder": ("mod", "rmod"), "power": ("pow", "rpow"),
    "left_shift": ("lshift", "rlshift"), "right_shift": ("rshift", "rrshift"), "bitwise_and": ("and", "rand"),
    "bitwise_or": ("or", "ror"), "bitwise_xor": ("xor", "rxor"), "less": ("lt", "gt"), "less_equal": ("le", "ge"),
    "greater": ("gt", "lt"), "greater_equal": ("ge", "le"), "equal": ("eq", "eq"), "not_equal": ("ne", "ne"),
}  # fmt: skip
_UFUNC_NAMES = {
    "absolute": "abs", "fabs": "abs", "maximum": "max", "minimum": "min", "rint": "round", "logical_and": "all",
    "logical_or": "any", "bitwise_count": "popcount",
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "fmod", "isnan", "isinf", "isfinite")},
    **{re.sub("^a(?=sin|cos|tan)", "arc", name): name for name in semantics.APPROXIMATE},
}  # fmt: skip


class Builtin(str):
    """The operator of a node that is written as a call, such as `exp`."""

    __slots__ = ()

    @property
    def name(self) -> str:
        """What `call_intrin` knows it by."""
        return f"tir.{'fabs' if self == 'abs' else self}"


_BUILTINS = {
    op: Builtin(op)
    for op in (
        *semantics.APPROXIMATE, "abs", "sqrt", "floor", "ceil", "trunc", "round", "popcount", "fma", "if_then_else",
        "reinterpret", "call_extern", "call_pure_extern", "call_packed", "ret",
    )
}  # fmt: skip


class Loadable(Protocol):
    """What a load reads: a buffer, or a tensor that has no buffer yet."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[Expr, ...]: ...
    @property
    def dtype(self) -> str: ...


def _forward(op: str) -> Callable[[Any, Any], Expr]:
    return lambda self, other: self._operate(op, self, other)


def _reflected(op: str) -> Callable[[Any, Any], Expr]:
    return lambda self, other: self._operate(op, other, self)


class Immutable:
    """An object that never changes and compares by identity. Copying it returns the object itself."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Arithmetic(Immutable):
    """Python's operators, for expressions and for what stands for one, such as an axis."""

    __slots__ = ()
    _broadcasts = False  # Whether it decides what an operator gives, on whichever side it stands.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy calls this for `numpy_scalar * expr`, and for a function such as `np.exp(expr)`."""
        name = ufunc.__name__
        if name in _UFUNC_METHODS and method == "__call__" and not options:
            side = int(inputs[0] is not self)
            other = inputs[1 - side]
            other = other[()] if isinstance(other, np.ndarray) and other.ndim == 0 else other
            result = getattr(self, f"__{_UFUNC_METHODS[name][side]}__")(other)
            return name == "not_equal" if result is NotImplemented and name in ("equal", "not_equal") else result
        remedy = f"Use te.{_UFUNC_NAMES[name]}." if name in _UFUNC_NAMES else "Use operators and the functions of te."
        raise ProgramError.here(f"np.{name} computes at once, but `{self}` has no value until the kernel runs", remedy)

    def asobject(self) -> Expr:
        """Return the expression that this stands for."""
        raise TypeError(f"{type(self).__name__} does not stand for an expression")

    def astype(self, dtype: Any) -> Expr:
        """Convert the value to another dtype."""
        return ops.cast(dtype, self)

    def equal(self, other: Any) -> Expr:
        """Build `self == other`."""
        return ops.binary("eq", self, other)

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very object."""
        return self is other

    def _operate(self, op: str, left: Any, right: Any) -> Any:
        if getattr(right, "_broadcasts", False):
            return right._operate(op, left, right)
        if ops.is_scalar(left) and ops.is_scalar(right):
            return ops.binary(op, left, right)
        return NotImplemented

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("floormod"), _reflected("floormod")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __lshift__, __rlshift__ = _forward("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _forward("shr"), _reflected("shr")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __xor__, __rxor__ = _forward("xor"), _reflected("xor")
    __lt__, __le__ = _forward("lt"), _forward("le")
    __gt__, __ge__ = _forward("gt"), _forward("ge")
    __eq__, __ne__ = _forward("eq"), _forward("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return ops.unary("neg", self)

    def __abs__(self) -> Expr:
        return ops.unary("abs", self)

    def __invert__(self) -> Expr:
        return ops.unary("not", self)


class Expr(Arithmetic):
    """A scalar expression: an operator, its operands and the type of its value."""

    __slots__ = ("__weakref__", "args", "depth", "dtype", "form", "free", "is_index", "op", "reads")

    op: str
    dtype: str
    args: tuple[Expr, ...]
    free: frozenset[Var]
    is_index: bool
    reads: bool  # Whether the value depends on memory, or evaluating it can fail.
    depth: int
    form: Any  # The normal form, cached here by `arith`.

    def _fill(self, op: str, dtype: str, args: tuple[Expr, ...] = ()) -> None:
        self.op, self.dtype, self.args, self.form = op, dtype, args, None
        free, reads, depth = _NO_VARS, False, 0
        for arg in args:
            free = free | arg.free if free and not arg.free <= free else free or arg.free
            reads = reads or arg.reads
            depth = depth if depth > arg.depth else arg.depth
        if depth >= MAX_EXPRESSION_DEPTH:
            raise ProgramError.here(
                f"an expression is nested more than {MAX_EXPRESSION_DEPTH} deep",
                "Write long sums with te.sum, or divide the work among several computes.",
            )
        self.free, self.reads, self.depth, self.is_index = free, reads, depth + 1, False

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """Return the same operation on other operands. One on data still wraps if they are indices."""
        made = node(self.op, self.dtype, *args)
        return made if self.is_index else ops.still_wrapping(self, made)

    def asobject(self) -> Expr:
        return self

    def __bool__(self) -> bool:
        if self.op in ("eq", "ne"):
            same, axes = self.args[0] is self.args[1], axes_being_defined.get()
            varies = not same and axes and (self.reads or not axes.isdisjoint(self.free))
            if not varies or not is_users(caller := sys._getframe(1)) or _is_looking_up(self, caller):
                return same == (self.op == "eq")
        raise ProgramError.here(
            f"`{self}` has no truth value until the kernel runs",
            "Use te.if_then_else for `if`, te.all for `and`, te.any for `or`, "
            "and te.max or te.min for Python's max or min.",
            *["To ask whether two expressions are the same one, use `is`."] * (self.op in ("eq", "ne")),
        )

    def __repr__(self) -> str:
        from tenloom.ir.printer import format_expr

        return format_expr(self)

    def __copy__(self) -> Expr:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (str(self.op), self.dtype, *self.args)


def _is_looking_up(comparison: Expr, caller: FrameType) -> bool:
    """Tell whether a container is searching for a variable, as in `axis in axes` or `axes.index(axis)`."""
    instruction = dis.opname[caller.f_code.co_code[caller.f_lasti]]
    return all(isinstance(arg, Var) for arg in comparison.args) and ("CONTAINS" in instruction or "CALL" in instruction)


class Var(Expr):
    """A variable. Its identity is the object; the name is only for printing."""

    __slots__ = ("name", "serial")

    def __init__(self, name: str, dtype: Any = "int32", *, holds_data: bool = False) -> None:
        self._fill("var", dtypes.canonical(dtype))
        self.name, self.serial = str(name), next(_serials)
        self.free = frozenset((self,))
        self.is_index = self.dtype in INDEX_DTYPES and not holds_data

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), holds_data=not self.is_index), (self.name, self.dtype)


class SizeVar(Var):
    """A variable that is never negative."""

    __slots__ = ()


class VectorScale(SizeVar):
    """How many times 128 bits fit a vector register. Lowering gives it the machine's value."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return "VSCALE"


class IntImm(Expr):
    """An integer or boolean constant. It hashes and compares like its value."""

    __slots__ = ("value",)
    value: int

    def __new__(cls, dtype: str, value: int) -> IntImm:
        found: IntImm | None = (known := _reference_to((dtype, value))) and known()
        if found is None:
            found = object.__new__(cls)
            found._fill("const", dtype)
            found.value, found.is_index = int(value), dtype in INDEX_DTYPES
            found = _interned.setdefault((dtype, value), found)
        return found

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return IntImm, (self.dtype, self.value)


class FloatImm(Expr):
    """A floating-point constant, already rounded to its dtype."""

    __slots__ = ("value",)
    value: float

    def __new__(cls, dtype: str, value: float) -> FloatImm:
        with np.errstate(over="ignore"):
            value = float(dtypes.to_numpy(dtype).type(float(value)))
        key = (dtype, struct.pack("d", value))  # By bits, since 0.0 == -0.0 and NaN != NaN.
        found: FloatImm | None = _interned.get(key)
        if found is None:
            found = object.__new__(cls)
            found._fill("const", dtype)
            found.value = value
            found = _interned.setdefault(key, found)
        return found

    def __float__(self) -> float:
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return FloatImm, (self.dtype, self.value)


class StringImm(Expr):
    """Text, as an operand of an operation that reports or names something."""

    __slots__ = ("value",)
    value: str

    def __new__(cls, value: str) -> StringImm:
        made = object.__new__(cls)
        made._fill("text", "handle")
        made.value = value
        found: StringImm = _interned.setdefault(("text", value), made)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return StringImm, (self.value,)


class Load(Expr):
    """One element of a buffer or tensor. A single index into a buffer counts in row-major order."""

    __slots__ = ("source",)
    source: Any

    def __new__(cls, source: Loadable, indices: Sequence[Expr]) -> Load:
        key = ("load", id(source), *map(id, indices))
        found: Load | None = (known := _reference_to(key)) and known()
        if found is None:
            found = object.__new__(cls)
            found._fill("load", source.dtype, tuple(indices))
            found.source, found.reads = source, True
            found = _interned.setdefault(key, found)
        return found

    @property
    def indices(self) -> tuple[Expr, ...]:
        """The position that is read."""
        return self.args

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return self.moved(self.source, args)

    def moved(self, source: Loadable, indices: Sequence[Expr]) -> Load:
        """Return the same kind of access to another place."""
        return Load(source, indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return Load, (self.source, self.args)


class Pointer(Load):
    """The address of an element, for an operation that then touches memory as `access` says.

    `access` is "r", "w", "rw", or empty for a hint. Taking an address never fails.
    """

    __slots__ = ("access",)
    access: str

    def __new__(cls, source: Loadable, indices: Sequence[Expr], access: str) -> Pointer:
        made = object.__new__(cls)
        made._fill("address_of", "handle", tuple(indices))
        made.source, made.reads, made.access = source, True, access
        found: Pointer = _interned.setdefault(("address_of", access, id(source), *map(id, indices)), made)
        return found

    def moved(self, source: Loadable, indices: Sequence[Expr]) -> Load:
        return Pointer(source, indices, self.access)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pointer, (self.source, self.args, self.access)


def node(op: str, dtype: str, *args: Expr) -> Expr:
    """Return the node for an operation exactly as given: no conversion and no folding.

    Beside the operators of `semantics`, two turn data into an index: `index(value)`, and
    `checked(value, extent, message)`, which stops the kernel unless 0 <= value < extent.
    `calls` builds the operations that have effects.
    """
    key = (op, dtype, id(args[0]), id(args[1])) if len(args) == 2 else (op, dtype, *map(id, args))
    found: Expr | None = (known := _reference_to(key)) and known()
    if found is None:
        found = object.__new__(Expr)
        found._fill(_BUILTINS.get(op, op), dtype, args)
        if op in _INDEX_ARITHMETIC:
            found.is_index = args[0].is_index and args[1].is_index
        elif op in CONDITIONALS:
            found.is_index = args[1].is_index and args[2].is_index and not args[0].reads
        elif op == "cast":
            found.is_index = dtype == "int64" and args[0].is_index
        elif op in ("index", "checked"):
            found.is_index = True
        found.reads = found.reads or op in EFFECTS
        found = _interned.setdefault(key, found)
    return found


def all_same(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    """Tell whether two lists hold the very same expressions."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


@functools.lru_cache(4096)
def index_const(value: int) -> IntImm:
    """Return a constant index, of the narrowest index dtype that holds it."""
    return IntImm("int32" if -(2**31) <= value < 2**31 else "int64", value)


def constant_value(expr: Expr) -> int | None:
    """Return the value of an integer constant, or None for any other expression."""
    return expr.value if isinstance(expr, IntImm) else None


TRUE, FALSE = IntImm("bool", 1), IntImm("bool", 0)
ZERO, ONE = index_const(0), index_const(1)
VSCALE = VectorScale("vscale")

from tenloom.ir import ops  # noqa: E402  (`ops` builds on the classes above.)
