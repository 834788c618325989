"""Running a compiled model."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tenloom.base import dtypes, progress
from tenloom.base.errors import ArgumentError, InternalError, TargetError, explain, user_line
from tenloom.base.files import replacing
from tenloom.runtime import callback, foreign, llvm, native, nd
from tenloom.runtime.device import device
from tenloom.runtime.function import ERRORS, checked_view
from tenloom.runtime.gpu.model import DeviceModel, Layout, Session
from tenloom.runtime.module import obstacle
from tenloom.runtime.program import Layer, Program, TensorSpec, aligned_bytes, read_program

Array = np.ndarray[Any, Any]


class LayerProfile(NamedTuple):
    """The time of one kernel call in a run."""

    name: str
    operators: tuple[str, ...]
    result: str
    seconds: float
    operations: int  # A multiply-add counts as two.


class _Sizes(NamedTuple):
    inputs: list[tuple[int, ...]]
    arena: int
    outputs: list[tuple[int, ...]]
    operations: list[int]


def _as_stored(array: Array) -> Array:
    """View an array of a narrow dtype as its bit patterns."""
    return array.view(np.uint8) if array.dtype.name in dtypes.NARROW_BITS else array


class Model:
    """A compiled model. Any number of threads may run it at once."""

    def __init__(self, program: Program, definition: Any = None) -> None:
        self._program = program
        self._definition = definition  # What `tenloom.check` compares with.
        self._is_for_gpu = program.gpu is not None
        self._spare_arenas: list[Array] = []
        self._latest: _Sizes | None = None
        self._all_layers = np.array(0, np.int64), np.array(len(program.layers), np.int64)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input."""
        return self._program.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each output, in the order that `run` returns them."""
        return self._program.outputs

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        """Return the outputs, as new NumPy arrays, for NumPy or DLPack inputs given by name."""
        arrays = self._arrays(inputs)
        outputs = self._new_outputs(arrays)
        self._run_into(arrays, outputs)
        return outputs

    def profile(self, inputs: Mapping[str, Any], runs: int = 10) -> list[LayerProfile]:
        """Return each layer's median time over some runs. Layers run in order, so caches are as in `run`."""
        if runs < 1:
            raise ArgumentError.here(f"runs is {runs}, but must be at least 1")
        arrays, layers = self._arrays(inputs), self._program.layers
        seconds = self._profile_on_gpu(arrays, runs) if self._program.gpu else self._profile_on_cpu(arrays, runs)
        return [
            LayerProfile(layer.name, layer.operators, layer.result, float(spent), operations)
            for layer, spent, operations in zip(layers, seconds, self._sizes(arrays).operations, strict=True)
        ]

    def _profile_on_gpu(self, arrays: Sequence[Array], runs: int) -> Array:
        with self._session(arrays) as session:
            medians: Array = np.median([session.layer_seconds() for _ in range(runs + 1)][1:], axis=0)
        return medians

    def _profile_on_cpu(self, arrays: Sequence[Array], runs: int) -> Array:
        sizes, layers = self._sizes(arrays), self._program.layers
        arguments = (*arrays, *self._new_outputs(arrays), self._program.constants, aligned_bytes(sizes.arena))
        # The first span is empty, and measures what a call costs by itself.
        bounds = [np.array(number, np.int64) for number in (0, *range(len(layers) + 1))]
        times = np.zeros((runs + 1, len(layers) + 1))
        for done, row in enumerate(times):
            progress.report("profiling", done, len(times))
            for position, span in enumerate(itertools.pairwise(bounds)):
                start = time.perf_counter()
                self._launch(0, (*arguments, *span))
                row[position] = time.perf_counter() - start
        progress.report("profiling", len(times), len(times))
        seconds: Array = np.maximum(np.median(times[1:, 1:], axis=0) - times[1:, 0].min(), 0)
        return seconds

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file that `tenloom.load` reads. If that fails, an old file stays whole."""
        with replacing(Path(path)) as scratch, scratch.open("wb") as stream:
            self._program.write(stream)

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        header: bool = True,
        **options: Any,
    ) -> None:
        """Write a `.so` that needs no Python, and its C header beside it. `tenloom.load` reads the `.so` too.

        A `.tar` holds the files to link instead, and needs no C compiler.
        `name` begins the name of each C function, and is the file's by default. `cc=` names the C compiler
        and `options=` lists its flags, or `fcompile(output, files, **options)` replaces it.
        """
        from tenloom.runtime.library import export_model  # Its imports are slow, and rarely needed.

        if self._program.gpu is not None:
            what = f"a model for {self._program.gpu.kind} needs Tenloom's runtime, so it cannot be a C library"
            raise TargetError.here(what, "Use save, and tenloom.load.")
        export_model(self._program, Path(file_name), fcompile, name, header, options)

    @property
    def _layers(self) -> tuple[Layer, ...]:
        return self._program.layers

    @property
    def _blueprint(self) -> Any:
        return self._program.blueprint

    def _with_schedules(self) -> Model:
        """Return the same model with its blueprint, if that can be had."""
        return self

    @functools.cached_property
    def _launchers(self) -> list[native.Launcher]:
        program = self._program
        if why := obstacle(program.entry):
            raise TargetError.here(f"this model cannot run here: {why}", "Compile it for this machine.")
        foreign.require_symbols(fault for each in program.kernels for fault in each.faults)
        signatures = program.entry.signatures
        objects = [each.code for each in (program.entry, *(() if program.gpu else program.kernels))]
        code = llvm.LinkedCode(objects, [each.symbol for each in signatures])
        return [native.launcher(code, each.symbol, each.parameters) for each in signatures]

    def _refuse(self, what: str, *details: str) -> ArgumentError:
        takes = f"The model takes: {', '.join(map(str, self.inputs)) or 'nothing'}."
        return ArgumentError.here(what, *details, takes)

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Array]:
        if not isinstance(inputs, Mapping):
            raise self._refuse(f"the inputs are a {type(inputs).__name__}", "Give a dictionary of arrays by name.")
        names = [spec.name for spec in self.inputs]
        if inputs.keys() != set(names):
            unknown, missing = [name for name in inputs if name not in names], [n for n in names if n not in inputs]
            raise self._refuse(f"there is no input {unknown[0]!r}" if unknown else f"input {missing[0]!r} is missing")
        return [self._array(spec, inputs[spec.name]) for spec in self.inputs]

    def _array(self, spec: TensorSpec, value: Any) -> Array:
        if self._is_for_gpu and hasattr(value, "__dlpack_device__"):
            value = nd.as_numpy(value)  # It may be on a device.
        array = checked_view(f"input {spec.name!r}", value, spec.dtype, len(spec.shape), self._refuse)
        return array if array.flags.c_contiguous else array.copy()

    def _sizes(self, arrays: Sequence[Array]) -> _Sizes:
        latest, shapes = self._latest, [array.shape for array in arrays]
        if latest is None or latest.inputs != shapes:
            result = np.empty(self._program.size_count, np.int64)
            self._launch(1, (*arrays, result))
            values = iter(result.tolist())
            arena = next(values)
            outputs = [tuple(itertools.islice(values, len(spec.shape))) for spec in self.outputs]
            latest = self._latest = _Sizes(shapes, arena, outputs, list(values))
        return latest

    def _new_outputs(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = self._sizes(arrays).outputs
        return [np.empty(shape, dtypes.to_numpy(spec.dtype)) for spec, shape in zip(self.outputs, shapes, strict=True)]

    @functools.cached_property
    def _on_device(self) -> DeviceModel:
        assert self._program.gpu is not None
        return DeviceModel(self._program, device(self._program.gpu.kind))

    @contextlib.contextmanager
    def _session(self, arrays: Sequence[Array]) -> Iterator[Session]:
        """Hold the GPU's memory for a model, with some inputs in it."""

        def layout() -> Layout:
            assert self._program.gpu is not None
            sizes, places = self._sizes(arrays), np.empty(self._program.gpu.place_count, np.int64)
            self._launch(0, (*arrays, places))
            return Layout([*sizes.inputs, *sizes.outputs], sizes.arena, places.tolist())

        on_device = self._on_device
        with on_device.lock:
            yield on_device.session(list(map(_as_stored, arrays)), layout)

    def _run_into(self, arrays: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self._program.gpu is not None:
            with self._session(arrays) as session:
                session.run()
                for output, result in zip(outputs, session.outputs, strict=True):
                    _as_stored(output)[...] = result.numpy()
            return
        needed = self._sizes(arrays).arena
        try:
            arena = self._spare_arenas.pop()
        except IndexError:
            arena = aligned_bytes(needed)
        arena = arena if arena.size >= needed else aligned_bytes(needed)
        try:
            self._launch(0, (*arrays, *outputs, self._program.constants, arena, *self._all_layers))
        finally:
            self._spare_arenas.append(arena)

    def _launch(self, function: int, arguments: tuple[Array, ...]) -> None:
        outcome = self._launchers[function](arguments)
        if outcome is not None and not isinstance(outcome, tuple):  # It declines the narrow dtypes.
            outcome = self._launchers[function](tuple(map(_as_stored, arguments)))
        if outcome is None:
            return
        if not isinstance(outcome, tuple):
            raise InternalError("the model declined converted arguments")
        status, *values = outcome
        number, status = divmod(status, 1 << 32)
        given = ", ".join(
            f"{spec.name}: {list(array.shape)}" for spec, array in zip(self.inputs, arguments, strict=False)
        )
        if not number:
            raise self._refuse(self._program.entry.faults[status - 1].message(values), f"It got: {given}.")
        layer = self._program.layers[number - 1]
        fault = self._program.kernels[layer.kernel].faults[status - 1]
        if fault.kind == "python":
            raise callback.claim_exception(values[0])
        raise ERRORS[fault.kind](explain(f"{layer} failed", user_line(), fault.message(values)))


def load(path: str | os.PathLike[str]) -> Model:
    """Load a saved model, with no compiling. Its code runs, so it must be trusted."""
    program = read_program(Path(path))
    if why := obstacle(program.entry):
        raise TargetError(f"{path} cannot run here: {why}. Compile it again for this machine.")
    return Model(program)
