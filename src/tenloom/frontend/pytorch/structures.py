"""Takes arguments and results apart into named tensors, and puts them together again.

Besides what PyTorch's pytrees know, any plain object is a container of its attributes, as a key-value cache is.
Lists, dicts and such objects keep their identity, so that what a module does to one can be done to the caller's.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.pytorch.aten.symbols import SYMBOLIC


class Leaf(NamedTuple):
    """A "tensor", a "number" that a model gives, or a "counter", which travels as an empty tensor of that many rows."""

    name: str
    kind: str = "tensor"


class Fixed(NamedTuple):
    """Anything else that holds no tensor."""

    value: Any


class Container(NamedTuple):
    """`kind` is a class, or a pytree's `TreeSpec`. There are no `children` where one is met for the second time."""

    path: str
    kind: Any
    children: dict[Any, Structure] | None


Structure = Leaf | Fixed | Container


def _is_plain_object(value: Any) -> bool:
    constructor: Any = type(value).__new__
    is_plain = constructor in (object.__new__, types.SimpleNamespace.__new__) and hasattr(value, "__dict__")
    return is_plain and not isinstance(value, (torch.nn.Module, enum.Enum, *SYMBOLIC))


def _parts(value: Any) -> tuple[Any, dict[Any, Any]] | None:
    """Return a container's kind and its contents."""
    if type(value) in (list, tuple, torch.Size):
        return type(value), dict(enumerate(value))
    if type(value) is dict:
        return dict, dict(value)
    if _is_plain_object(value):
        return type(value), dict(vars(value))
    if pytree.tree_is_leaf(value):
        return None
    items, spec = pytree.tree_flatten(value, lambda each: each is not value)
    keys = value.keys() if isinstance(value, Mapping) else getattr(value, "_fields", ())
    return spec, dict(zip(keys if len(keys) == len(items) else range(len(items)), items, strict=True))


def as_counter(count: Any) -> torch.Tensor:
    """Return the tensor that stands for an integer."""
    return torch.empty(count, 0, dtype=torch.int64)


class Flattening:
    """Collects `leaves` and mutable `objects`, by their paths. `counters` and `numbers` are leaves too."""

    def __init__(self, counters: Collection[str] = (), numbers: Collection[str] = ()) -> None:
        self._numbers = numbers
        self.leaves: dict[str, Any] = {}
        self.objects: dict[str, Any] = {}
        self.integers: dict[str, int] = {}  # Those that are fixed.
        self._counters, self._paths, self._entered = counters, dict[int, str](), set[str]()

    def knowing(self, objects: Mapping[str, Any]) -> Flattening:
        """Know some objects by these paths, wherever they are met."""
        self._paths |= {id(each): path for path, each in objects.items()}
        self.objects |= objects
        return self

    def _leaf(self, path: str, kind: str, value: Any) -> Leaf:
        name = path
        while name in self.leaves:
            name += "_"
        self.leaves[name] = value
        return Leaf(name, kind)

    def add(self, value: Any, path: str, *, bare_keys: bool = False) -> Structure:
        """Return a value's structure. With `bare_keys`, what it holds by name is known by that name alone."""
        if isinstance(value, torch.Tensor):
            return self._leaf(path, "tensor", value)
        if path in self._counters and type(value) in (int, torch.SymInt):
            return self._leaf(path, "counter", as_counter(value))
        if isinstance(value, SYMBOLIC) or (path in self._numbers and isinstance(value, int | float)):
            return self._leaf(path, "number", value)
        parts = _parts(value)
        if parts is None:
            held = value.values() if isinstance(value, Mapping) else value
            if isinstance(value, Mapping | list | tuple | set) and any(isinstance(x, torch.Tensor) for x in held):
                what = f"{path} is a {type(value).__name__}, whose tensors cannot be reached"
                raise UnsupportedError.here(what, "Use a tuple, a list, a dict or a dataclass.")
            if type(value) is int:
                self.integers[path] = value
            return Fixed(value)
        kind, items = parts
        if isinstance(kind, type) and not issubclass(kind, tuple):
            if id(value) in self._paths:
                path, bare_keys = self._paths[id(value)], False
            else:
                while path in self.objects:
                    path += "_"
            self._paths[id(value)], self.objects[path] = path, value
            if path in self._entered:
                return Container(path, kind, None)
            self._entered.add(path)
        children = {
            key: self.add(item, key if bare_keys and isinstance(key, str) else f"{path}.{key}")
            for key, item in items.items()
        }
        return Container(path, kind, children)


def build(structure: Structure, leaves: Mapping[str, Any], objects: dict[str, Any]) -> Any:
    """Return the value of a structure. A container that is among the `objects` is updated, and any other is added."""
    if isinstance(structure, Fixed):
        return structure.value
    if isinstance(structure, Leaf):
        value = leaves[structure.name]
        return value if structure.kind == "tensor" else value.shape[0] if structure.kind == "counter" else value.item()
    path, kind, children = structure
    if children is None:
        return objects[path]
    if not isinstance(kind, type) or issubclass(kind, tuple):
        items = [build(child, leaves, objects) for child in children.values()]
        return kind(items) if isinstance(kind, type) else pytree.tree_unflatten(items, kind)
    made = objects.setdefault(path, kind.__new__(kind))
    contents = {key: build(child, leaves, objects) for key, child in children.items()}
    if kind is list:
        made[:] = contents.values()
    else:
        own = made if kind is dict else vars(made)
        own.clear()
        own.update(contents)
    return made


def _described(structure: Structure) -> str:
    if isinstance(structure, Container):
        return f"a {getattr(structure.kind, 'type', structure.kind).__name__} of {len(structure.children or ())} items"
    return f"a {structure.kind}" if isinstance(structure, Leaf) else f"{structure.value!r:.60}"


def difference(given: Structure, traced: Structure, path: str) -> str | None:
    """Return the first way in which two structures differ."""
    if isinstance(given, Container) and isinstance(traced, Container):
        ours, theirs = given.children or {}, traced.children or {}
        if given.kind == traced.kind and ours.keys() == theirs.keys():
            return next(filter(None, (difference(ours[key], theirs[key], f"{path}.{key}") for key in ours)), None)
    elif isinstance(given, Fixed) and isinstance(traced, Fixed):
        a, b = given.value, traced.value
        if a is b or (type(a) is type(b) and (a == b) is True):
            return None
    elif isinstance(given, Leaf) and isinstance(traced, Leaf) and given == traced:
        return None
    return f"{path} is {_described(given)}, but the module was traced with {_described(traced)}"
