"""`tvm.relay.backend.executor_factory`: what `relay.build` returns."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from tenloom.base.errors import ProgramError
from tenloom.classic.tvm.relay.backend._metadata import Description, FunctionInfo, KernelInfo
from tenloom.classic.tvm.relay.backend._options import Executor, Runtime
from tenloom.classic.tvm.runtime._c_library import CLibrary
from tenloom.classic.tvm.runtime._models import NOTES_VERSION, Library, fingerprint
from tenloom.codegen.c.project import prefix_from
from tenloom.ir.stmt import IRModule
from tenloom.model.compiler import Compilation
from tenloom.model.emit_c import Assembly
from tenloom.relay.expr import Function
from tenloom.relay.types import TupleType, Type
from tenloom.runtime import NDArray, nd
from tenloom.runtime.model import Model
from tenloom.search.models import tuned
from tenloom.target import Target
from tenloom.target.machine import Machine

__all__ = ["AOTExecutorFactoryModule", "ExecutorFactoryModule", "GraphExecutorFactoryModule"]


def nesting_of(whole: Type) -> Any:
    """Return None for a tensor, and for a tuple the list of its fields' nestings."""
    return [nesting_of(field) for field in whole.fields] if isinstance(whole, TupleType) else None


class ExecutorFactoryModule(Library):
    """A library, with how it was compiled. It unpacks as `graph_json, lib, params`, and is its own `lib`."""

    def __init__(
        self, function: Function, flat: Function, target: Target, executor: Executor, runtime: Runtime, name: str
    ) -> None:
        compilation = tuned(flat, self._machine(target))
        self._take(compilation, name)
        self.ir_mod, self.target = IRModule({"main": function}), [target]
        self.executor, self.runtime = executor, runtime
        self._description = Description(compilation, name)

    def _machine(self, target: Target) -> Machine:
        return target.machine

    def _take(self, compilation: Compilation, name: str) -> None:
        Library.__init__(self, Model(compilation.program()), name)

    @functools.cached_property
    def notes(self) -> Mapping[str, Any]:
        function = self.ir_mod["main"]
        parameters = [[param.name_hint, nesting_of(param.checked_type)] for param in function.params]
        return {
            "version": NOTES_VERSION,
            "name": self.libmod_name,
            "graph": self._description.graph(),
            "signature": {"parameters": parameters, "result": nesting_of(function.ret_type)},
            "params": {name: fingerprint(each.numpy()) for name, each in self._description.constants.items()},
            **self._weight_notes(),
        }

    def _weight_notes(self) -> dict[str, Any]:
        places = self._description.compilation.weights.places()
        weights = {
            name: [each.checked_type.dtype, each.checked_type.concrete_shape, places.get(each, [])]
            for name, each in self._description.constants.items()
        }
        return {"weights": weights}

    @functools.cached_property
    def function_metadata(self) -> dict[str, FunctionInfo]:
        """What is known of each kernel, by name, and of the whole model, as `__tvm_main__`."""
        return self._description.function_metadata(self.target[0])

    @property
    def lowered_ir_mods(self) -> dict[Target, IRModule]:
        """The kernels' loops, by target."""
        (target,), described = self.target, self.function_metadata.items()
        kernels = {name: info.tir_primfuncs[target] for name, info in described if isinstance(info, KernelInfo)}
        return {target: IRModule(kernels)}

    @property
    def output_names(self) -> list[str]:
        """The names of the results, in an archive and in its C interface."""
        count, given = len(self.model.outputs), self.ir_mod["main"].attrs.get("output_tensor_names")
        names = [f"output{at if count > 1 else ''}" for at in range(count)] if given is None else list(map(str, given))
        if len(names) != count or len(set(names)) != count:
            raise ProgramError.here(f"output_tensor_names is {names}", f"Give {count} different names.")
        return names

    def get_params(self) -> dict[str, NDArray]:
        """Return copies of the constants after folding, as `p0`, `p1` and so on. The library holds them already."""
        return {name: nd.array(each.numpy()) for name, each in self._description.constants.items()}

    def get_graph_params(self) -> dict[str, NDArray]:
        return self.get_params()

    def get_lib(self) -> Library:
        """Return the compiled code."""
        return self

    def get_executor_config(self) -> str | None:
        """Return the graph's JSON, which the ahead-of-time executor does without."""
        return self.get_graph_json() if self.executor.name == "graph" else None

    lib = module = property(get_lib)
    params = property(get_params)
    graph_json = property(Library.get_graph_json)
    get_json = Library.get_graph_json

    def __getitem__(self, name: Any) -> Any:
        return tuple(self)[name] if isinstance(name, int) else super().__getitem__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, self.get_params()))


class CFactoryModule(ExecutorFactoryModule, CLibrary):
    """The same, for a `c` target, or for the runtime `crt`."""

    def _weight_notes(self) -> dict[str, Any]:
        return {}  # They are arrays in the C.

    def _machine(self, target: Target) -> Machine:
        return (target if target.kind.name == "c" else Target("c")).machine

    def _take(self, compilation: Compilation, name: str) -> None:
        CLibrary.__init__(self, Assembly(compilation).project.sources(prefix_from(name)), name)


GraphExecutorFactoryModule = AOTExecutorFactoryModule = ExecutorFactoryModule
