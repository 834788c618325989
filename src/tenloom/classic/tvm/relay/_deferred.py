"""Calls whose result's shape depends on data, such as a `reshape` by a tensor. Each waits until that data is known."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import ProgramError
from tenloom.ir.expr import Var as Size
from tenloom.relay import types
from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Tuple, const, layer
from tenloom.relay.operator import Operator, _as_value
from tenloom.relay.passes.constants import folded, leaves
from tenloom.relay.passes.simplify import selected
from tenloom.relay.visit import post_order, rewrite

# Parameters that are one number, though programs give them in a vector of one element or as a float.
_WHOLE_NUMBERS = ("k", "depth", "num_segments", "repeats", "count")
_NUMBERS = ("start", "stop", "step", "scale_d", "scale_h", "scale_w")


def _plain(name: str, value: Any) -> Any:
    """Return an array, or nested lists of them, as the attribute that it stands for."""
    if isinstance(value, list):
        return [_plain("", each) for each in value]
    if name in (*_WHOLE_NUMBERS, *_NUMBERS) and value.size == 1:
        return int(value.item()) if name in _WHOLE_NUMBERS and value.dtype != object else value.item()
    return value.tolist()


def _loosened(whole: types.Type, is_known: Callable[[Any], bool]) -> types.Type:
    if isinstance(whole, types.TensorType):
        return types.TensorType([size if is_known(size) else types.Any() for size in whole.shape], whole.dtype)
    assert isinstance(whole, types.TupleType)
    return types.TupleType(_loosened(field, is_known) for field in whole.fields)


class Deferred(HostOp):
    """`function(**arguments)`, of which those in `deciding` are needed as numbers. Its type is only an outline."""

    def __init__(self, function: Callable[..., Expr], arguments: Mapping[str, Any], deciding: Collection[str]) -> None:
        values = {name: value for name, each in arguments.items() if (value := _as_value(each)) is not None}
        self.name, self._function = f"dyn.{function.__name__}", function
        self._names, self._deciding = list(values), [name for name in values if name in deciding]
        self.attrs = {name: each for name, each in arguments.items() if name not in values}
        super().__init__(values.values(), types.TupleType(()))
        self._type = self._outline()

    @property
    def deciding(self) -> list[Expr]:
        """The values that decide the shape."""
        return [self._operands[self._names.index(name)] for name in self._deciding]

    def resolved(self, arrays: Sequence[Any]) -> Expr:
        """Return the call, given an array for each tensor in `deciding`."""
        rest, given = iter(arrays), dict[str, Any](zip(self._names, self._operands, strict=True))
        given |= {name: _plain(name, types.nested(given[name].checked_type, rest)) for name in self._deciding}
        with layer(self.origin):
            return self._function(**self.attrs, **given)

    def _outline(self) -> types.Type:
        kinds = [kind for each in self.deciding for kind in types.tensor_types(each.checked_type)]
        symbols = [np.frompyfunc(lambda _: types.Any(), 1, 1)(np.zeros((1, *x.concrete_shape))) for x in kinds]
        new = {size for each in symbols for size in each.flat}
        try:
            whole = self.resolved([each[0, ...] for each in symbols]).checked_type
            return _loosened(whole, lambda size: new.isdisjoint(size.free))
        except (ProgramError, TypeError):  # The operator takes no symbols there, so only its rank is learnt.
            whole = self.resolved([np.ones(kind.concrete_shape, kind.dtype) for kind in kinds]).checked_type
            return _loosened(whole, lambda size: False)


def _is_computed(value: Any) -> bool:
    if isinstance(value, list | tuple | Tuple):
        return any(map(_is_computed, getattr(value, "fields", value)))
    is_shape = isinstance(value, Call) and value.op.name == "shape_of"
    return isinstance(value, Expr) and not isinstance(value, Constant) and not is_shape


def deferring(function: Any, *parameters: str) -> Callable[..., Any]:
    """Let a function take computed values for some parameters, by default the `static` ones of an operator."""
    signature, names = inspect.signature(function), parameters or function.static

    @functools.wraps(function, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        arguments = signature.bind(*args, **keywords).arguments
        deciding = [name for name in names if _is_computed(arguments.get(name))]
        for name in deciding:
            if isinstance(arguments[name], list | tuple):
                arguments[name] = Tuple(each if isinstance(each, Expr) else const(each) for each in arguments[name])
        return Deferred(function, arguments, deciding) if deciding else function(*args, **keywords)

    return call


def deferring_all(names: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deferring form of each operator in a namespace that has parameters which decide its shape."""
    return {
        name: deferring(each) for name, each in names.items() if isinstance(each, Operator) and hasattr(each, "static")
    }


def is_deferred(graph: Expr) -> bool:
    """Tell whether a graph has a call that waits for data."""
    return any(isinstance(node, Deferred) for node in post_order(graph))


def _known(node: Expr, original: Expr) -> Expr:
    if isinstance(node, Call) and node.op.name in ("shape_of", "ndarray_size"):
        kind = node.args[0].checked_type
        if kind.is_static:  # Any data of that shape will do.
            return folded(Call(node.op, [Constant(np.broadcast_to(False, kind.concrete_shape))], node.attrs))
    return folded(selected(node))


def constant_arrays(values: Sequence[Expr]) -> list[Any] | None:
    """Return the tensors in some values, if they follow from constants and fixed shapes."""
    found = list(leaves(rewrite(Tuple(values), _known)))
    arrays = [each.numpy() for each in found if isinstance(each, Constant)]
    return arrays if len(arrays) == len(found) else None


def made_static(graph: Any) -> Any:
    """Resolve the calls whose shapes follow from constants and fixed shapes."""

    def rule(node: Expr, original: Expr) -> Expr:
        arrays = constant_arrays(node.deciding) if isinstance(node, Deferred) else None
        return node.resolved(arrays) if isinstance(node, Deferred) and arrays is not None else node

    return rewrite(graph, rule) if is_deferred(graph) else graph


def is_any(size: Any) -> bool:
    """Tell whether a size comes from `Any()`."""
    return isinstance(size, Size) and size.name == "any"
