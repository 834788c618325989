"""A compiled model, as users hold it."""

from __future__ import annotations

import functools
import numbers
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tenloom.base import dtypes, progress
from tenloom.base.errors import ArgumentError, ShapeError, TargetError
from tenloom.base.precision import Precision
from tenloom.runtime import native
from tenloom.runtime.error_report import ErrorReport
from tenloom.runtime.executor import Executor, FlatExecutor, refuse_overlaps
from tenloom.runtime.fleet import Fleet, loaded
from tenloom.runtime.function import checked_view
from tenloom.runtime.gpu.executor import checked_array, gpu_executor_of
from tenloom.runtime.program import Layer, Program, StateSpec, TensorSpec, save_builds
from tenloom.target.machine import MAX_THREADS

Array = np.ndarray[Any, Any]
Inputs = Mapping[str, Any]
_Result = TypeVar("_Result")


class LayerProfile(NamedTuple):
    """The time and the work of one kernel call, over all the trips that a run makes through it."""

    name: str
    operators: tuple[str, ...]
    result: str
    seconds: float
    operations: int  # A multiply-add counts as two.
    bytes: int = 0  # Of its operands and results, if the model counts them.
    arithmetic: str = ""  # The type that it multiplies in, such as float32, int16, bfloat16 or int8.


class Variant(NamedTuple):
    """A further build, with the inputs whose values are compiled into it, and whether it keeps the assumptions."""

    model: Model
    values: Mapping[str, Array]
    assumes: bool


class Variants(Protocol):
    """Other builds of a model's source, for inputs that break what it assumes."""

    def built(self) -> list[Variant]:
        """Return those that have been compiled so far."""

    def attempt(self, inputs: Inputs, action: Callable[[Model, Inputs], _Result]) -> _Result:
        """Act on the build that takes some inputs, and on those of the inputs that it has."""


def checked_threads(threads: Any, *, is_for_cpu: bool) -> int | None:
    """Return a `threads=` argument as a limit of the pool."""
    if threads is None:
        return None
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or int(threads) < 1:
        raise ArgumentError.here(f"threads is {threads!r:.80}", "Give a whole number of at least 1, or None.")
    if not is_for_cpu:
        raise ArgumentError.here("this model does not run on the thread pool", "Leave threads= out.")
    return min(int(threads), MAX_THREADS)


def _limited(threads: int | None, function: Callable[..., _Result], *arguments: Any) -> _Result:
    if threads is None:
        return function(*arguments)
    token = native.thread_limit.set(threads)
    try:
        return function(*arguments)
    finally:
        native.thread_limit.reset(token)


def _executor_of(program: Program) -> Executor:
    if program.gpu is not None:
        return gpu_executor_of(program)
    return (Executor if program.tables else FlatExecutor)(program)


