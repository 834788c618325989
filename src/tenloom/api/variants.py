"""Specialized builds of a model, which are compiled when inputs first need them.

A build may assume more about its shapes than the model does. Some models cannot be built at all until the value of a
small input, or a symbolic dimension, is known.
"""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tenloom.base.errors import ProgramError, ShapeError
from tenloom.base.precision import Precision
from tenloom.frontend.errors import SpecializationNeeded, UnsupportedError
from tenloom.frontend.options import ByName
from tenloom.relay.expr import Function
from tenloom.runtime import nd
from tenloom.runtime.model import Inputs, Model, Session, Variant
from tenloom.runtime.program import TensorSpec

MAX_VARIANTS = 16  # Each holds its own copy of the weights.
_REMEMBERED_SHAPES = 1024

Shape = tuple[int | str, ...]
_Result = TypeVar("_Result")


class Builder(NamedTuple):
    """`imported` takes the shapes, the fixed values, whether to assume, and the inputs' actual shapes.

    `built` compiles what that gives. A source that `retraces` gives other graphs for other actual shapes.
    """

    imported: Callable[[ByName, ByName, bool, ByName], Function]
    built: Callable[[Function], Model]
    retraces: bool = False


class _Recipe(NamedTuple):
    shapes: tuple[tuple[str, Shape], ...]
    assumes: bool = True
    example: tuple[tuple[str, Shape], ...] | None = None


def _remember(recent: OrderedDict[Any, Any], key: Hashable, value: Any, most: int) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > most:
        recent.popitem(last=False)


def _apart(declared: Mapping[str, Shape], actual: Mapping[str, Shape]) -> dict[str, Shape]:
    """Fix the symbolic sizes that are 1, and rename each that differs from the first of its name."""
    first: dict[str, int | str] = {}

    def size(name: str, axis: int, own: int | str, value: int | str) -> int | str:
        if isinstance(own, int) or value == 1:
            return own if isinstance(own, int) else 1
        return own if first.setdefault(own, value) == value else f"{name}[{axis}]"

    return {
        name: tuple(size(name, axis, *pair) for axis, pair in enumerate(zip(shape, actual[name], strict=True)))
        for name, shape in declared.items()
    }


