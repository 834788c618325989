"""Running a model on a board that holds its firmware."""

import contextlib
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tenloom.base import dtypes
from tenloom.base.errors import ArgumentError, explain, user_line
from tenloom.base.text import printable
from tenloom.micro.boards.errors import BoardError
from tenloom.micro.boards.project import identity
from tenloom.micro.boards.protocol import Faulted, Kind, Line, Link
from tenloom.runtime.c.sources import Port, Sources
from tenloom.runtime.function import ERRORS, checked_view
from tenloom.runtime.model import Array

# What outputs hold before a run, so that one that is not written shows.
_POISON = b"\x7b"

# The bits of a Cortex-M's fault status register, the most telling first.
_CAUSES = {
    0x0000_1010: "the stack overflowed",
    0x0000_0202: "an access to memory that is absent or read-only",
    0x0000_0400: "a write to memory that is absent",
    0x0002_0101: "a jump to where there is no code",
    0x0001_0000: "an undefined instruction",
    0x0008_0000: "a floating-point instruction, with the FPU off or absent",
    0x0100_0000: "an unaligned access",
    0x0200_0000: "a division by zero",
}
_ADDRESS_IS_VALID = 0x8080


@dataclass(frozen=True)
class LayerCount:
    """One layer's cost in a run: `count` is in the board's unit."""

    name: str
    result: str
    multiply_adds: int
    count: int


@dataclass(frozen=True)
class Run:
    """The outputs of one run on a board, and its cost in instructions, cycles or nanoseconds."""

    outputs: list[Array] = field(repr=False)
    count: int  # From the call to its return.
    unit: str  # "instructions", "cycles" or "nanoseconds".
    layers: tuple[LayerCount, ...] = field(repr=False)
    stack_bytes: int | None  # The most that was in use, if the board measures that.

    @property
    def multiply_adds(self) -> int:
        """The multiply-adds of all the layers."""
        return sum(layer.multiply_adds for layer in self.layers)


def _scalar(port: Port, value: Any) -> Array:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.array(value, dtypes.to_numpy(port.dtype))
        if (
            not array.ndim
            and np.asarray(value).dtype.kind in "biuf"
            and (port.dtype in dtypes.FLOATS or array == value)
        ):
            return array
    raise ArgumentError.here(f"{port.name!r} is {value!r:.40}, but must be one {port.dtype}")


def as_array(port: Port, value: Any) -> Array:
    """View an argument as an array, or refuse it if it does not fit its port."""
    if port.shape is None:
        return _scalar(port, value)
    array = checked_view(repr(port.name), value, port.dtype, len(port.shape), ArgumentError.here)
    if array.shape != port.shape:
        raise ArgumentError.here(f"{port.name!r} has the shape {list(array.shape)}, but must have {list(port.shape)}")
    return array


def _decoded(port: Port, data: bytes) -> Array:
    return np.frombuffer(data, dtypes.to_numpy(port.dtype)).reshape(port.shape or ()).copy()


def arguments_for(sources: Sources, inputs: Mapping[str, Any] | Sequence[Any]) -> dict[int, Array]:
    """Return inputs that are given by name or in order, by the position of their ports."""
    wanted = {at: port for at, port in enumerate(sources.ports) if not port.is_output}
    names = [port.name for port in wanted.values()]
    takes = f"{sources.name} takes: {printable(', '.join(map(str, wanted.values()))) or 'nothing'}."
    if isinstance(inputs, Mapping):
        if len(set(names)) < len(names):
            raise ArgumentError.here("some inputs have the same name", "Give them as a list, in order.", takes)
        for name in [*(name for name in inputs if name not in names), *(name for name in names if name not in inputs)]:
            raise ArgumentError.here(
                f"input {name!r} is missing" if name in names else f"there is no input {name!r}", takes
            )
        inputs = [inputs[name] for name in names]
    if not isinstance(inputs, list | tuple):
        remedy = "Give a dictionary of arrays by name, or a list of them in order."
        raise ArgumentError.here(f"the inputs are a {type(inputs).__name__}", remedy, takes)
    if len(inputs) != len(wanted):
        raise ArgumentError.here(f"there are {len(inputs)} inputs, and should be {len(wanted)}", takes)
    return {at: as_array(port, value) for (at, port), value in zip(wanted.items(), inputs, strict=True)}


