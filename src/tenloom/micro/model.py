"""A model whose code is plain C."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import TargetError
from tenloom.micro.assembly import Assembly
from tenloom.relay.compiler import Compilation
from tenloom.runtime.c import host
from tenloom.runtime.c.sources import Sources
from tenloom.runtime.function import ERRORS
from tenloom.runtime.llvm import LinkedCode
from tenloom.runtime.model import Array, Model
from tenloom.runtime.program import TensorSpec


class CModel(Model):
    """What `tenloom.compile` gives for a `c` target. `run` compiles the C for this machine when first called."""

    def __init__(self, compilation: Compilation) -> None:
        self._compilation, self._project = compilation, Assembly(compilation).project
        self._definition, self._is_for_gpu = None, False
        self._lock = threading.Lock()

    @functools.cached_property
    def sources(self) -> Sources:
        """The `.c` and the `.h`, under the name `model`."""
        return self._project.sources("model")

    def _specs(self, *, outputs: bool) -> tuple[TensorSpec, ...]:
        ports = [port for port in self._project.ports if port.is_output == outputs]
        return tuple(TensorSpec(port.name, port.dtype, port.shape or ()) for port in ports)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input."""
        return self._specs(outputs=False)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each output, in the order that `run` returns them."""
        return self._specs(outputs=True)

    @functools.cached_property
    def _entry(self) -> tuple[Callable[..., int], LinkedCode]:
        code = host.linked([self.sources], [], [host.symbol_of(0)])
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * len(self._project.ports))
        return prototype(code.addresses[host.symbol_of(0)]), code

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        """Return the outputs that the C gives on this machine. Calls take turns, since there is one arena."""
        arrays = [np.require(array, requirements="A") for array in self._arrays(inputs)]
        for spec, array in zip(self.inputs, arrays, strict=True):
            if array.shape != spec.shape:
                raise self._refuse(f"input {spec.name!r} has the shape {list(array.shape)}")
        ports = [port for port in self._project.ports if port.is_output]
        outputs = [np.empty(port.shape or (), dtypes.to_numpy(port.dtype)) for port in ports]
        with self._lock:
            status = self._entry[0](*(array.ctypes.data for array in (*arrays, *outputs)))
        if status:
            fault = self.sources.faults[status - 1]
            raise ERRORS[fault.kind](f"the model failed: {fault.parts[0]}")
        return outputs

    def profile(self, inputs: Mapping[str, Any], runs: int = 10) -> NoReturn:
        """Refuse: this machine's times say little about another's."""
        raise TargetError.here("a model in C is not timed on this machine", "Count its instructions on a board.")

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        """Refuse: the sources are what there is to keep."""
        raise self._is_only_c()

    def __getattr__(self, name: str) -> Any:
        raise self._is_only_c() if name == "_program" else AttributeError(name)

    @staticmethod
    def _is_only_c() -> TargetError:
        return TargetError.here("this model is C source, with no native code", "Write it with export(folder).")