class Variants:
    """The builds of `model`'s source. If it `needs` something fixed, the model has no build of its own."""

    def __init__(self, model: Model, builder: Builder, needs: SpecializationNeeded | None = None) -> None:
        self._model, self._builder, self._is_built = model, builder, needs is None
        self._initializers = frozenset(model._notes.get("initializers", ()))
        self._fixed_values: frozenset[str] = frozenset()
        self._fixed_axes: frozenset[tuple[str, int]] = frozenset()
        self._built: OrderedDict[Hashable, Variant] = OrderedDict()
        self._worked: OrderedDict[Hashable, _Recipe] = OrderedDict()
        self._lock = threading.Lock()
        if needs is not None:
            self._fix(needs)

    def _fix(self, needs: SpecializationNeeded) -> bool:
        """Fix some more in every later build, and tell whether that is anything new."""
        before = self._fixed_values, self._fixed_axes
        self._fixed_values |= needs.values
        self._fixed_axes |= {
            (x.name, axis) for x in needs.inputs for axis, size in enumerate(x.shape) if size in needs.sizes
        }
        return before != (self._fixed_values, self._fixed_axes)

    def attempt(self, inputs: Inputs, action: Callable[[Model, Inputs], _Result]) -> _Result:
        """Act on the first build that takes some inputs, and on those of the inputs that it has."""
        model, error = self._model, None
        fed = (
            self._initializers.intersection(inputs)
            if self._initializers and isinstance(inputs, Mapping)
            else frozenset()
        )
        is_plain = self._is_built and not fed
        if is_plain and not self._worked:
            try:
                return action(model, inputs)
            except ShapeError as refusal:
                error = refusal
        own = {name: value for name, value in inputs.items() if name not in fed} if fed else inputs
        arrays = dict(zip((spec.name for spec in model.inputs), model._arrays(own), strict=True))
        arrays |= {name: nd.as_numpy(inputs[name]) for name in sorted(fed)}
        key = tuple((name, array.shape) for name, array in arrays.items())
        if is_plain and error is None and key not in self._worked:
            try:
                return action(model, inputs)
            except ShapeError as refusal:
                error = refusal
        return self._attempt_variants(arrays, key, action, error)

    def _attempt_variants(
        self,
        arrays: Mapping[str, Any],
        key: Hashable,
        action: Callable[[Model, Inputs], _Result],
        error: Exception | None,
    ) -> _Result:
        actual = {name: array.shape for name, array in arrays.items()}
        declared = actual | {spec.name: spec.shape for spec in self._model.inputs}
        sizes = (pair for name in actual for pair in zip(declared[name], actual[name], strict=True))
        is_hopeless = declared == actual and "assumptions" not in self._model._notes
        if error is not None and (is_hopeless or any(isinstance(a, int) and a != b for a, b in sizes)):
            raise error
        for recipe in self._recipes(key, declared, actual, has_failed=error is not None):
            try:
                if error is not None and key not in self._worked and not self._builder.retraces:
                    self._require_valid(actual, arrays)
                variant = self._variant(recipe, arrays)
            except ProgramError:
                if error is None:
                    raise
                break
            try:
                result = action(variant, {spec.name: arrays[spec.name] for spec in variant.inputs})
            except ShapeError as refusal:
                error = error or refusal
                continue
            with self._lock:
                _remember(self._worked, key, recipe, _REMEMBERED_SHAPES)
            return result
        assert error is not None
        raise error

    def _recipes(
        self, key: Hashable, declared: Mapping[str, Shape], actual: Mapping[str, Shape], *, has_failed: bool
    ) -> Iterator[_Recipe]:
        """Yield ever narrower builds. The last assumes nothing, so only inputs that the model forbids fail in it."""
        usual, apart, exact = (_Recipe(tuple(each.items())) for each in (declared, _apart(declared, actual), actual))
        others = [apart, exact, exact._replace(assumes=False)]
        if self._builder.retraces:  # A trace for some inputs holds for all that take the same path.
            earlier = [*dict.fromkeys(reversed(list(self._worked.values())))][:MAX_VARIANTS]
            others = [*earlier, *(each._replace(example=exact.shapes) for each in (apart, exact))]
        recipes = dict.fromkeys([self._worked.get(key, usual), usual, *others])
        return (each for each in recipes if each != usual or not has_failed)

    def _require_valid(self, shapes: Mapping[str, Shape], arrays: Mapping[str, Any]) -> None:
        """Import at fixed sizes, which refuses those that the model forbids before anything is compiled for them."""
        try:
            self._builder.imported(shapes, {name: np.asarray(arrays[name]) for name in self._fixed_values}, True, None)
        except SpecializationNeeded:
            return

    def _variant(self, recipe: _Recipe, arrays: Mapping[str, Any]) -> Model:
        with self._lock:
            while True:
                shapes = {
                    name: tuple(
                        arrays[name].shape[axis] if (name, axis) in self._fixed_axes else size
                        for axis, size in enumerate(shape)
                    )
                    for name, shape in recipe.shapes
                }
                values = {name: np.asarray(arrays[name]) for name in sorted(self._fixed_values)}
                key = recipe[1:], *shapes.items(), *((x.shape, x.tobytes()) for x in values.values())
                try:
                    if (variant := self._built.get(key)) is None:
                        graph = self._builder.imported(
                            shapes, values, recipe.assumes, dict(recipe.example or ()) or None
                        )
                        copies = {name: np.array(value) for name, value in values.items()}
                        variant = Variant(self._builder.built(graph), copies, recipe.assumes)
                except SpecializationNeeded as more:
                    if not self._fix(more):
                        raise
                else:
                    _remember(self._built, key, variant, MAX_VARIANTS)
                    return variant.model

    def built(self) -> list[Variant]:
        """Return the builds that are kept, the most recently used last."""
        with self._lock:
            return list(self._built.values())


class OnDemandModel(Model):
    """A model that has no build until the values and the sizes that decide its ranks are known."""

    def __init__(
        self, builder: Builder, needs: SpecializationNeeded, state: Mapping[str, str], precision: Precision,
        *, is_for_gpu: bool,
    ) -> None:  # fmt: skip
        self._needs, self._state, self._is_for_gpu, self._asked = needs, state, is_for_gpu, precision
        self._variants, self._own_session = (
            Variants(self, builder, needs),
            Session(self) if state or needs.is_random else None,
        )

    def _among(self, specs: Sequence[TensorSpec], names: Any, *, wanted: bool) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in specs if (spec.name in names) == wanted)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input."""
        return self._among(self._needs.inputs, self._state, wanted=False)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The outputs as the model declares them."""
        return self._among(self._needs.outputs, self._state.values(), wanted=False)

    @property
    def states(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each state."""
        return self._among(self._needs.inputs, self._state, wanted=True)

    @property
    def _precision(self) -> Precision:
        return self._asked

    @property
    def _state_outputs(self) -> Mapping[str, Sequence[Any]]:
        names = [spec.name for spec in self._needs.outputs]
        return {name: (output, names.index(output)) for name, output in self._state.items()}

    def __repr__(self) -> str:
        names = ", ".join(sorted(self._needs.values | self._needs.sizes))
        return f"{super().__repr__()[:-1]}, compiled for each value of {names}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Refuse: a saved model cannot compile."""
        raise self._has_no_program()

    def __getattr__(self, name: str) -> Any:
        raise self._has_no_program() if name == "_program" else AttributeError(name)

    def _has_no_program(self) -> UnsupportedError:
        what = "this model is compiled when it runs, so it cannot be saved or exported"
        return UnsupportedError.here(what, str(self._needs))
