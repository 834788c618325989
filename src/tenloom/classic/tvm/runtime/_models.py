"""A compiled model as classic TVM's modules: a library of functions by name, one of which makes an executor."""

from __future__ import annotations

import functools
import io
import json
import numbers
import os
import tarfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, FormatError
from tenloom.base.files import extension, replacing
from tenloom.classic.tvm.runtime._weights import Weight
from tenloom.classic.tvm.runtime.params import load_param_dict
from tenloom.runtime import Device, Module, NDArray, cpu, nd
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.device import require
from tenloom.runtime.model import Model
from tenloom.runtime.program import aligned_bytes

NOTES_VERSION = 1


def fingerprint(value: Any) -> str:
    """Return a short text that tells whether an array is still the one that was compiled in."""
    array = np.asarray(nd.as_numpy(value), order="C")
    return f"{array.dtype.name}{list(array.shape)} {zlib.crc32(array.reshape(-1).view(np.uint8).data):08x}"


def checked_notes(notes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Refuse the notes of a later release."""
    if notes.get("version", NOTES_VERSION) > NOTES_VERSION:
        raise FormatError(f"this library's description has format {notes['version']}. Upgrade Tenloom.")
    return notes


def write_archive(path: Path, members: Mapping[str, str | bytes | bytearray]) -> None:
    """Write a `.tar`. If that fails, an old file stays whole."""
    with replacing(path) as scratch, tarfile.open(scratch, "w") as archive:
        for name, content in members.items():
            data, member = content.encode() if isinstance(content, str) else content, tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def _require_devices(*devices: Any) -> None:
    for each in devices:
        _require_devices(*each) if isinstance(each, list | tuple) else require(each)


class NamedFunctions(Module):
    """A module whose functions run a model."""

    _functions: dict[str, Any]

    def __init__(self, model: Model, functions: Mapping[str, Any]) -> None:
        self.model, self._functions = model, dict(functions)

    @property
    def _artifacts(self) -> Sequence[Artifact]:  # type: ignore[override]
        return self.model._program.kernels

    def __call__(self, *args: Any) -> None:
        raise ArgumentError.here(
            "a model's module is not called directly", f"Its functions are: {', '.join(self._functions)}."
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.model}>"


class Library(NamedFunctions):
    """What `relay.build` makes and `load_module` reads back. `library["default"](device)` is a new executor."""

    def __init__(self, model: Model, name: str | None = None) -> None:
        self.libmod_name: str = name or model._program.notes.get("name", "default")
        # The size of the block of constants, if a stored library is without it.
        self._removed_bytes: int | None = None if name else model._program.notes.get("removed_bytes")
        functions = {
            "debug_create": self._create_by_name,
            "get_graph_json": self.get_graph_json,
            "get_graph_params": self.get_graph_params,
            "remove_params": self.remove_params,
            "list_module_names": lambda: [self.libmod_name],
            self.libmod_name: self.create,
        }
        super().__init__(model, functions)

    @functools.cached_property
    def notes(self) -> Mapping[str, Any]:
        """What is stored beside the model: its `name`, `graph` and `signature`, and fingerprints of its `params`."""
        return checked_notes(self.model._program.notes)

    def create(self, *devices: Any) -> Executor:
        """Return an executor with inputs and outputs of its own."""
        _require_devices(*devices)
        executor = Executor(self)
        executor.devices = devices
        return executor

    def _create_by_name(self, name: str, *devices: Device) -> Any:
        return self[name](*devices)

    def get_graph_json(self) -> str:
        """Return the kernel calls, in the format of classic TVM's graph executor."""
        if "graph" not in self.notes:
            raise ArgumentError.here("this model has no graph as JSON", "Only relay.build makes one.")
        return json.dumps(self.notes["graph"], indent=2)

    def _weights(self) -> dict[str, Weight]:
        if "weights" not in self.notes:
            what = "this library does not say where its parameters lie"
            raise ArgumentError.here(what, "Build it again with relay.build, for a target other than c.")
        return {name: Weight(*each) for name, each in self.notes["weights"].items()}

    def get_graph_params(self) -> dict[str, NDArray]:
        """Return copies of the parameters that the library holds, as `p0`, `p1` and so on."""
        if self._removed_bytes is not None:
            return {}
        arrays = {name: each.read(self.model._program.constants) for name, each in self._weights().items()}
        for name in (name for name, array in arrays.items() if fingerprint(array) != self.notes["params"][name]):
            raise ArgumentError.here(f"the library holds only those parts of {name} that it reads", "Use get_params.")
        return {name: nd.array(array) for name, array in arrays.items()}

    def remove_params(self) -> Library:
        """Return the library without its parameters. An executor of it needs them from `load_params` or `set_input`."""
        self._weights()
        program = self.model._program
        notes = {"removed_bytes": program.constants.size, **self.notes}
        return Library(Model(replace(program, constants=aligned_bytes(0), notes=notes)))

    def export_library(
        self, file_name: str | os.PathLike[str], fcompile: Callable[..., Any] | None = None, **options: Any
    ) -> None:
        """Write a `.so` or a `.tar` that `load_module` reads, parameters included. Only a `.so` needs a C compiler."""
        program, path = replace(self.model._program, notes=self.notes), Path(file_name)
        if extension(path) != ".tar" or fcompile is not None:
            Model(program).export_library(path, fcompile, header=False, **options)
            return
        if options:
            raise ArgumentError.here(f"{path.name} is not linked, so it takes no {min(options)}=", "Export a .so.")
        program.write(stored := io.BytesIO())
        write_archive(path, {"model.tlm": stored.getvalue()})

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write the kernels' source, as `ll` or `asm`."""
        if (fmt or extension(file_name).lstrip(".")) == "o":
            raise ArgumentError.here("a model is not one object file", "Use export_library.")
        super().save(file_name, fmt)


class Executor(NamedFunctions):
    """A model with arrays for its inputs and outputs. Inputs of a fixed shape are zero until they are set."""

    _EXPORTED = (
        "get_input", "get_input_index", "get_input_info", "get_input_name", "get_num_inputs", "get_num_outputs",
        "get_output", "get_output_index", "load_params", "run", "set_input", "set_input_zero_copy",
        "set_output_zero_copy",
    )  # fmt: skip

    devices: Sequence[Any] = ()

    def __init__(self, library: Library) -> None:
        super().__init__(library.model, {name: getattr(self, name) for name in self._EXPORTED})
        self._library, self._positions = library, {spec.name: at for at, spec in enumerate(self.model.inputs)}
        self._inputs: dict[str, NDArray] = {}
        self._borrowed: set[str] = set()
        for name, dtype, shape in self.model.inputs:
            if all(isinstance(size, int) for size in shape):
                self._inputs[name] = nd.empty(shape, dtype)
                np.asarray(self._inputs[name])[...] = 0
        self._outputs: dict[int, NDArray] = {}
        self._given_outputs: dict[int, NDArray] = {}
        self._state = self.model._new_state()
        self._missing: dict[str, Weight] = {}  # The parameters that were removed from the library, until they are set.
        if library._removed_bytes is not None:
            self._missing, block = library._weights(), aligned_bytes(library._removed_bytes)
            block[...] = 0
            self.model = Model(replace(self.model._program, constants=block))

    def get_num_inputs(self) -> int:
        """Return how many inputs there are. Parameters that were compiled in are not among them."""
        return len(self.model.inputs)

    def get_num_outputs(self) -> int:
        """Return how many outputs there are."""
        return len(self.model.outputs)

    def get_input_index(self, name: str) -> int:
        """Return an input's position, or -1 if there is none of that name."""
        return self._positions.get(name, -1)

    def get_output_index(self, name: str) -> int:
        """Return an output's position, or -1 if there is none of that name."""
        return next((at for at, spec in enumerate(self.model.outputs) if spec.name == name), -1)

    def get_input_name(self, index: int | str) -> str:
        """Return the name of an input, given by name or position."""
        if isinstance(index, numbers.Integral) and 0 <= int(index) < len(self._positions):
            return self.model.inputs[int(index)].name
        if not isinstance(index, str) or index not in self._positions:
            raise self.model._refuse(f"there is no input {index!r}")
        return index

    def get_input_info(self) -> dict[str, dict[str, Any]]:
        """Return each input's `shape` and `dtype`, by name."""
        return {part: {each.name: getattr(each, part) for each in self.model.inputs} for part in ("shape", "dtype")}

    def _is_compiled_in(self, name: Any, value: Any) -> bool:
        if name in self._positions or not (isinstance(name, str) and name[:1] == "p" and name[1:].isdigit()):
            return False
        expected = self._library.notes.get("params", {}).get(name)
        if expected not in (None, fingerprint(value)):
            remedy = "Build again with the new value, or leave it out of params= so that it stays an input."
            raise ArgumentError.here(f"the parameter {name} is compiled into the model, and cannot change", remedy)
        if name in self._missing:
            self._missing.pop(name).write(self.model._program.constants, nd.as_numpy(value))
        return expected is not None

    def set_input(self, key: int | str, value: Any) -> None:
        """Copy an array into an input, converting its dtype."""
        if self._is_compiled_in(key, value):
            return
        spec, source = self.model.inputs[self._positions[self.get_input_name(key)]], nd.as_numpy(value)
        fixed = [own if isinstance(own, int) else size for own, size in zip(spec.shape, source.shape, strict=False)]
        if source.ndim != len(spec.shape) or tuple(fixed) != source.shape:
            raise self.model._refuse(f"input {spec.name!r} is given the shape {source.shape}")
        if not np.can_cast(source.dtype, np.float64) and source.dtype.name not in dtypes.BITS:
            raise self.model._refuse(f"input {spec.name!r} is given {source.dtype.name} data, not real numbers")
        held = self._inputs.get(spec.name)
        if held is None or held.shape != source.shape or spec.name in self._borrowed:
            self._inputs[spec.name] = nd.empty(source.shape, spec.dtype)
            self._borrowed.discard(spec.name)
        self._inputs[spec.name].copyfrom(source)

    def set_inputs(self, values: Mapping[str, Any]) -> None:
        """Set the inputs that are named. Other names are ignored, since programs pass their weights again."""
        for name, value in values.items():
            if name in self._positions:
                self.set_input(name, value)
            else:
                self._is_compiled_in(name, value)

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        """Set inputs from the result of `save_param_dict`."""
        self.set_inputs(load_param_dict(params_bytes))

    def set_input_zero_copy(self, key: int | str, value: Any) -> None:
        """Read an input from the given array itself, at every run."""
        name = self.get_input_name(key)
        self._inputs[name] = _shared(value)
        self._borrowed.add(name)

    def set_output_zero_copy(self, key: int | str, value: Any) -> None:
        """Write an output into the given array itself, at every run."""
        if not np.asarray(array := _shared(value)).flags.writeable:
            raise ArgumentError.here(f"the array given for output {key} is read-only")
        self._given_outputs[self._output_position(key)] = array

    def _output_position(self, key: int | str) -> int:
        names = [spec.name for spec in self.model.outputs]
        if key not in names and key not in range(len(names)):
            raise ArgumentError.here(
                f"there is no output {key!r}", f"The model gives: {', '.join(map(str, self.model.outputs))}."
            )
        return names.index(key) if isinstance(key, str) else key

    def run(self) -> None:
        """Compute the outputs. Each keeps its array for as long as it keeps its shape."""
        if self._missing:
            what = f"the parameter {min(self._missing)} was removed from the library, and has not been set"
            raise ArgumentError.here(what, "Call load_params with the saved result of get_params.")
        model = self.model
        inputs = model._arrays(self._inputs)

        def destination(at: int, shape: tuple[int, ...]) -> Any:
            spec, held = model.outputs[at], self._given_outputs.get(at, self._outputs.get(at))
            if held is None or (held.shape, held.dtype) != (shape, spec.dtype):
                if at in self._given_outputs:
                    raise ArgumentError.here(f"the array given for output {at} must be {spec.dtype}{list(shape)}")
                held = nd.empty(shape, spec.dtype)
            self._outputs[at], array = held, np.asarray(held)
            others = (*inputs, *(each for other, each in self._given_outputs.items() if other != at))
            if at in self._given_outputs and any(np.shares_memory(array, other) for other in others):
                raise ArgumentError.here(f"the array given for output {at} overlaps an input or another output")
            return array

        model._executor.run(inputs, destination, self._state)

    def get_input(self, index: int | str, out: NDArray | None = None) -> NDArray:
        """Return an input's own array, or copy it into `out`."""
        name = self.get_input_name(index)
        if name not in self._inputs:
            raise ArgumentError.here(f"input {name!r} has no shape until it is set")
        return self._inputs[name] if out is None else out.copyfrom(self._inputs[name])

    def get_output(self, index: int | str, out: NDArray | None = None) -> NDArray:
        """Return an output's own array, which the next run overwrites, or copy it into `out`."""
        position = self._output_position(index)
        if position not in self._outputs:
            _, dtype, shape = self.model.outputs[position]
            if not all(isinstance(size, int) for size in shape):
                raise ArgumentError.here(f"output {index!r} has no shape until the model has run")
            zeros = np.zeros(tuple(map(int, shape)), dtypes.to_numpy(dtype))
            self._outputs[position] = self._given_outputs.get(position) or nd.array(zeros)
        return self._outputs[position] if out is None else out.copyfrom(self._outputs[position])


def _shared(value: Any) -> NDArray:
    array = nd.as_numpy(value)
    if not hasattr(value, "__dlpack__") or not array.flags.c_contiguous:
        raise ArgumentError.here(
            "only a dense array in row-major order can be used with no copy", "Make one with nd.array."
        )
    return NDArray(array, cpu())