class Model:
    """A compiled model. Any number of threads may run it at once."""

    _definition: Any = None  # What `tenloom.check` compares with.
    _variants: Variants | None = None
    _fleet: Fleet | None = None
    _is_for_gpu = False
    _threads: int | None = None  # The most that one run uses, in any variant.
    _states: tuple[StateSpec, ...] = ()
    _own_session: Session | None = None
    _caller: Callable[[Model, Session | None, Any, Any], Any] | None = None  # Of one compiled from a PyTorch module.
    _module_results: Any = None  # How its outputs make up what that module gives.

    def __init__(self, program: Program, fleet: Fleet | None = None) -> None:
        self._program, self._executor, self._fleet = program, _executor_of(program), fleet
        self._is_for_gpu = program.gpu is not None
        self._states = program.tables.states if program.tables else ()
        self._own_session = Session(self) if self._states else None

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input."""
        return self._program.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each output, in the order that `run` returns them."""
        return self._program.outputs

    @property
    def states(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each state."""
        return tuple(spec.tensor for spec in self._states)

    @property
    def cpus(self) -> tuple[str, ...]:
        """If it was compiled for several CPUs, their names, beginning with the one whose build runs here."""
        return self._fleet.cpus if self._fleet else ()

    @property
    def precision(self) -> str:
        """The `precision=` that it was compiled with, or "mixed" if its layers have their own."""
        return "mixed" if self._precision.layers else self._precision.level

    @property
    def weights(self) -> str | None:
        """The `weights=` that it was compiled with, if any."""
        return self._precision.weights

    @property
    def error_report(self) -> ErrorReport | None:
        """If it was compiled with `max_error=`: each layer's arithmetic, the error and the gain."""
        return ErrorReport.from_notes(self._notes)

    @property
    def _precision(self) -> Precision:
        return Precision.from_notes(self._notes)

    def __repr__(self) -> str:
        kept = f", keeping {', '.join(spec.name for spec in self.states)}" if self.states else ""
        kept += f", {self.precision} precision" if self.precision != "highest" else ""
        kept += f", {self.weights} weights" if self.weights else ""
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))}){kept}>"

    def run(self, inputs: Inputs, out: Sequence[Any] | None = None) -> list[Any]:
        """Return the outputs for NumPy or DLPack inputs given by name. They are new NumPy arrays, or those of `out`.

        If an input is on the model's GPU, new outputs are `NDArray`s there, and the run is only queued.
        """
        if self._own_session is not None:
            return self._own_session.run(inputs, out)
        if self._variants is None:
            return _limited(self._threads, self._run, inputs, out)
        return _limited(self._threads, self._variants.attempt, inputs, lambda model, given: model._run(given, out))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call a model as the PyTorch module is called that it was compiled from."""
        return self._call(self._own_session, args, kwargs)

    def _call(self, session: Session | None, args: Any, kwargs: Any) -> Any:
        if self._caller is None:
            raise self._refuse("only what `compile` makes of a PyTorch module is called like one", "Use run.")
        return self._caller(self, session, args, kwargs)

    def session(self, state: Inputs | None = None, *, threads: int | None = None) -> Session:
        """Return a session, which shares the weights and has a state of its own. `state` gives first values by name.

        Each of its runs uses at most `threads` of the pool's threads. The default is the model's limit.
        """
        return Session(self, state, threads=threads)

    def reset(self, state: Inputs | None = None) -> None:
        """Start the session that `run` uses again."""
        (self._own_session or Session(self)).reset(state)

    def profile(self, inputs: Inputs, runs: int = 10) -> list[LayerProfile]:
        """Return each layer's median time over some whole runs. The state does not advance."""
        if runs < 1:
            raise ArgumentError.here(f"runs is {runs}, but must be at least 1")
        return (self._own_session or Session(self))._attempt(
            inputs, lambda model, given, state: model._profile(given, runs, state)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file that `tenloom.load` reads. If that fails, an old file stays whole."""
        save_builds(self._builds(), Path(path))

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
        export_model(self._builds(), Path(file_name), fcompile, name, header, options)

    def _builds(self) -> Sequence[Program]:
        return self._fleet.builds() if self._fleet else [self._program]

    @property
    def _layers(self) -> tuple[Layer, ...]:
        return self._program.layers

    @property
    def _blueprint(self) -> Any:
        return self._program.blueprint

    def _with_schedules(self) -> Model:
        """Return the same model with its blueprint, if that can be had."""
        return self

    def _refuse(self, what: str, *details: str) -> ArgumentError:
        takes = f"The model takes: {', '.join(map(str, self.inputs)) or 'nothing'}."
        return ArgumentError.here(what, *details, takes)

    @functools.cached_property
    def _plain_inputs(self) -> dict[str, tuple[Any, int]]:
        return {spec.name: (dtypes.to_numpy(spec.dtype), len(spec.shape)) for spec in self.inputs}

    @functools.cached_property
    def _defaults(self) -> dict[str, Array]:
        """The values of the inputs that may be left out. They lie among the constants."""
        places = [
            (name, *place) for name, place in self._notes.get("defaults", {}).items() if name in self._plain_inputs
        ]
        return {
            name: np.ndarray(shape, self._plain_inputs[name][0], self._program.constants, at)
            for name, at, shape in places
        }

    def _arrays(self, inputs: Inputs) -> list[Array]:
        if not isinstance(inputs, Mapping):
            raise self._refuse(f"the inputs are a {type(inputs).__name__}", "Give a dictionary of arrays by name.")
        if inputs.keys() != self._plain_inputs.keys():
            inputs = {**self._defaults, **inputs}
            if inputs.keys() != self._plain_inputs.keys():
                raise self._wrong_names(inputs)
        arrays = []
        for spec, (dtype, rank) in zip(self.inputs, self._plain_inputs.values(), strict=True):
            value = inputs[spec.name]
            is_plain = type(value) is np.ndarray and value.dtype is dtype and value.ndim == rank
            arrays.append(
                value if is_plain and value.flags.c_contiguous else self._array(f"input {spec.name!r}", spec, value)
            )
        return arrays

    def _wrong_names(self, inputs: Inputs) -> ArgumentError:
        for name in (name for name in inputs if name not in self._plain_inputs):
            if name in (spec.name for spec in self.states):
                return self._refuse(f"{name!r} is state, not an input", "Give its first value to session() or reset().")
            if shape := self._notes.get("initializers", {}).get(name):
                remedy = f"To feed it, compile with shapes={{{name!r}: {shape}}}."
                return self._refuse(f"{name!r} has an initializer, which was compiled in as a constant", remedy)
            return self._refuse(f"there is no input {name!r}")
        return self._refuse(f"input {next(name for name in self._plain_inputs if name not in inputs)!r} is missing")

    @property
    def _notes(self) -> Mapping[str, Any]:
        return self._program.notes if "_program" in vars(self) else {}

    @property
    def _state_outputs(self) -> Mapping[str, Sequence[Any]]:
        """For each state that is an input of the source, the name and the position of its output there."""
        found: Mapping[str, Sequence[Any]] = self._notes.get("state", {})
        return found

    def _array(self, role: str, spec: TensorSpec, value: Any) -> Array:
        array: Array = (checked_array if self._is_for_gpu else checked_view)(
            role, value, spec.dtype, len(spec.shape), self._refuse
        )
        return array if array.flags.c_contiguous else array.copy()

    def _new_state(self) -> Any:
        return self._executor.new_state() if self._states else None

    def _run(self, inputs: Inputs, out: Sequence[Any] | None, state: Any = None) -> list[Any]:
        arrays, executor = self._arrays(inputs), self._executor
        try:
            return executor.run(arrays, None, state) if out is None else self._run_into(arrays, out, state)
        except ShapeError as error:
            if self._variants is None and (hint := self._notes.get("assumptions")):
                error.args = (f"{error}\n  {hint}",)
            raise

    def _run_into(self, arrays: Sequence[Array], out: Sequence[Any], state: Any) -> list[Any]:
        specs = self.outputs
        if not isinstance(out, list | tuple) or len(out) != len(specs):
            raise ArgumentError.here(
                f"out must be a list of {len(specs)} arrays", f"They are: {', '.join(map(str, specs))}."
            )
        view_of = checked_array if self._is_for_gpu else checked_view
        views = [
            view_of(f"output {spec.name!r}", given, spec.dtype, len(spec.shape), ArgumentError.here)
            for spec, given in zip(specs, out, strict=True)
        ]
        for spec, view, given in zip(specs, views, out, strict=True):
            if not view.flags.writeable or isinstance(given, np.generic):
                raise ArgumentError.here(f"the array for the output {spec.name!r} is read-only")
        dense = [(spec.name, view) for spec, view in zip(specs, views, strict=True) if view.flags.c_contiguous]
        refuse_overlaps([(spec.name, array) for spec, array in zip(self.inputs, arrays, strict=True)], dense)

        def destination(at: int, shape: tuple[int, ...]) -> Array:
            if views[at].shape != shape:
                raise ArgumentError.here(
                    f"the output {specs[at].name!r} has the shape {list(shape)}, and its array {list(views[at].shape)}"
                )
            return views[at] if views[at].flags.c_contiguous else np.empty(shape, views[at].dtype)

        for view, result in zip(views, self._executor.run(arrays, destination, state), strict=True):
            if result is not view:
                view[...] = result
        return list(out)

    def _profile(self, inputs: Inputs, runs: int, state: Any) -> list[LayerProfile]:
        arrays, rows = self._arrays(inputs), []
        for done in range(runs + 1):  # The first warms the caches.
            progress.report("profiling", done, runs + 1)
            rows.append(self._executor.timed(arrays, state))
        progress.report("profiling", runs + 1, runs + 1)
        return [
            LayerProfile(x.name, x.operators, x.result, float(seconds), int(operations), int(sum(moved)), x.arithmetic)
            for x, (seconds, operations, *moved) in zip(self._layers, np.median(rows[1:], axis=0), strict=True)
        ]


class Session:
    """One stream of runs, each of which starts from the state that the one before left. They take turns."""

    def __init__(self, model: Model, state: Inputs | None = None, *, threads: int | None = None) -> None:
        self._model, self._lock = model, threading.Lock()
        self._threads = checked_threads(threads, is_for_cpu=not model._is_for_gpu)
        self.reset(state)

    def reset(self, state: Inputs | None = None) -> None:
        """Start again. State that is not given is zeros, empty along an axis that grows, or a module's own value."""
        model, specs = self._model, {spec.name: spec for spec in self._model.states}
        if not isinstance(state, Mapping | None):
            raise ArgumentError.here(f"the state is a {type(state).__name__}", "Give a dictionary of arrays by name.")
        given = {}
        for name, value in (state or {}).items():
            if name not in specs:
                raise ArgumentError.here(
                    f"there is no state {name!r}",
                    f"The model keeps: {', '.join(map(str, specs.values())) or 'nothing'}.",
                )
            array = given[name] = np.array(model._array(f"state {name!r}", specs[name], value))
            if any(
                isinstance(size, int) and size != actual
                for size, actual in zip(specs[name].shape, array.shape, strict=True)
            ):
                raise ArgumentError.here(f"the state {specs[name]} is given the shape {list(array.shape)}")
        with self._lock:
            # The build that ran last holds the state. Until one has, it is only what was given.
            self._holder: Model | None = None
            self._table: Any = None
            self._given = given

    def _values(self) -> dict[str, Array]:
        if self._holder is None:
            return {name: array.copy() for name, array in self._given.items()}
        values = {spec.tensor.name: self._table.read(spec) for spec in self._holder._states}
        return {name: array for name, array in values.items() if array is not None}

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by name. Before the first run it holds only what was given."""
        with self._lock:
            return self._values()

    def _shorten(self, old: int, new: int) -> bool:
        """If every state has been appended to in place, up to one length, drop its last rows."""
        with self._lock:
            return self._holder is not None and bool(self._table.shorten(self._holder._states, old, new))

    def _attempt(
        self, inputs: Inputs, action: Callable[[Model, Inputs, Any], _Result], build: Model | None = None
    ) -> _Result:
        def with_state(model: Model, given: Inputs) -> _Result:
            table = self._table
            if model is not self._holder:
                table, values = model._new_state(), self._values()
                for spec in (spec for spec in model._states if spec.tensor.name in values):
                    table.write(spec, values[spec.tensor.name])
            result = _limited(self._threads or self._model._threads, action, model, given, table)
            self._holder, self._table, self._given = model, table, {}
            return result

        with self._lock:
            build = build or self._model
            return with_state(build, inputs) if build._variants is None else build._variants.attempt(inputs, with_state)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Like calling the model."""
        return self._model._call(self, args, kwargs)

    def run(self, inputs: Inputs, out: Sequence[Any] | None = None) -> list[Any]:
        """Like the model's `run`. One that fails leaves the state as it was."""
        return self._attempt(inputs, lambda model, given, state: model._run(given, out, state))


def load(path: str | os.PathLike[str], *, mmap: bool = False, threads: int | None = None) -> Model:
    """Load a saved model. `tenloom.load` describes the arguments."""
    model = Model(*loaded(Path(path), mapped=mmap))
    model._threads = checked_threads(threads, is_for_cpu=not model._is_for_gpu)
    return model