class Session:
    """A board that is ready to run one model, any number of times. Use it in a `with` block, from one thread.

    A fault or a time-out ends the session.
    """

    def __init__(
        self,
        sources: Sources,
        line: Line,
        unit: str,
        timeout: float,
        starting_timeout: float,
        locate: Callable[[int], str],
        resources: contextlib.ExitStack,
    ) -> None:
        self.sources, self._unit, self._locate = sources, unit, locate
        resources.callback(line.close)
        self._release = weakref.finalize(self, resources.close)
        self._link: Link | None = Link(line, timeout)
        with self._talking() as link:
            if link.greet(starting_timeout) != identity(sources).encode():
                raise BoardError.here("the board holds the firmware of another model", "Check its flash step.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect from the board, and end its emulator or process."""
        self._link = None
        self._release()

    def _fault(self, pc: int, status: int, address: int) -> BoardError:
        cause = next((words for bits, words in _CAUSES.items() if status & bits), "a hard fault")
        touched = f", at {address:#010x}" if status & _ADDRESS_IS_VALID else ""
        where = [f"The instruction is at {pc:#010x}{self._locate(pc)}."] if pc else []
        return BoardError.here(f"the board faulted: {cause}{touched}", *where, f"Its CFSR is {status:#010x}.")

    @contextlib.contextmanager
    def _talking(self) -> Iterator[Link]:
        if self._link is None:
            raise BoardError.here("this session has ended", "Open another.")
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)  # Even after Ctrl-C: the next answer would be to this request.
            try:
                yield self._link
            except Faulted as fault:
                raise self._fault(*fault.args) from None
            except OSError as error:
                if isinstance(error, BoardError):
                    raise
                raise BoardError.here(f"the line to the board broke: {error}") from error
            on_failure.pop_all()

    def run(self, inputs: Mapping[str, Any] | Sequence[Any]) -> Run:
        """Send inputs, by name or in order, run the model, and fetch its outputs and its counts.

        A model's state stays on the board, so each run continues from the last.
        """
        return self._run(arguments_for(self.sources, inputs))

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start the model's state again. `state` gives first values by name."""
        places = {port.name: (at, port) for at, port in enumerate(self.sources.states, len(self.sources.ports))}
        if not isinstance(state, Mapping | None):
            raise ArgumentError.here(f"the state is a {type(state).__name__}", "Give a dictionary of arrays by name.")
        for name in (name for name in state or () if name not in places):
            kept = printable(", ".join(map(str, self.sources.states))) or "nothing"
            raise ArgumentError.here(f"there is no state {name!r}", f"The model keeps: {kept}.")
        given = {places[name][0]: as_array(places[name][1], value) for name, value in (state or {}).items()}
        with self._talking() as link:
            link.ask(Kind.RESET)
            for at, array in given.items():
                link.ask(Kind.WRITE, at, array.tobytes())

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the model's state, by name."""
        with self._talking() as link:
            places = enumerate(self.sources.states, len(self.sources.ports))
            return {port.name: _decoded(port, link.ask(Kind.READ, at, size=port.bytes)) for at, port in places}

    def _call(self, args: Sequence[Any]) -> Run:
        """Run as a kernel is called: with an argument for each port, of which the outputs are overwritten."""
        ports = self.sources.ports
        if len(args) != len(ports):
            takes = f"It takes: {printable(', '.join(map(str, ports)))}."
            raise ArgumentError.here(f"{self.sources.name} got {len(args)} arguments, not {len(ports)}", takes)
        arrays = list(map(as_array, ports, args))
        outputs = [array for array, port in zip(arrays, ports, strict=True) if port.is_output]
        if not all(output.flags.writeable for output in outputs):
            raise ArgumentError.here(f"an output of {self.sources.name} is read-only")
        run = self._run(dict(enumerate(arrays)))
        for output, result in zip(outputs, run.outputs, strict=True):
            output[...] = result
        return run

    def _run(self, given: Mapping[int, Array]) -> Run:
        """Run on checked arrays by position. Those for outputs are what they hold beforehand."""
        sources = self.sources
        ports, report = sources.ports, struct.Struct(f"<i3I{len(sources.layers) + 1}Q")
        with self._talking() as link:
            for at in range(len(ports)):
                link.ask(Kind.WRITE, at, given[at].tobytes()) if at in given else link.ask(Kind.FILL, at, _POISON)
            status, overrun, changed, stack_bytes, *counts = report.unpack(link.ask(Kind.RUN, size=report.size))
            if overrun:
                raise BoardError.here(f"{sources.entry} wrote outside {ports[overrun - 1].name!r}")
            if changed:
                raise BoardError.here(f"{sources.entry} changed its input {ports[changed - 1].name!r}")
            fetched = [
                (port, link.ask(Kind.READ, at, size=port.bytes))
                for at, port in enumerate(ports)
                if port.is_output and not status
            ]
        if status:
            if not 0 < status <= len(sources.faults):
                raise BoardError.here(f"{sources.entry} returned {status}")
            fault = sources.faults[status - 1]
            raise ERRORS[fault.kind](explain(f"{sources.entry} failed", user_line(), "?".join(fault.parts)))
        outputs = [_decoded(port, data) for port, data in fetched]
        layers = tuple(
            LayerCount(layer.name, layer.result, layer.multiply_adds, count)
            for layer, count in zip(sources.layers, counts, strict=False)
        )
        return Run(outputs, sum(counts), self._unit, layers, stack_bytes or None)
