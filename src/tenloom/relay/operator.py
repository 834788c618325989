"""Operators. Each is defined once, as a function from `te` tensors to `te` tensors:

    @operator("nn.swish")
    def swish(data: te.Tensor, beta: float = 1.0) -> te.Tensor:
        return te.compute(data.shape, lambda *at: data(*at) * te.sigmoid(beta * data(*at)))

Calling the result makes a `Call`. Graph values, lists of them and NumPy arrays become its arguments, and
reach the function as tensors or lists of tensors. All else is an attribute, in which lists become tuples.
The operator's type, how it fuses and how it is scheduled all follow from what the function computes.
"""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import ProgramError
from tenloom.base.extensions import note_registration
from tenloom.ir import expr as scalar
from tenloom.relay.expr import Attributes, Call, Constant, Expr, Tuple
from tenloom.relay.types import TensorType

# From the first argument's type and the attributes, the shapes of other parameters, by name.
WeightShapes = Callable[[TensorType, Attributes], Mapping[str, Sequence[Any]]]

_operators: dict[str, Operator] = {}


def _as_value(argument: Any) -> Expr | None:
    if isinstance(argument, np.ndarray):
        return Constant(argument.copy())
    if isinstance(argument, list | tuple) and any(isinstance(item, Expr) for item in argument):
        return Tuple(Constant(item.copy()) if isinstance(item, np.ndarray) else item for item in argument)
    return argument if isinstance(argument, Expr) else None


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple(map(_frozen, value))
    if isinstance(value, scalar.IntImm | scalar.FloatImm):
        return value.value
    if isinstance(value, np.dtype):
        return value.name
    return value.item() if isinstance(value, np.generic) else value


def attribute_key(value: Any) -> Hashable:
    """Return what identifies an attribute for as long as it is alive. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(value, Attributes):
        key: Hashable = value._key or tuple((name, attribute_key(item)) for name, item in value._values.items())
        value._key = key
        return key
    if isinstance(value, tuple):
        return tuple(map(attribute_key, value))
    return repr(value) if isinstance(value, int | float | str | None) else id(value)


class Operator:
    """A kind of call."""

    def __init__(self, name: str, compute: Callable[..., Any], weight_shapes: WeightShapes | None = None) -> None:
        self.name, self._compute, self._weight_shapes = name, compute, weight_shapes
        self._signature = inspect.signature(compute)
        functools.update_wrapper(self, compute, updated=())
        if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in self._signature.parameters.values()):
            raise ProgramError.here(f"every parameter of {name} needs a name", "Take a list.")

    def __call__(self, *args: Any, **keywords: Any) -> Call:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        values = {name: _as_value(argument) for name, argument in bound.arguments.items()}
        attrs = {name: _frozen(argument) for name, argument in bound.arguments.items() if values[name] is None}
        return self._call([value for value in values.values() if value is not None], Attributes(attrs))

    def _call(self, args: Iterable[Expr], attrs: Attributes) -> Call:
        return Call(self, args, attrs)

    def _attributes(self, given: Mapping[str, Any], arguments: int) -> Attributes:
        """Complete some attributes with the defaults of the parameters that no argument fills."""
        parameters = self._signature.parameters
        for name in given.keys() - parameters.keys():
            raise TypeError(f"{self.name} has no attribute {name!r}")
        filled = [name for name in parameters if name not in given][:arguments]
        attrs = {name: given.get(name, each.default) for name, each in parameters.items() if name not in filled}
        if len(filled) < arguments or any(value is inspect.Parameter.empty for value in attrs.values()):
            raise TypeError(f"{self.name} takes ({', '.join(parameters)}), which {arguments} arguments do not fit")
        return Attributes({name: _frozen(value) for name, value in attrs.items()})

    def _inputs(self, attrs: Attributes) -> list[str]:
        """Return the names of the parameters that a call's arguments fill."""
        return [name for name in self._signature.parameters if name not in attrs]

    def _all_attributes(self, attrs: Attributes) -> list[Attributes]:
        """Return the attributes of a call, and of any calls within it."""
        return [attrs]

    def _apply(self, tensors: Sequence[Any], attrs: Attributes) -> Any:
        """Return the tensor, or the tuple of them, that this operator makes of some tensors."""
        result = self._compute(**dict(zip(self._inputs(attrs), tensors, strict=True)), **attrs)
        return tuple(result) if isinstance(result, list) else result

    def same_as(self, other: object) -> bool:
        """Tell whether `other` is this very operator."""
        return self is other

    def __repr__(self) -> str:
        return f"Op({self.name})"


def operator(name: str, weight_shapes: WeightShapes | None = None) -> Callable[[Callable[..., Any]], Operator]:
    """Make a function of `te` tensors into a graph operator. A later one of the same name takes the name over.

    `weight_shapes(data_type, attrs)` gives shapes, by parameter name, to variables declared without one.
    """

    def define(compute: Callable[..., Any]) -> Operator:
        note_registration()
        _operators[name] = Operator(name, compute, weight_shapes)
        return _operators[name]

    return define


def get_operator(name: str) -> Operator:
    """Return an operator by its name, such as `nn.conv2d`."""
    if name not in _operators:
        closest = difflib.get_close_matches(name, _operators, n=3)
        hints = [f"Similar ones: {', '.join(closest)}."] if closest else []
        raise ProgramError.here(f"there is no operator {name!r}", *hints)
    return _operators[name]
