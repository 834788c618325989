"""The table of converters, and what a converter may ask of the node that it converts."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tenloom import relay
from tenloom.base import dtypes
from tenloom.base.errors import ProgramError
from tenloom.base.extensions import note_registration
from tenloom.frontend.data_sizes import SizeReader, is_size
from tenloom.frontend.errors import SpecializationNeeded, UnsupportedError
from tenloom.frontend.folding import Array, InnerVar
from tenloom.frontend.onnx.files import dtype_named
from tenloom.frontend.randomness import Randomness
from tenloom.frontend.sizes import Size, Sizes, dtype_of, is_fixed, rank_of, shape_of
from tenloom.ir.expr import Expr

MAX_SPECIALIZED_ELEMENTS = 64

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    """Makes graph values of one ONNX operator."""

    convert: Callable[..., Any]
    signature: inspect.Signature
    widened: bool
    any_value: bool


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converter(
    *op_types: str, domain: str = "", widened: bool = False, any_value: bool = False
) -> Callable[[_Function], _Function]:
    """Register a function as the meaning of some ONNX operators.

    It takes the `Node`, the inputs by position (None for one left out) and the attributes by name, and returns a
    graph value or a tuple of them. A node with an attribute that it does not take is refused.

    With `widened`, 16-bit floats reach it as float32, and its results are rounded once. With `any_value`, it may
    also be given sequences, as lists, and tensors of dtypes that graphs lack, as NumPy arrays or as `Narrow`.
    """

    def register(function: _Function) -> _Function:
        note_registration()
        for op_type in op_types:
            CONVERTERS[domain, op_type] = Converter(function, inspect.signature(function), widened, any_value)
        return function

    return register


def _can_be_fixed(variable: relay.Var) -> bool:
    if isinstance(variable, InnerVar):
        return False
    shape = shape_of(variable)
    if len(shape) == 1 and not is_fixed(*shape):
        return dtype_of(variable) in dtypes.INTEGERS
    return len(shape) <= 1 and sum(shape) <= MAX_SPECIALIZED_ELEMENTS


@dataclass(frozen=True)
class Node:
    """The node that is being converted."""

    op_type: str
    opset: int
    outputs: Sequence[str]
    sizes: Sizes
    reader: SizeReader
    randomness: Randomness

    def wants(self, output: int) -> bool:
        """Tell whether the model takes an optional output."""
        return output < len(self.outputs) and bool(self.outputs[output])

    def known(self, value: Any) -> Array | None:
        """Return the elements of a tensor or an attribute if they are constants, and otherwise None."""
        array = self.reader.evaluate(value) if isinstance(value, relay.Expr) else np.asarray(value)
        return None if array is None or array.dtype == object else array

    def symbolic(self, value: Any) -> Array | None:
        """Like `known`, but the elements may also be expressions of sizes."""
        return self.reader.evaluate(value) if isinstance(value, relay.Expr) else np.asarray(value)

    def decision(self, condition: relay.Expr) -> bool | None:
        """Return the one boolean in a tensor, if that is certain."""
        array = self.symbolic(condition)
        return None if array is None else self.sizes.decision(array.item())

    def is_constant(self, value: relay.Expr) -> bool:
        """Tell whether a tensor depends on nothing but weights and sizes."""
        return not self.reader.inputs_behind(value)

    def can_be_fixed(self, value: relay.Expr) -> bool:
        """Tell whether a tensor depends only on inputs that are small enough to specialize on."""
        return all(map(_can_be_fixed, self.reader.inputs_behind(value)))

    def _needed(self, value: Any, role: str) -> Array:
        array = self.symbolic(value)
        if array is not None:
            return array
        raise self._needs_value(self.reader.inputs_behind(value), role)

    @staticmethod
    def _needs_value(inputs: frozenset[relay.Var], role: str) -> UnsupportedError:
        names = sorted(variable.name_hint for variable in inputs if not isinstance(variable, InnerVar))
        listed = ", ".join(map(repr, names))
        if not names:
            return UnsupportedError(f"its {role} cannot be worked out before the model runs")
        if all(map(_can_be_fixed, inputs)):
            return SpecializationNeeded(f"its {role} depends on the value of {listed}. Fix that with values=.", names)
        return UnsupportedError(f"its {role} depends on the data in {listed}, but must be known before the model runs")

    def fixed(self, size: Size, role: str) -> Any:
        """Return a number that must not be symbolic."""
        if isinstance(size, Expr):
            size = self.sizes.simplify(size)
        if isinstance(size, Expr):
            if behind := self.sizes.inputs_behind(size):
                raise self._needs_value(behind, role)
            if not size.free.isdisjoint(self.sizes.counters):
                raise UnsupportedError(f"its {role} changes from trip to trip, but must be known before the model runs")
            names = [symbol.name for symbol in self.sizes.roots(size)]
            raise SpecializationNeeded(f"its {role} is {size}, which is symbolic. Fix that with shapes=.", sizes=names)
        return size

    def is_read(self, value: Any) -> bool:
        """Tell whether a tensor's integers are left for the model to read as it runs."""
        if not isinstance(value, relay.Expr) or not self.sizes.options.allocates:
            return False
        known = self.symbolic(value)
        if known is None:
            for size in shape_of(value):
                self.fixed(size, "number of sizes")
        return known is None or not all(map(is_size, known.flat))

    def shape(self, value: Any, role: str, *, signed: bool = True) -> list[Size]:
        """Return the integers in a tensor or an attribute, which may be symbolic."""
        if self.is_read(value):
            return self.reader.read(value, signed=signed)
        return [self._size(size, role) for size in self._needed(value, role).ravel().tolist()]

    def _size(self, size: Any, role: str) -> Size:
        if isinstance(size, Expr) and size.op == "cast" and size.dtype in ("float32", "float64"):
            size = size.args[0] if size.args[0].is_index else size
        return self.sizes.simplify(size) if isinstance(size, Expr) and size.is_index else int(self.fixed(size, role))

    def numbers(self, value: Any, role: str) -> list[Any]:
        """Return the constants in a tensor or an attribute."""
        return [self.fixed(number, role) for number in self._needed(value, role).ravel().tolist()]

    def number(self, value: Any, role: str) -> Any:
        """Return the one constant in a tensor or an attribute."""
        numbers = self.numbers(value, role)
        if len(numbers) != 1:
            raise ProgramError(f"its {role} must be one number, not {numbers}")
        return numbers[0]

    def axes(self, value: Any, rank: int) -> list[int]:
        """Return distinct axes, counted from the first."""
        given = self.numbers(value, "list of axes")
        if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
            raise ProgramError(f"{given} are not distinct axes of a tensor with {rank} dimensions")
        return [axis % rank for axis in given]

    def axis(self, value: Any, tensor: relay.Expr) -> int:
        """Return one axis of a tensor, counted from the first."""
        return self.axes([self.number(value, "axis")], rank_of(tensor))[0]

    def dtype(self, element_type: int, *, may_be_narrow: bool = False) -> str:
        """Return the dtype that an attribute names."""
        dtype = dtype_named(element_type)
        if (dtypes.storage(dtype) if may_be_narrow else dtype) not in dtypes.BITS:
            raise UnsupportedError(f"the dtype {dtype} is not supported")
        return dtype

    def choice(self, name: str, value: Any, *allowed: Any) -> None:
        """Refuse an attribute that has none of the allowed values."""
        if value not in allowed:
            raise UnsupportedError(f"its {name} is {value!r}, not one of {', '.join(map(repr, allowed))}")
