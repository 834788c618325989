"""The `T.` forms that make scalars: types, constants, arithmetic and calls."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenloom.base import dtypes
from tenloom.ir import c_math, calls, fixed_point, functions, ops, semantics, syntax, vectors
from tenloom.ir.expr import Expr, Pointer, SizeVar, StringImm, Var
from tenloom.script import buffers
from tenloom.script.source import refusal


@dataclass(frozen=True)
class ScalarType:
    """`T.int32` and its like: a type, with `T.int32(1)` a constant and `T.int32()` a new variable."""

    scalar_dtype: str
    described_as = "a type"

    def __call__(self, value: Any = None, *, is_size_var: bool = False, holds_data: bool = False) -> Any:
        dtype, lanes = vectors.split_dtype(self.scalar_dtype)
        if isinstance(value := buffers.as_value(value), vectors.Vector):
            return vectors.cast(self.scalar_dtype, value)
        if lanes is not None and value is not None:
            return vectors.broadcast(ScalarType(dtype)(value), lanes)
        if value is None:  # The assignment names it.
            return (SizeVar if is_size_var else Var)("", dtype, holds_data=holds_data)
        if isinstance(value, str) and dtype in dtypes.FLOATS:
            value = float(value)
        is_literal = type(value) is int or (type(value) is float and dtype in dtypes.FLOATS)
        return vectors.const(value, dtype) if is_literal else ops.cast(dtype, syntax.number(value))


def _type(dtype: Any) -> ScalarType:
    name = getattr(dtype, "scalar_dtype", dtype)
    return ScalarType(name if vectors.split_dtype(name)[1] else buffers.dtype_of(dtype))


def var(dtype: Any, name: str = "") -> Var:
    """Declare a variable."""
    return Var(name, buffers.dtype_of(dtype))


def const(value: Any, dtype: Any = None) -> Any:
    """Return a constant."""
    return vectors.const(value) if dtype is None else _type(dtype)(value)


def cast(value: Any, dtype: Any) -> Any:
    """Convert a value to a dtype."""
    return vectors.cast(_type(dtype).scalar_dtype, vectors.lanewise(syntax.number, buffers.as_value(value)))


def cast_to(dtype: Any, value: Any) -> Any:
    """Convert a value to a dtype, which comes first."""
    return cast(value, dtype)


def reinterpret(*args: Any, dtype: Any = None) -> Any:
    """`T.reinterpret(dtype, value)`: read a value's bits as another dtype of the same width."""
    dtype, operands = _result_first(args, dtype, "T.reinterpret")
    if len(operands) != 1:
        raise refusal("T.reinterpret takes a dtype and one value")
    return vectors.reinterpret(
        _type(dtype).scalar_dtype, vectors.lanewise(syntax.number, buffers.as_value(operands[0]))
    )


def _function(name: str, build: Callable[..., Expr], count: int | None) -> Callable[..., Expr]:
    """Wrap a builder of `count` numbers. Older programs also say the `dtype` of the result."""

    def function(*args: Any, dtype: Any = None) -> Any:
        if count not in (None, len(args)):
            raise refusal(f"T.{name} takes {count} value{'s' * (count != 1)}, not {len(args)}")
        result = vectors.lanewise(lambda *each: build(*map(syntax.number, each)), *map(buffers.as_value, args))
        return result if dtype is None else cast(result, dtype)

    function.__name__ = function.__qualname__ = name
    return function


def _pairwise(op: str, *values: Any) -> Expr:
    if len(values) < 2:
        raise refusal(f"T.{op} takes two values or more")
    result: Expr = functools.reduce(functools.partial(syntax.binary, op), values)
    return result


def _result_first(args: tuple[Any, ...], dtype: Any, form: str) -> tuple[Any, tuple[Any, ...]]:
    """Separate the result's dtype, which comes first or, in older programs, as a keyword."""
    if dtype is not None:
        return dtype, args
    if not args:
        raise refusal(f"{form} takes the dtype of its result first")
    return args[0], args[1:]


def _operand(value: Any) -> Any:
    return StringImm(value) if isinstance(value, str) else value.data if isinstance(value, buffers.Alias) else value


def _native(name: str, build: Callable[..., Expr]) -> Callable[..., Any]:
    def call(*args: Any, dtype: Any = None) -> Any:
        dtype, operands = _result_first(args, dtype, f"T.{name}")
        element, lanes = vectors.split_dtype(dtype)
        if lanes is not None and name.endswith("intrin"):  # The portable ones act on each lane.
            return vectors.cast(
                dtype, vectors.lanewise(functools.partial(call, element), *map(buffers.as_value, operands))
            )
        if not operands or not isinstance(operands[0], str):
            raise refusal(f"T.{name} takes the dtype of its result, then the name of a function")
        # Older programs say "handle" of a call that returns nothing.
        result = "void" if isinstance(dtype, str) and dtype in ("", "void", "handle") else buffers.dtype_of(dtype)
        return build(result, operands[0], *map(_operand, operands[1:]))

    call.__name__ = call.__qualname__ = name
    call.__doc__ = build.__doc__
    return call


def call_packed(name: str, *args: Any, dtype: Any = "int32") -> Any:
    """Call a registered Python function."""
    if not isinstance(name, str):
        raise refusal("T.call_packed takes the name of a function first")
    return cast(calls.call_packed(name, *args), dtype)


def access_ptr(annotation: Any, data: Any, offset: Any, extent: Any, mask: Any, dtype: str = "handle") -> Expr:
    """Return the address `offset` elements past `data`, for a call that touches up to `extent` elements."""
    buffer, start = buffers.pointee(data)
    if not isinstance(annotation, ScalarType) or (annotation.scalar_dtype, dtype) != (buffer.dtype, "handle"):
        raise refusal(f"this pointer must be a handle to {buffer.dtype}, which {buffer.name} holds")
    buffers.position(extent, "the extent of an access")
    distance = buffers.span_between(-start, offset).extent
    return buffer.access_ptr(buffers.whole(mask), distance)


