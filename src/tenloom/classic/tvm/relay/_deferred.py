"""Calls whose result's shape depends on data, such as a `reshape` by a tensor. Each waits until that data is known."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay._macros import macro, name_of
from tenloom.classic.tvm.relay._outlines import loosened, with_sizes
from tenloom.relay import types
from tenloom.relay.control import HostOp
from tenloom.relay.expr import Call, Constant, Expr, Tuple, Var, const, layer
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
        with contextlib.suppress(ProgramError, TypeError):
            whole = self.resolved([each[0, ...] for each in symbols]).checked_type
            return loosened(whole, lambda size: new.isdisjoint(size.free))
        # The operator takes no symbols there, so numbers are tried.
        ones = [np.ones(kind.concrete_shape, kind.dtype) for kind in kinds]
        if all(name.startswith("scale_") for name in self._deciding):
            plain, doubled = (self.resolved([each * factor for each in ones]).checked_type for factor in (1, 2))
            scaled = iter([a is not b for a, b in zip(plain.shape, doubled.shape, strict=True)])
            return loosened(plain, lambda size: not next(scaled))
        with contextlib.suppress(ProgramError):
            return loosened(self.resolved(ones).checked_type, lambda size: False)
        # Data of one element broadcasts to any shape, and any of its axes can be squeezed.
        data, *rest = self._operands
        small = self._with_operands([Var("x", with_sizes(data.checked_type, lambda size: 1)), *rest])
        counts = [np.arange(each.size).reshape(each.shape) + (self._deciding != ["axis"]) for each in ones]
        return loosened(small.resolved(counts).checked_type, lambda size: False)


def _is_computed(value: Any) -> bool:
    if isinstance(value, list | tuple | Tuple):
        return any(map(_is_computed, getattr(value, "fields", value)))
    return isinstance(value, Expr) and not isinstance(value, Constant)


def deferring(function: Any, *parameters: str) -> Callable[..., Any]:
    """Let a function take computed values for some parameters, by default the `static` ones of an operator."""
    signature, names = inspect.signature(function), parameters or function.static

    def expand(**arguments: Any) -> Any:
        deciding = [name for name in names if _is_computed(arguments[name]) and name_of(arguments[name]) != "shape_of"]
        return Deferred(function, arguments, deciding) if deciding else function(**arguments)

    vars(expand)["__signature__"] = signature
    dynamic = macro(f"dyn.{getattr(function, 'name', function.__name__.lstrip('_'))}")(expand)

    @functools.wraps(function, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        arguments = signature.bind(*args, **keywords).arguments
        deciding = [name for name in names if _is_computed(arguments.get(name))]
        for name in deciding:
            if isinstance(arguments[name], list | tuple):
                arguments[name] = Tuple(each if isinstance(each, Expr) else const(each) for each in arguments[name])
        return dynamic(**arguments) if deciding else function(*args, **keywords)

    return call


def deferring_all(names: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deferring form of each operator in a namespace that has parameters which decide its shape."""
    return {
        name: deferring(each) for name, each in names.items() if isinstance(each, Operator) and hasattr(each, "static")
    }


def is_deferred(graph: Expr) -> bool:
    """Tell whether a graph has a call that waits for data."""
    return any(isinstance(node, Deferred) for node in post_order(graph))


def known(node: Expr) -> Expr:
    """Return a node's value, if that follows from constant operands or from a fixed shape."""
    if isinstance(node, Call) and node.op.name in ("shape_of", "ndarray_size"):
        kind = node.args[0].checked_type
        if kind.is_static:  # Any data of that shape will do.
            return folded(Call(node.op, [Constant(np.broadcast_to(False, kind.concrete_shape))], node.attrs))
    return folded(selected(node))


def constant_arrays(values: Sequence[Expr]) -> list[Any] | None:
    """Return the tensors in some values, if they follow from constants and fixed shapes."""
    found = list(leaves(rewrite(Tuple(values), lambda node, original: known(node))))
    arrays = [each.numpy() for each in found if isinstance(each, Constant)]
    return arrays if len(arrays) == len(found) else None


def is_dynamic(node: Expr) -> bool:
    """Tell whether a node takes a computed value where its shape is decided."""
    return isinstance(node, Deferred) or name_of(node).startswith("dyn.")


def made_static(graph: Any) -> Any:
    """Resolve the calls whose shapes follow from constants and fixed shapes."""

    def rule(node: Any, original: Expr) -> Any:
        waiting = getattr(node, "expansion", node) if is_dynamic(node) else node
        if not isinstance(waiting, Deferred):
            return waiting
        arrays = constant_arrays(waiting.deciding)
        return node if arrays is None else waiting.resolved(arrays)

    return rewrite(graph, rule) if any(map(is_dynamic, post_order(graph))) else graph
