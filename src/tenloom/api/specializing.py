"""Models whose shapes depend on the values of small inputs, or which need a symbolic size to be a number."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tenloom.frontend.errors import SpecializationNeeded, UnsupportedError
from tenloom.frontend.sources import ByName
from tenloom.runtime.model import Array, LayerProfile, Model
from tenloom.runtime.program import TensorSpec

MAX_VARIANTS = 16  # Each holds its own copy of the weights.


class SpecializingModel(Model):
    """Compiles a variant for the values and sizes that decide its shapes when it first meets them."""

    def __init__(
        self, build: Callable[[ByName, ByName], Model], needed: SpecializationNeeded, is_for_gpu: bool
    ) -> None:
        self._build, self._reason, self._is_for_gpu = build, str(needed), is_for_gpu
        self._inputs, self._outputs = needed.inputs, needed.outputs
        self._fixed_values, self._fixed_sizes = needed.values, needed.sizes
        self._variants: OrderedDict[Hashable, Model] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input."""
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The outputs as the model declares them."""
        return self._outputs

    def __repr__(self) -> str:
        names = ", ".join(sorted(self._fixed_values | self._fixed_sizes))
        return f"{super().__repr__()[:-1]}, compiled for each value of {names}>"

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        """Return the outputs, compiling first if no variant is for these inputs."""
        variant, rest = self._select(inputs)
        return variant.run(rest)

    def profile(self, inputs: Mapping[str, Any], runs: int = 10) -> list[LayerProfile]:
        """Return each layer's median time, in the variant for these inputs."""
        variant, rest = self._select(inputs)
        return variant.profile(rest, runs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Refuse: a saved model cannot compile."""
        raise self._has_no_program()

    def __getattr__(self, name: str) -> Any:
        raise self._has_no_program() if name == "_program" else AttributeError(name)

    def _has_no_program(self) -> UnsupportedError:
        what = "this model is compiled when it runs, so it cannot be saved, exported or shown"
        return UnsupportedError.here(what, self._reason)

    def _select(self, inputs: Mapping[str, Any]) -> tuple[Model, dict[str, Array]]:
        """Return the variant for some inputs, and those of them that it takes."""
        arrays = {spec.name: array for spec, array in zip(self.inputs, self._arrays(inputs), strict=True)}
        with self._lock:
            while True:
                try:
                    variant = self._variant(arrays)
                except SpecializationNeeded as more:
                    if more.values <= self._fixed_values and more.sizes <= self._fixed_sizes:
                        raise
                    self._fixed_values |= more.values
                    self._fixed_sizes |= more.sizes
                    self._variants.clear()
                else:
                    return variant, {spec.name: arrays[spec.name] for spec in variant.inputs}

    def _variant(self, arrays: Mapping[str, Array]) -> Model:
        shapes = {spec.name: self._shape(spec, arrays[spec.name]) for spec in self.inputs}
        values = {name: arrays[name] for name in sorted(self._fixed_values)}
        key = *shapes.values(), *((array.shape, array.tobytes()) for array in values.values())
        if key not in self._variants:
            self._variants[key] = self._build(shapes, values)
        self._variants.move_to_end(key)
        if len(self._variants) > MAX_VARIANTS:
            self._variants.popitem(last=False)
        return self._variants[key]

    def _shape(self, spec: TensorSpec, array: Array) -> tuple[int | str, ...]:
        pairs = zip(spec.shape, array.shape, strict=True)
        return tuple(actual if size in self._fixed_sizes else size for size, actual in pairs)