def type_annotation(dtype: Any) -> ScalarType:
    """Name the type of the elements behind a pointer."""
    return ScalarType(buffers.dtype_of(dtype))


def address_of(element: Any, access: str = "rw", dtype: str = "handle") -> Expr:
    """Return the address of an element, for a call that reads ("r") or writes ("w") there."""
    if isinstance(element, Pointer) or dtype != "handle":
        raise refusal("T.address_of takes an element, such as A[i], and gives a handle")
    return calls.address_of(element, access)


def ret(val: Any, dtype: Any = None) -> Expr:
    """End the function, which returns a number."""
    return calls.ret(syntax.number(val) if dtype is None else _type(dtype)(val))


def storage_sync(scope: str, dtype: Any = None) -> Expr:
    """Wait for every thread of the block."""
    if scope not in ("shared", "shared.dyn", "warp") or dtype not in (None, "int32"):
        raise refusal(f"there is no barrier for {buffers.describe(scope)}", 'Use "shared".')
    return syntax.exact_node("barrier", "void")


def _instruction(name: str) -> Callable[..., Expr]:
    """Return a device's instruction. It is a call by that name, which the target must supply."""

    def call(*args: Any, dtype: Any = "void") -> Any:
        return FUNCTIONS["call_extern"](dtype, name, *args)

    return call


def _lanes_as(dtype: Any, values: list[Any], chosen: Callable[[int], range]) -> Any:
    lanes = [lane for each in values for lane in vectors.lanes_of(buffers.as_value(each))]
    return cast(vectors.shuffle(lanes, chosen(len(lanes))), dtype)


def _lowered(op: str) -> Callable[..., Expr]:
    return functools.partial(syntax.exact_node, op, syntax.LOWERED[op][0])


_CALLS = ("call_extern", "call_pure_extern", "call_intrin", "call_llvm_intrin", "call_llvm_pure_intrin")
_BINARY = {
    "floordiv": "floordiv", "floormod": "floormod", "truncdiv": "div", "truncmod": "mod", "div": "div", "fmod": "mod",
    "indexdiv": "floordiv", "indexmod": "floormod", "power": "pow", "pow": "pow",
    "shift_left": "shl", "shift_right": "shr", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
    **{name: name for name in (*semantics.WORD_OPERATORS, *semantics.FLOAT32_OPERATORS, *semantics.BINARY_FUNCTIONS)},
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max")},
    **{name: name.lower() for name in ("EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or")},
}  # fmt: skip
_COUNTED: dict[str, tuple[Callable[..., Expr], int | None]] = {
    **{name: (getattr(functions, name), 1) for name in functions.__all__},
    **{name: (functools.partial(syntax.binary, op), 2) for name, op in _BINARY.items()},
    **{name: (functools.partial(_pairwise, name), None) for name in ("min", "max")},
    **dict.fromkeys(("Not", "bitwise_not"), (functools.partial(ops.unary, "not"), 1)),
    "all": (functions.all, None),
    "any": (functions.any, None),
    "ceildiv": (ops.ceildiv, 2),
    "fma": (ops.fma, 3),
    "fabs": (functions.abs, 1),
    "likely": (ops.convert, 1),
    "tvm_thread_invariant": (ops.convert, 1),
    "vscale": (functions.vscale, 0),
    "q_multiply_shift": (fixed_point.q_multiply_shift, 4),
    "q_multiply_shift_per_axis": (fixed_point.q_multiply_shift_per_axis, 7),
    **{name: (getattr(c_math, name), 1) for name in ("clz", "exp10")},
    **{name: (getattr(c_math, name), 2) for name in ("copysign", "ldexp", "nextafter")},
    "if_then_else": (functools.partial(syntax.conditional, "if_then_else"), 3),
    "Select": (functools.partial(syntax.conditional, "select"), 3),
}

# Every function of scalars, by its name in script.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _function(name, build, count) for name, (build, count) in _COUNTED.items()},
    **{name: _native(name, getattr(calls, name)) for name in _CALLS},
    **{name: _instruction(name) for name in calls.INSTRUCTIONS},
    **{op: _lowered(op) for op in syntax.LOWERED},
    "max_value": lambda dtype: functions.max_value(buffers.dtype_of(dtype)),
    "min_value": lambda dtype: functions.min_value(buffers.dtype_of(dtype)),
    "infinity": lambda dtype: const(float("inf"), dtype),
    "IntImm": lambda dtype, value: const(value, dtype),
    "FloatImm": lambda dtype, value: const(value, dtype),
    "node": syntax.exact_node,
    "StringImm": StringImm,
    "Var": lambda name, dtype="int32": Var("", buffers.dtype_of(dtype)),  # The assignment names it.
    "SizeVar": lambda name, dtype="int32": SizeVar("", buffers.dtype_of(dtype)),
    "vectorlow": lambda dtype, vec: _lanes_as(dtype, [vec], lambda count: range(count // 2)),
    "vectorhigh": lambda dtype, vec: _lanes_as(dtype, [vec], lambda count: range(count // 2, count)),
    "vectorcombine": lambda dtype, vec1, vec2: _lanes_as(dtype, [vec1, vec2], range),
    **dict.fromkeys(("broadcast", "Broadcast"), vectors.broadcast),
    **dict.fromkeys(("ramp", "Ramp"), vectors.ramp),
    "Shuffle": lambda values, indices: vectors.shuffle([buffers.as_value(each) for each in values], indices),
}
