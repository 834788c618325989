"""`tvm.runtime.vm`. There is no bytecode to interpret: a compiled model already takes symbolic sizes and branches."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenloom.base.errors import ArgumentError, FormatError
from tenloom.classic import absent
from tenloom.classic.tvm.runtime._models import Executor, Library
from tenloom.classic.tvm.runtime.container import tuple_object
from tenloom.classic.tvm.runtime.executor import ExecutorWrapper
from tenloom.runtime import BenchmarkResult, Device, NDArray, nd
from tenloom.runtime.device import require

__all__ = ["Executable", "VirtualMachine"]

_FORMAT_VERSION = 1


def _flattened(name: str, value: Any, nesting: Any) -> Iterator[Any]:
    if nesting is None:
        yield getattr(value, "_array", value)  # A constant of a graph stands for its elements.
        return
    fields = getattr(value, "fields", value)
    if not isinstance(fields, list | tuple) or len(fields) != len(nesting):
        raise ArgumentError.here(f"the argument {name} must be a tuple of {len(nesting)} values")
    for field, inner in zip(fields, nesting, strict=True):
        yield from _flattened(name, field, inner)


def _nested(arrays: Iterator[NDArray], nesting: Any) -> Any:
    return next(arrays) if nesting is None else tuple_object([_nested(arrays, inner) for inner in nesting])


def _signature(library: Library) -> Any:
    inputs, count = library.model.inputs, len(library.model.outputs)
    flat = {"parameters": [[spec.name, None] for spec in inputs], "result": None if count == 1 else [None] * count}
    return library.notes.get("signature", flat)


class Executable:
    """A library, and how its function's arguments and result are made of tensors.

    The `signature` in the library's notes has `parameters`, pairs of a name and a nesting, and `result`, a nesting.
    A tensor's nesting is None, and a tuple's is the list of its fields'.
    """

    def __init__(self, mod: Library) -> None:
        if not isinstance(mod, Library):
            raise ArgumentError.here(
                f"a {type(mod).__name__} is not a compiled model", "Make one with relay.vm.compile."
            )
        self._library, self._parameters = mod, _signature(mod)["parameters"]

    @property
    def lib(self) -> Library:
        """The compiled code."""
        return self._library

    mod = module = property(lambda executable: executable.lib)

    def _library_for(self, tensors: Sequence[Any]) -> Library:
        return self.lib

    @property
    def globals(self) -> list[str]:
        """The functions that can be invoked."""
        return ["main"]

    @property
    def primitive_ops(self) -> list[str]:
        """The names of the kernels."""
        nodes = json.loads(self.lib.get_graph_json())["nodes"]
        return list(dict.fromkeys(node["name"] for node in nodes if node["op"] != "null"))

    def get_function_params(self, func_name: str) -> list[str]:
        """Return the names of a function's parameters."""
        if func_name != "main":
            raise ArgumentError.here(f"there is no function {func_name!r}", "Only main is compiled.")
        return [name for name, _ in self._parameters]

    def save(self) -> tuple[bytearray, Library]:
        """Return what `load_exec` takes: a description as bytes, and a library to export."""
        return bytearray(json.dumps({"version": _FORMAT_VERSION, "signature": _signature(self.lib)}).encode()), self.lib

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Library) -> Executable:
        """Return the executable of the two parts that `save` gave."""
        executable = Executable(lib)
        if bytes(bytecode) != executable.save()[0]:
            what = "these bytes are damaged, or do not belong to this library"
            raise FormatError.here(what, "Save both again, from one executable.")
        return executable


class VirtualMachine:
    """Runs an executable's `main`. Its results are new arrays, in tuples as the function returns them."""

    def __init__(self, exe: Executable | Library, device: Device | Sequence[Device], memory_cfg: Any = None) -> None:
        absent.options("runtime.VirtualMachine", memory_cfg=memory_cfg not in (None, "pooled"))
        self._executable = exe if isinstance(exe, Executable) else Executable(exe)
        self._device = [require(each) for each in (device if isinstance(device, Sequence) else [device])]
        self._is_set, self._given = False, dict[str, Any]()

    @functools.cached_property
    def module(self) -> Executor:
        """What runs the arguments that were last set."""
        return self._executable.lib.create(self._device)

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Copy in every argument, by position or by name. Names of no parameter are ignored."""
        names = self._executable.get_function_params(func_name)
        unnamed = [name for name in names if name not in kwargs]
        if len(args) != len(unnamed):
            what = f"main takes ({', '.join(names)}), and is given {len(args) + len(names) - len(unnamed)} of them"
            raise ArgumentError.here(what)
        rest, tensors = iter(args), list[Any]()
        for name, nesting in self._executable._parameters:
            tensors += _flattened(name, kwargs[name] if name in kwargs else next(rest), nesting)
        library = self._executable._library_for(tensors)
        if "module" not in vars(self) or self.module._library is not library:
            self.module = library.create(self._device)
        for position, tensor in enumerate(tensors):
            self.module.set_input(position, tensor)
        self._is_set = True

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Copy in one argument, given as `name=value` or as its name or position and then its value."""
        names = self._executable.get_function_params(func_name)
        key, value = args or next(iter(kwargs.items()))
        if key not in (*names, *range(len(names))):
            raise ArgumentError.here(f"main has no parameter {key!r}", f"It takes: {', '.join(names)}.")
        self._given[key if key in names else names[key]], self._is_set = nd.array(value), False
        if len(self._given) == len(names):
            self.set_input(func_name, **self._given)

    def _set(self, func_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._executable.get_function_params(func_name)
        if args or kwargs or not self._is_set:
            self.set_input(func_name, *args, **kwargs)

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Run a function, on the arguments last set if none is given. `get_outputs` has the results."""
        self._set(func_name, args, kwargs)
        self.module.run()

    def get_outputs(self) -> list[NDArray]:
        """Return a copy of each tensor of the last result."""
        return [nd.array(self.module.get_output(index)) for index in range(self.module.get_num_outputs())]

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Run a function, on the arguments last set if none is given, and return its result."""
        self.invoke_stateful(func_name, *args, **kwargs)
        return _nested(iter(self.get_outputs()), _signature(self.module._library)["result"])

    def invoke_with_outputs(self, func_name: str, input_args: Mapping[str, Any], output_args: Sequence[Any]) -> None:
        """Run a function, and copy the tensors of its result into some arrays."""
        self.invoke_stateful(func_name, **input_args)
        for position, out in zip(range(self.module.get_num_outputs()), output_args, strict=True):
            self.module.get_output(position, out)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Invoke `main`."""
        return self.invoke("main", *args, **kwargs)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        """Return a parameter's position, or -1 if there is none of that name."""
        names = self._executable.get_function_params(func_name)
        return names.index(input_name) if input_name in names else -1

    def benchmark(
        self,
        device: Device,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Time runs. With `end_to_end`, copying the inputs in and the outputs out counts too."""
        self._set(func_name, args, kwargs)
        copies: dict[str, Any] = {
            spec.name: self.module.get_input(spec.name).numpy() for spec in self.module.model.inputs
        }
        copies |= {"cooldown_interval_ms": cooldown_interval_ms, "repeats_to_cooldown": repeats_to_cooldown}
        return ExecutorWrapper(self.module).benchmark(
            device, "run", repeat, number, min_repeat_ms, end_to_end, **copies
        )
