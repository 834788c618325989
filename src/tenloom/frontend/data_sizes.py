"""Data-dependent shapes: dimensions that a model reads from tensors at run time."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tenloom import relay
from tenloom.frontend.folding import Array, Folder, NotEvaluable, tensor_of
from tenloom.frontend.sizes import Size, Sizes, dtype_of, is_fixed, shape_of
from tenloom.frontend.tensors import cast
from tenloom.ir.expr import Expr, SizeVar, Var
from tenloom.relay.control import ReadSizes, size_name
from tenloom.relay.passes.common import structure_of
from tenloom.relay.visit import post_order, rebuilt

# Of a tensor whose elements are followed one by one, to find those that do not depend on data.
_MOST_FOLLOWED = 64


def _is_followed(node: relay.Expr) -> bool:
    if isinstance(node, relay.Tuple):
        return all(map(_is_followed, node.fields))
    is_tensor = isinstance(node.checked_type, relay.TensorType)
    return is_tensor and is_fixed(*shape_of(node)) and math.prod(shape_of(node)) <= _MOST_FOLLOWED


def is_size(element: Any) -> bool:
    """Tell whether an element that has been worked out is a number or a symbolic size, and so need not be read."""
    return not isinstance(element, Expr) or (element.args[0] if element.op == "cast" else element).is_index


class SizeReader(Folder):
    """Gives a symbolic size to each element that cannot be worked out. Equal computations get the same one."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.sizes = sizes
        self._canonical: dict[relay.Expr, relay.Expr] = {}
        self._by_structure: dict[Hashable, relay.Expr] = {}
        self._stand_ins: dict[relay.Expr, Array] = {}
        self._places: dict[Expr, tuple[relay.Expr, int]] = {}  # Of each stand-in.
        self._read: dict[tuple[int, bool], Var] = {}
        self._serials = itertools.count()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is learned inside."""
        with self.sizes.scope(), super().scope():
            read = dict(self._read)
            try:
                yield
            finally:
                self._read = read

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Keep what is learned inside, unless it raises."""
        undo, read, known = self.sizes.checkpoint(), dict(self._read), len(self._values)
        try:
            yield
        except BaseException:
            undo()
            self._read = read
            self._forget_after(known)
            raise

    def _same_as(self, value: relay.Expr) -> relay.Expr:
        """Return the first node that was seen to compute the same."""
        for node in post_order(value, lambda each: each not in self._canonical):
            operands = [self._canonical[operand] for operand in node._operands]
            key = (
                structure_of(rebuilt(node, operands))
                if isinstance(node, relay.Call | relay.Tuple | relay.Constant)
                else node
            )
            self._canonical[node] = self._by_structure.setdefault(key, node)
        return self._canonical[value]

    def _unknown(self, value: relay.Expr) -> Array:
        """Return a variable that stands for each element of a tensor."""
        first = self._same_as(value)
        if first not in self._stand_ins:
            count = math.prod(shape_of(value))
            made = [Var("element", dtype_of(value), holds_data=True) for _ in range(count)]
            self._stand_ins[first] = np.fromiter(made, object, count).reshape(shape_of(value))
        self._places.update((each, (value, at)) for at, each in enumerate(self._stand_ins[first].flat))
        return self._stand_ins[first]

    def _is_known(self, element: Any) -> bool:
        return not isinstance(element, Expr) or self._places.keys().isdisjoint(element.free)

    def _elements(self, value: relay.Expr) -> list[Any]:
        """Return each element's value, or else the stand-in for the earliest place that holds it."""
        found: dict[relay.Expr, Any] = {}

        def enter(node: relay.Expr) -> bool:
            if not isinstance(node, relay.Tuple) and (known := self.evaluate(node)) is not None:
                found[node] = known
            elif not isinstance(node, relay.Call | relay.Tuple) or not all(map(_is_followed, (node, *node._operands))):
                found[node] = self._unknown(node)
            return node not in found

        for node in post_order(value, enter):
            try:
                result = self._evaluate(node, [found[operand] for operand in node._operands])
            except NotEvaluable:
                result = self._unknown(node)
            if isinstance(result, np.ndarray) and result.dtype == object:
                pairs = zip(result.flat, self._unknown(node).flat, strict=True)
                kept = [each if self._is_known(each) or each in self._places else own for each, own in pairs]
                result = np.fromiter(kept, object, len(kept)).reshape(result.shape)
            found[node] = result
        elements: list[Any] = found[value].ravel().tolist()
        return elements

    def partial(self, value: relay.Expr) -> list[Any]:
        """Return the elements of a tensor of a fixed shape, with None for each that depends on data."""
        return [each if self._is_known(each) else None for each in self._elements(value)]

    def read(self, value: relay.Expr, *, signed: bool = False) -> list[Size]:
        """Return the integers in a tensor of a fixed shape. Unless they are `signed`, a negative one is an error."""
        value = cast(value, "int64")
        elements, own = self._elements(value), self._unknown(value).ravel()
        # What is known but is no index, such as a size that went through floats, is read too.
        elements = [
            own[at] if isinstance(x, Expr) and not x.is_index and x not in self._places else x
            for at, x in enumerate(elements)
        ]
        wanted: dict[relay.Expr, dict[Var, int]] = {}
        for element in elements:
            if not self._is_known(element) and (id(element), signed) not in self._read:
                source, position = self._places[element]
                size = (Var if signed else SizeVar)(size_name(f"size{next(self._serials)}"), "int64")
                self._read[id(element), signed], wanted.setdefault(source, {})[size] = size, position
                self.sizes.from_data[size] = self.inputs_behind(source)
        self.sizes.definitions += (ReadSizes(source, places, self.sizes.subject) for source, places in wanted.items())
        return [
            self.sizes.simplify(each) if self._is_known(each) else self._read[id(each), signed] for each in elements
        ]

    def named(self, sizes: Sequence[Size]) -> list[Size]:
        """Return sizes that are never negative, with a variable for each formula of data, to keep later ones simple."""
        simple = [self.sizes.simplify(size) for size in sizes]
        long = {
            at: size
            for at, size in enumerate(simple)
            if isinstance(size, Expr) and size.args and self.sizes.is_from_data(size)
        }
        if long:
            new: dict[Var, int] = {
                SizeVar(size_name(f"size{next(self._serials)}"), "int64"): at for at in range(len(long))
            }
            self.sizes.definitions.append(
                ReadSizes(tensor_of(list(long.values()), (len(long),)), dict(new), self.sizes.subject)
            )
            for var, (at, size) in zip(new, long.items(), strict=True):
                self.sizes.from_data[var], simple[at] = self.sizes.inputs_behind(size), var
        return simple
