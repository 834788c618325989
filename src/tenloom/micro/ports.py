"""What a model in C has in common, whether it runs on this machine or on a board."""

from collections.abc import Sequence

import numpy as np

from tenloom.base import dtypes
from tenloom.runtime.c.sources import Port
from tenloom.runtime.model import Array, Model
from tenloom.runtime.program import TensorSpec


def spec_of(port: Port) -> TensorSpec:
    """Describe an argument of the C entry function as a model's input, output or state."""
    return TensorSpec(port.name, port.dtype, port.shape or ())


class PortModel(Model):
    """A model whose inputs and outputs are the arguments of a C entry function."""

    _ports: Sequence[Port]

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input."""
        return tuple(spec_of(port) for port in self._ports if not port.is_output)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each output, in the order that `run` returns them."""
        return tuple(spec_of(port) for port in self._ports if port.is_output)


class PortExecutor:
    """Allocates the outputs of a `PortModel`. A subclass runs it."""

    def __init__(self, model: PortModel) -> None:
        self._output_dtypes = [dtypes.to_numpy(spec.dtype) for spec in model.outputs]

    def new_output(self, position: int, shape: tuple[int, ...]) -> Array:
        """Return an uninitialized array for one output."""
        return np.empty(shape, self._output_dtypes[position])
