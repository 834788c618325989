"""A model's inputs: what it declares, and what the caller fixes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, FormatError
from tenloom.frontend.arguments import by_name, given_array, given_size, listed, require_inputs
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.onnx.files import Array, dtype_named
from tenloom.ir.expr import Var
from tenloom.runtime.program import TensorSpec


@dataclass(frozen=True)
class Declared:
    """An input or an output. A symbolic size is its name, and a shape that the model does not state is None."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None

    def spec(self) -> TensorSpec:
        """Return it as a compiled model describes it."""
        return TensorSpec(self.name, self.dtype, ("...",) if self.shape is None else self.shape)


def declared(value: onnx.ValueInfoProto, role: str) -> Declared:
    """Return the type of an "input" or an "output", which must be a tensor."""
    kind = value.type
    if not isinstance(value.name, str):  # Protocol buffers give bytes for text that is not UTF-8.
        raise FormatError(f"the name of the {role} {value.name!r} is damaged")
    if role == "output" and not kind.tensor_type.elem_type and kind.WhichOneof("value") in (None, "tensor_type"):
        return Declared(value.name, "unknown", None)
    if not kind.HasField("tensor_type"):
        what = str(kind.WhichOneof("value") or "no type").replace("_", " ")
        raise UnsupportedError(f"the {role} {value.name!r} has {what}, and only tensors are supported as {role}s")
    dtype = dtype_named(kind.tensor_type.elem_type)
    if dtypes.storage(dtype) not in dtypes.BITS:
        raise UnsupportedError(f"the {role} {value.name!r} has the dtype {dtype}, which is not supported")
    shape: list[int | str] = []
    for axis, size in enumerate(kind.tensor_type.shape.dim):
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        else:  # These spellings mean that a size has no name, not that it is shared.
            shape.append(f"{value.name}[{axis}]" if size.dim_param in ("", "?", "None", "-1") else str(size.dim_param))
    return Declared(value.name, dtype, tuple(shape) if kind.tensor_type.HasField("shape") else None)


def _given_size(size: Any, name: str, symbols: dict[Var, str]) -> int | str:
    if isinstance(size, Var):
        taken = size.name in symbols.values()
        return symbols.setdefault(size, f"{size.name}.{len(symbols)}" if taken else size.name)
    return size if isinstance(size, str) else given_size(name, size)


def _with_shape(stated: Declared, given: Iterable[Any], symbols: dict[Var, str]) -> Declared:
    name, sizes = stated.name, list(given)
    own = stated.shape if stated.shape is not None else [f"{name}[{axis}]" for axis in range(len(sizes))]
    shape = tuple(old if new is None else _given_size(new, name, symbols) for old, new in zip(own, sizes, strict=False))
    if len(own) != len(sizes) or any(isinstance(old, int) and old != new for old, new in zip(own, shape, strict=True)):
        what = f"the input {name!r} is given the shape {sizes}, but the model declares {list(own)}"
        raise ArgumentError.here(what, "Only the sizes that the model leaves symbolic can be chosen.")
    return replace(stated, shape=shape)


def _renamed(inputs: dict[str, Declared], sizes: Mapping[Any, int | str]) -> dict[str, Declared]:
    return {
        name: each if each.shape is None else replace(each, shape=tuple(sizes.get(size, size) for size in each.shape))
        for name, each in inputs.items()
    }


def _with_own_names(stated: Declared, kept: set[str]) -> Declared:
    own = [
        size if isinstance(size, int) or size in kept else f"{stated.name}[{axis}]"
        for axis, size in enumerate(stated.shape or ())
    ]
    return stated if stated.shape is None else replace(stated, shape=tuple(own))


def inputs_of(
    graph: onnx.GraphProto, shapes: Mapping[str, Any] | None, fed: Iterable[str] = (), *, trusts_names: bool = True
) -> dict[str, Declared]:
    """Return the inputs that a graph must be given, with `shapes` applied.

    One that has an initializer is among them only if `shapes` or `fed` names it. Unless the model's names are trusted,
    each dimension that `shapes` does not name is a size of its own.
    """
    weights = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    shapes = by_name("shapes", shapes)
    weights -= {*fed, *shapes}
    inputs = {value.name: declared(value, "input") for value in graph.input if value.name not in weights}
    if not trusts_names:
        named = inputs_of(graph, shapes, fed)
        asked = {
            size
            for each in shapes.values()
            for size in (each if np.iterable(each) and not isinstance(each, str) else [each])
        }
        return {
            name: _with_own_names(each, {str(getattr(size, "name", size)) for size in asked})
            for name, each in named.items()
        }
    whole = {name: given for name, given in shapes.items() if np.iterable(given) and not isinstance(given, str)}
    symbols: dict[Var, str] = {}
    chosen: dict[str, Declared] = {}
    implied: dict[Any, int | str] = {}
    require_inputs(whole, inputs)
    for name, given in whole.items():
        chosen[name] = _with_shape(inputs[name], given, symbols)
        pairs = zip(inputs[name].shape or (), chosen[name].shape or (), strict=False)
        implied.update((old, new) for old, new in pairs if old != new)
    inputs = _renamed(inputs, implied) | chosen

    names = dict.fromkeys(size for each in inputs.values() for size in each.shape or () if isinstance(size, str))
    single = {name: given for name, given in shapes.items() if name not in whole}
    for name in single.keys() - names.keys():
        if name in inputs:
            raise ArgumentError.here(f"the shape of {name!r} is given as {single[name]!r}", "Give a tuple of sizes.")
        known = f"Its inputs are {listed(inputs)}, and its symbolic sizes are {listed(names)}."
        raise ArgumentError.here(f"the model has no input or symbolic size {name!r}", known)
    return _renamed(inputs, {name: _given_size(given, name, symbols) for name, given in single.items()})


def fixed_value(inputs: Mapping[str, Declared], name: str, given: Any) -> Array:
    """Return a copy of the value at which an input is fixed, once it is seen to fit."""
    require_inputs([name], inputs)
    stated = inputs[name]
    array = given_array(name, given, stated.dtype)
    shape = array.shape if stated.shape is None else stated.shape
    if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)):
        raise ArgumentError.here(
            f"the input {name!r} has the shape {list(array.shape)}, but the model takes {list(shape)}"
        )
    return array
