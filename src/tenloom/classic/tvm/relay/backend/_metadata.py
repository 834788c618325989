"""A compilation, described in classic TVM's terms."""

import collections
import functools
from typing import Any

from tenloom.classic.tvm.relay._modules import GlobalVar
from tenloom.classic.tvm.relay._rewrites import group_of
from tenloom.ir.expr import IntImm
from tenloom.model.compiler import Compilation
from tenloom.model.emit_llvm import POLICY
from tenloom.model.host import Arena, Storage, storages_of, walk
from tenloom.model.kernels import Kernel
from tenloom.model.memory import MemoryPlan
from tenloom.relay.expr import Call, Constant, Function
from tenloom.relay.types import TensorType, tensor_types
from tenloom.runtime import device as device_of
from tenloom.target import Target


class FunctionInfo:
    """The whole model's function. Each attribute maps the target to a value."""

    def __init__(self, function: Function, target: Target) -> None:
        self._function, self._target = function, target

    @functools.cached_property
    def relay_primfuncs(self) -> dict[Target, Function]:
        """The graph."""
        return {self._target: self._function}

    @property
    def io_sizes(self) -> dict[Target, Any]:
        """The bytes of the inputs and the outputs."""
        whole = self._function.checked_type
        kinds = [kind for part in (*whole.arg_types, whole.ret_type) for kind in tensor_types(part)]
        return {self._target: sum(kind._bytes() for kind in kinds)}


class KernelInfo(FunctionInfo):
    """One kernel. A kernel that came from the cache is scheduled again, when it is first asked about."""

    def __init__(self, name: str, kernel: Kernel, call: Call, target: Target) -> None:
        super().__init__(group_of(call), target)
        self._name, self._kernel = GlobalVar(name), kernel

    @functools.cached_property
    def tir_primfuncs(self) -> dict[Target, Any]:
        """The scheduled loops."""
        return {self._target: self._kernel.function()[0].with_attr("global_symbol", str(self._name))}

    @functools.cached_property
    def relay_primfuncs(self) -> dict[Target, Function]:
        """The fused operators, with the kernel's `schedule`, `prim_funcs` and `prim_fn_var` as attributes."""
        attrs = {
            "Primitive": 1,
            "target": self._target,
            "schedule": self._kernel.schedule,
            "prim_fn_var": self._name,
            "prim_funcs": {self._name: self.tir_primfuncs[self._target]},
        }
        return {self._target: self._function._with(self._function.params, attrs=attrs)}


class Description:
    """The names of a compilation's kernels and constants, and its calls as a graph."""

    def __init__(self, compilation: Compilation, module_name: str) -> None:
        self.compilation = compilation
        self._calls = list(zip(compilation.host.calls, compilation.kernel_of, strict=True))
        seen: collections.Counter[str] = collections.Counter()
        self._names: list[str] = []
        for kernel in compilation.kernels:
            repeats = f"_{seen[kernel.name]}" if seen[kernel.name] else ""
            self._names.append(f"tvmgen_{module_name}_{kernel.name}{repeats}")
            seen[kernel.name] += 1
        read = [each.source for step in walk(compilation.host.body) for each in storages_of(step)]
        constants = dict.fromkeys(source for source in read if isinstance(source, Constant))
        taken = {param.name_hint for param in compilation.function.params}
        free = (name for number in range(len(constants) + len(taken)) if (name := f"p{number}") not in taken)
        self.constants: dict[str, Constant] = dict(zip(free, constants, strict=False))

    def function_metadata(self, target: Target) -> dict[str, FunctionInfo]:
        """Return what is known of each kernel and of the whole model, by name."""
        calls = {number: step.call for step, number in reversed(self._calls)}
        kernels = enumerate(zip(self._names, self.compilation.kernels, strict=True))
        described = {name: KernelInfo(name, kernel, calls[number], target) for number, (name, kernel) in kernels}
        return {**described, "__tvm_main__": FunctionInfo(self.compilation.function, target)}

    def graph(self) -> dict[str, Any]:
        """Return the calls as the graph executor's JSON has them. A symbolic size is -1."""
        program = self.compilation.host
        nodes: list[dict[str, Any]] = []
        kinds: list[TensorType] = []
        rows, entries = [0], dict[Any, list[int]]()
        plan, places, storage_ids = MemoryPlan(program, POLICY), dict[Any, int](), list[int]()

        def place(result: Any) -> Any:
            """Tensors that begin at one offset of an arena are never needed together."""
            owner = result.owner if isinstance(result, Storage) else result
            home = getattr(owner, "home", None)
            return (home, id(plan.offset(owner))) if isinstance(home, Arena) else owner

        def add(node: dict[str, Any], results: dict[Any, TensorType]) -> None:
            entries.update({result: [len(nodes), position, 0] for position, result in enumerate(results)})
            nodes.append(node)
            kinds.extend(results.values())
            rows.append(len(kinds))
            storage_ids.extend(places.setdefault(place(result), len(places)) for result in results)

        def entry(value: Any) -> list[int]:
            # The format has no branches or loops, so a value that several calls may write stands for the first.
            made = program.makers(value.storage)[0]
            return entries[made if made.source is None else made.source]

        for name, source in [
            *((var.name_hint, var) for var in self.compilation.function.params),
            *self.constants.items(),
        ]:
            add({"op": "null", "name": name, "inputs": []}, {source: source.checked_type})
        arguments = list(range(len(nodes)))
        for step, number in self._calls:
            name, inputs = self._names[number], [entry(value) for value in step.inputs]
            attrs = {"func_name": name, "num_inputs": str(len(inputs)), "num_outputs": str(len(step.outputs))}
            attrs["flatten_data"] = "0"
            add({"op": "tvm_op", "name": name, "attrs": attrs, "inputs": inputs}, dict(step.outputs))
        shapes = [[size.value if isinstance(size, IntImm) else -1 for size in kind.shape] for kind in kinds]
        device = device_of(gpu.kind if (gpu := self.compilation.machine.gpu) else "cpu")
        return {
            "nodes": nodes,
            "arg_nodes": arguments,
            "heads": [entry(port.value) for port in program.outputs],
            "attrs": {
                "dltype": ["list_str", [kind.dtype for kind in kinds]],
                "device_index": ["list_int", [device.device_type] * len(kinds)],
                "storage_id": ["list_int", storage_ids],
                "shape": ["list_shape", shapes],
            },
            "node_row_ptr": rows,
        }
