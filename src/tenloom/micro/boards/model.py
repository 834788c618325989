"""A model on a board, for whatever takes a `Model`: checks, and classic executors."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tenloom.micro.boards.board import sources_in
from tenloom.micro.boards.session import Run, Session
from tenloom.micro.ports import PortExecutor, PortModel
from tenloom.runtime.c.sources import Sources
from tenloom.runtime.executor import Destination
from tenloom.runtime.model import Array, LayerProfile, Model
from tenloom.runtime.program import StateSpec
from tenloom.runtime.timing import Timer
from tenloom.search.records import SECONDS_A_COUNT

# A mean of more runs than this is taken from this many, since each is a whole exchange with the board.
_MOST_RUNS = 100


class BoardFunction:
    """A function that runs on a board. A `time_evaluator` goes by the board's counter, with no time on the line."""

    def __init__(self, running: Callable[..., Run]) -> None:
        self._running = running

    def __call__(self, *args: Any) -> None:
        self._running(*args)

    def _timer(self, args: Sequence[Any]) -> Timer:
        def seconds(runs: int) -> float:
            done = [self._running(*args)]
            if done[0].unit == "nanoseconds":  # Other counts are the same at every run.
                done += [self._running(*args) for _ in range(min(runs, _MOST_RUNS) - 1)]
            return runs * SECONDS_A_COUNT * statistics.fmean(max(each.count, 1) for each in done)

        return seconds


class _BoardExecutor(PortExecutor):
    def __init__(self, model: "BoardModel") -> None:
        super().__init__(model)
        self._model = model

    def run(self, arrays: Sequence[Array], destination: Destination | None, state: Any) -> list[Array]:
        self._model.latest_run = done = self._model._run_from(state, arrays)
        outputs = [(destination or self.new_output)(at, result.shape) for at, result in enumerate(done.outputs)]
        for output, result in zip(outputs, done.outputs, strict=True):
            output[...] = result
        return outputs


class BoardModel(PortModel):
    """Each run is a call of `running`, such as a session's `run`, with the inputs in order."""

    latest_run: Run

    def __init__(self, sources: Sources, running: Callable[[Sequence[Array]], Run], definition: Any = None) -> None:
        self.sources, self._running, self._ports = sources, running, sources.ports
        self._definition = definition
        self._executor = _BoardExecutor(self)  # type: ignore[assignment]

    def _run_from(self, state: Any, arrays: Sequence[Array]) -> Run:
        return self._running(arrays)

    def profile(self, inputs: Mapping[str, Any], runs: int = 10) -> list[LayerProfile]:
        """Return each layer's median count, as that many nanoseconds."""
        arrays = self._arrays(inputs)
        counts = zip(*(self._running(arrays).layers for _ in range(runs)), strict=True)
        medians = [SECONDS_A_COUNT * statistics.median(each.count for each in column) for column in counts]
        return [
            LayerProfile(layer.name, (layer.name,), layer.result, seconds, 2 * layer.multiply_adds)
            for layer, seconds in zip(self.sources.layers, medians, strict=True)
        ]


class _Held:
    """The state of one session, between its runs."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def read(self, spec: StateSpec) -> Array:
        return self.arrays[spec.tensor.name].copy()

    def write(self, spec: StateSpec, array: Array) -> None:
        self.arrays[spec.tensor.name] = array


class ModelOnBoard(BoardModel):
    """A compiled model whose runs are on a board. Its sessions share that, so their state travels with each run."""

    def __init__(self, model: Model, opened: Callable[[], AbstractContextManager[Session]], definition: Any) -> None:
        super().__init__(sources_in(model), lambda arrays: self._run_from(_Held(), arrays), definition)
        self._model, self._opened, self._states = model, opened, model._states
        self._own_session = self.session() if self._states else None

    @property
    def _notes(self) -> Mapping[str, Any]:
        return self._model._notes

    def _new_state(self) -> _Held:
        return _Held()

    def _run_from(self, state: Any, arrays: Sequence[Array]) -> Run:
        with self._opened() as session:
            if not self._states:
                return session.run(arrays)
            session.reset(state.arrays)
            done, state.arrays = session.run(arrays), session.state
            return done
