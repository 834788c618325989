"""What the tuner asks of workers, and what they answer. All of it is plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tenloom.ir.serialize import load_json, save_json
from tenloom.ir.stmt import HAND_WRITTEN, PROVED_SAFE, Block, PrimFunc, Stmt
from tenloom.ir.visit import map_children
from tenloom.model.definition import KernelOperand
from tenloom.runtime.artifact import Artifact
from tenloom.search.records import Outcome
from tenloom.target.machine import Machine

Array = np.ndarray[Any, Any]


# To count as faster, a program's time must be less than this share of its rival's.
FASTER = 0.99


def typical(times: Sequence[float]) -> float:
    """Return the lower quartile. Other load only adds time, and the minimum is an outlier."""
    return sorted(times)[len(times) // 4]


class Failure(NamedTuple):
    """Why a job has no result."""

    outcome: Outcome
    message: str


# JSON leaves out all that concerns a proof, since a file cannot be trusted with one. A job can.
_SENT_HAND_WRITTEN = "tenloom.search.hand_written"


def _relabelled(function: PrimFunc, old: str, new: str) -> PrimFunc:
    def visit(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Block) and old in stmt.attrs:
            stmt = replace(stmt, attrs={new if key == old else key: value for key, value in stmt.attrs.items()})
        return map_children(stmt, visit)

    return replace(function, body=visit(function.body))


def as_sent(function: PrimFunc) -> str:
    """Return the JSON that a `Build` holds."""
    return save_json(_relabelled(function, HAND_WRITTEN, _SENT_HAND_WRITTEN))


class Build(NamedTuple):
    """A function to compile."""

    function: str  # As JSON.
    is_proved_safe: bool
    machine: Machine
    options: Mapping[str, Any]  # Of the `PassContext`.
    timeout: float

    def loaded(self) -> PrimFunc:
        """Return the function with what was proved of it, so that it lowers as it would where it was made."""
        function = _relabelled(load_json(self.function), _SENT_HAND_WRITTEN, HAND_WRITTEN)
        return function.with_attr(PROVED_SAFE, True) if self.is_proved_safe else function


class Program(NamedTuple):
    """A compiled candidate."""

    digest: str
    artifact: Artifact
    operands: Sequence[KernelOperand]


class Tolerance(NamedTuple):
    """A difference within either of these passes without a check against the reference."""

    absolute: float
    relative: float


class Fixture(NamedTuple):
    """The data that a task's programs run on."""

    token: str
    arguments: Sequence[Array]  # For an output, its expected values.
    outputs: Mapping[int, Tolerance]
    starts: Mapping[int, Array]  # What outputs hold beforehand, where that counts. The rest are poisoned.
    streamed: frozenset[int] = frozenset()  # Inputs that are timed from a new part of `stream_bytes` at each call.
    stream_bytes: int = 0


@dataclass(frozen=True)
class Timing:
    """Each of `repeat` results is the mean of at least `number` runs, which together last at least `seconds`.

    If `adaptive`, a candidate alternates with the best so far, and gets fewer repeats if it is clearly slower.
    If it seems faster, it is timed again for longer, beside the default too.

    If `casual`, arrays lie where NumPy puts large ones, off a cache line, and threads fall asleep between repeats.
    """

    number: int = 1
    repeat: int = 5
    seconds: float = 0.002
    adaptive: bool = True
    flush: bool = False  # Whether to empty the caches before each repeat.
    cooldown: float = 0.0  # Seconds of rest after each candidate.
    casual: bool = False


class Run(NamedTuple):
    """Programs to time in alternation, after checking the first. Without a `timing`, its outputs are returned."""

    token: str
    programs: Sequence[Program]
    timing: Timing | None
    check: bool
    timeout: float  # For one call.


class Suspects(NamedTuple):
    """Some of the elements of an output that are not close to what was expected."""

    output: int
    positions: Array
    values: Array
    total: int


class Result(NamedTuple):
    """What came of a `Run`."""

    times: Sequence[Sequence[float]] = ()  # For each program.
    suspects: Sequence[Suspects] = ()
    outputs: Mapping[int, Array] = {}
